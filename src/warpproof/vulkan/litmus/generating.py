"""Generates every minimal forbidden test up to a size, with its weakenings."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.vulkan.litmus import khronos, shapes
from warpproof.vulkan.litmus.executions import Executions
from warpproof.vulkan.litmus.program import Claim, Scope, Test
from warpproof.vulkan.litmus.results import LitmusTest, Weakening
from warpproof.vulkan.litmus.search import weakest_forbidden
from warpproof.vulkan.litmus.weakening import weakenings

MAX_SIZE = 6
SCOPE_NAMES = {it.name.lower().replace("_", "-"): it for it in Scope}

_CLAIMS = {
    "forbidden": ["NOSOLUTION consistent[X]"],
    "allowed": ["SATISFIABLE consistent[X] && #dr=0"],
    "racy": ["SATISFIABLE consistent[X] && #dr>0", "NOSOLUTION consistent[X] && #dr=0"],
}


def generate_litmus(
    size: int = 4,
    *,
    threads: int = 3,
    scopes: Sequence[str] = ("workgroup", "device"),
    storage_classes: int = 1,
    progress: Callable[[str], None] | None = None,
) -> list[LitmusTest]:
    """The minimal forbidden tests of up to `size` instructions, without symmetric duplicates."""
    if not 2 <= size <= MAX_SIZE:
        raise InputError(f"the size must be from 2 to {MAX_SIZE} instructions")
    if threads < 1 or storage_classes not in (1, 2):
        raise InputError("there must be at least one thread, and one or two storage classes")
    if not scopes or {*scopes} - {*SCOPE_NAMES}:
        raise InputError(f"the scopes must be some of {', '.join(SCOPE_NAMES)}")
    chosen = tuple(sorted({SCOPE_NAMES[it] for it in scopes}))
    found: dict[str, LitmusTest | None] = {}
    for own in range(2, size + 1):
        programs = shapes.programs(own, min(threads, own), chosen, storage_classes)
        for done, program in enumerate(programs):
            if progress:
                progress(f"generating tests of size {own}, {done:,} programs done")
            for test in map(shapes.canonical, weakest_forbidden(program, chosen)):
                if (text := khronos.write(test)) not in found:
                    found[text] = _if_minimal(test, own, chosen)
    return [it for it in found.values() if it]


@lru_cache(maxsize=1 << 16)
def _result(test: Test) -> str:
    executions = Executions(test)
    if not executions.exists(True, "consistent"):
        return "forbidden"
    return "allowed" if executions.exists(True, "consistent", "race_free") else "racy"


def _if_minimal(test: Test, size: int, scopes: tuple[Scope, ...]) -> LitmusTest | None:
    def claiming(test: Test, result: str) -> str:
        claims = tuple(Claim(text, text.startswith("SAT")) for text in _CLAIMS[result])
        return khronos.write(replace(test, claims=claims))

    steps = []
    for change, weak in weakenings(test, scopes):
        if (result := _result(weak)) == "forbidden":
            return None
        steps.append(
            Weakening(change, "racy" if result == "racy" else "allowed", claiming(weak, result))
        )
    text = claiming(test, _result(test))
    columns = test.threads[:-1] if test.dependencies else test.threads
    shape = "+".join("-".join(it.kind for it in own.instructions) for own in columns)
    return LitmusTest(f"{shape}_{hashlib.sha256(text.encode()).hexdigest()[:8]}", size, text, steps)
