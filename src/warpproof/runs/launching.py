"""The one case that `run`, `debug`, `diff` or `mutate` works on."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from warpproof.api import File, build_of, case_of, refuse
from warpproof.findings import InputError
from warpproof.launch import arg_syntax
from warpproof.launch.arg_syntax import Dimensions, Globals
from warpproof.launch.casefile import Malformed, read_cases
from warpproof.launch.model import Case, Launch


class Launching(Struct, kw_only=True):
    """The launch arguments of `analyze`, or else a case of a case file."""

    kernel: str | None = None
    block: Dimensions = 1
    grid: Dimensions = 1
    arrays: Sequence[str] = ()
    params: Sequence[str] = ()
    dyn_shared: int = 0
    globals: Globals | None = None
    blocks: str | Sequence[int] | None = None
    arch: str = "sm_80"
    includes: Sequence[File] = ()
    defines: Sequence[str] = ()
    nvcc: bool = False
    case: str | None = None
    root: File | None = None
    side: str = "candidate"

    def __post_init__(self) -> None:
        if self.side not in ("reference", "candidate"):
            raise InputError(f"a side is `reference` or `candidate`, not `{self.side}`")

    def refuse_launch(self, kind: str) -> None:
        refuse(kind, kernel=self.kernel, arrays=self.arrays, params=self.params)

    def read(self, file: File) -> Case:
        build = build_of(self.arch, self.includes, self.defines, self.nvcc)
        if Path(file).suffix.lower() != ".toml":
            refuse("PTX or CUDA", case=self.case, root=self.root)
            shape = self.grid, self.block, self.params, self.dyn_shared, self.globals or {}
            launch = arg_syntax.launch(Path(file), self.kernel, *shape, build)
            return case_of(Path(file).name, self.arrays, (), (launch,), self.blocks, None)
        self.refuse_launch("a case file")
        cases = read_cases(Path(file), None if self.root is None else Path(self.root), build)
        chosen = [it for it in cases if it.name == self.case]
        chosen = chosen or [it for it in cases if (self.case or "") in it.name]
        if len(chosen) != 1:
            names = ", ".join(f"`{it.name}`" for it in (chosen or cases)[:20])
            raise InputError(f"{file}: pick one case with --case; there are: {names}")
        if isinstance(it := chosen[0], Malformed):
            raise InputError(it.message)
        if not it.candidate:
            raise InputError(f'{file}: {it.name}: a case of mode "{it.mode}" cannot be run')
        blocks = it.blocks if self.blocks is None else arg_syntax.blocks(self.blocks)
        return replace(it, expect=None, blocks=blocks)

    def launches(self, case: Case) -> tuple[Launch, ...]:
        if self.side == "reference" and not case.reference:
            raise InputError(f"{case.name} has no reference")
        return case.reference if self.side == "reference" else case.candidate
