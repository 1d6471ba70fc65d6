"""Generates every minimal forbidden test up to a size, with its weakenings."""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.litmus.claims import Claim
from warpproof.litmus.program import Scope, Test
from warpproof.litmus.results import LitmusTest, Permission, Weakening
from warpproof.litmus.vulkan import khronos, shapes
from warpproof.litmus.vulkan.executions import VulkanExecutions
from warpproof.litmus.vulkan.search import weakest_forbidden
from warpproof.litmus.vulkan.weakening import weakenings

MAX_SIZE = 6
SCOPE_NAMES = {it.name.lower().replace("_", "-"): it for it in Scope}

_RACES = Claim("SATISFIABLE consistent[X] && #dr>0", True)
_CLAIMS = {
    "forbidden": (Claim("NOSOLUTION consistent[X]", False),),
    "allowed": (Claim("SATISFIABLE consistent[X] && #dr=0", True),),
    "racy": (_RACES, Claim("NOSOLUTION consistent[X] && #dr=0", False)),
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
def _result(test: Test) -> Permission:
    executions = VulkanExecutions(test)
    if not executions.exists(True, "consistent"):
        return "forbidden"
    return "allowed" if executions.exists(True, "consistent", "race_free") else "racy"


def _if_minimal(test: Test, size: int, scopes: tuple[Scope, ...]) -> LitmusTest | None:
    def written(test: Test) -> str:
        return khronos.write(replace(test, claims=_CLAIMS[_result(test)]))

    steps = []
    for change, weak in weakenings(test, scopes):
        if (result := _result(weak)) == "forbidden":
            return None
        steps.append(Weakening(change, result, written(weak)))
    text = written(test)
    columns = test.threads[:-1] if test.dependencies else test.threads
    shape = "+".join("-".join(it.kind for it in own.instructions) for own in columns)
    return LitmusTest(f"{shape}_{hashlib.sha256(text.encode()).hexdigest()[:8]}", size, text, steps)
