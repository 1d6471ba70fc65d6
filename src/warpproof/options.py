"""What the user asked of a check, apart from what to check."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.launch.model import Case


class Options(Struct, frozen=True):
    mode: str = "reals"
    exact_constants: bool = False
    print_outputs: int = 0
    maps: bool = False
    locates: bool = False
    seed: int = 0
    """For a model file's inputs, where their values count."""
    arch: str = "sm_80"
    backward: bool = False
    require_kernel: bool = False
    shrink: bool = False
    sizes: Mapping[str, int | Sequence[int]] = {}

    profile: bool = False
    sample: int = 0
    backend: str = "decision"
    exp_axiom: bool = False
    z3_timeout: float = 30.0
    save_queries: Path | None = None
    verify_numeric: bool = False
    recycle_terms: int = 0
    iterations: int = 1

    def __post_init__(self) -> None:
        if self.mode not in ("reals", "bits"):
            raise InputError(f"no mode is named `{self.mode}`; use reals or bits")
        if self.mode == "bits" and (self.backend == "z3" or self.verify_numeric or self.locates):
            raise InputError(
                "--backend z3, --verify-numeric and `diff` are for the reals, not for bits"
            )
        if self.backend not in ("decision", "z3"):
            raise InputError(f"no back end is named `{self.backend}`; use decision or z3")
        if self.backend != "z3" and (self.exp_axiom or self.save_queries):
            raise InputError("--exp-axiom and --save-queries need --backend z3")
        if min(self.sample, self.z3_timeout, self.recycle_terms, self.iterations - 1) < 0:
            raise InputError("`iterations` must be positive, and other counts not negative")

    def for_case(self, case: Case) -> "Options":
        return replace(self, mode="bits") if case.mode == "bits" else self

    def for_python(self) -> dict[str, object]:
        return {it: getattr(self, it) for it in ("backward", "require_kernel", "shrink", "sizes")}
