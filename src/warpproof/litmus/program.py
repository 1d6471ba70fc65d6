"""A litmus test, whichever format it came in."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from warpproof.litmus.claims import TRUE, Claim, Condition

Kind = Literal[
    "ld", "st", "rmw", "membar", "cbar", "compute", "avdevice", "visdevice", "proxy_fence", "branch"
]
Operand = int | str
"""A number, or the name of a register."""
LARGEST = 2**31 - 1


class NoAnswer(Exception):
    """The test is well formed, but needs something that is not modelled, or too much work."""


class Scope(IntEnum):
    """Each model has four, one inside the next."""

    SUBGROUP = CTA = 0
    WORKGROUP = CLUSTER = 1
    QUEUE_FAMILY = GPU = 2
    DEVICE = SYS = 3


class Instruction(Struct, frozen=True, cache_hash=True):
    kind: Kind
    atomic: bool = False
    """PTX calls such an access strong."""
    non_private: bool = False
    coherent: bool = False
    """A plain write is made available, or a plain read made visible."""
    scope: Scope | None = None
    storage_class: int | None = None
    acquire: bool = False
    release: bool = False
    semantics: tuple[int, ...] = ()
    make_available: bool = False
    make_visible: bool = False
    reference: str = ""
    expected: int | None = None
    """The value that a read is to return."""
    register: str = ""
    operation: str = "copy"
    operands: tuple[Operand, ...] = ()
    """What a write stores, or combines with what it read, or what `compute` combines.

    A branch compares two, and `cas` has the old value and the new. A PTX barrier may have a name.
    """
    barrier: int | None = None
    line: int = 0
    # Only PTX has these.
    sequential: bool = False
    """It is a `fence.sc`."""
    proxy: str = "generic"
    quorum: int | None = None
    """How many threads complete a barrier."""
    label: str = ""
    """Where a branch goes."""

    @property
    def reads(self) -> bool:
        return self.kind in ("ld", "rmw")

    @property
    def writes(self) -> bool:
        return self.kind in ("st", "rmw")

    @property
    def is_barrier(self) -> bool:
        return self.kind in ("membar", "cbar")


class Thread(Struct, frozen=True):
    number: int
    place: tuple[int, int, int]
    """Its queue family, workgroup and subgroup, or GPU, cluster and CTA: each in the last."""
    instructions: tuple[Instruction, ...]
    registers: tuple[tuple[str, int], ...] = ()
    """Those that do not start at zero."""
    labels: tuple[tuple[str, int], ...] = ()
    """Each with the number of instructions before it."""

    def instance(self, scope: Scope) -> tuple[int, ...]:
        return self.place[: Scope.DEVICE - scope]


class Test(Struct, frozen=True):
    name: str
    threads: tuple[Thread, ...]
    claims: tuple[Claim, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    dependencies: tuple[tuple[int, int], ...] = ()
    """Pairs of threads, by number, of which the first system-synchronizes-with the second."""
    initial: tuple[tuple[str, int], ...] = ()
    filter: Condition = TRUE
    model: Literal["Vulkan", "PTX"] = "Vulkan"
    handles: tuple[tuple[str, str], ...] = ()
    """The aliases that have the same virtual address too, as a texture has."""

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(it for thread in self.threads for it in thread.instructions)

    def events(self) -> Iterator[tuple[int, Thread, Instruction]]:
        """Each instruction, with the number by which the model knows it."""
        pairs = ((thread, it) for thread in self.threads for it in thread.instructions)
        return ((event, thread, it) for event, (thread, it) in enumerate(pairs))

    def location(self, reference: str) -> str:
        """The first in the alphabet of the names that share this one's memory."""
        return _first_linked(reference, self.aliases)

    def address(self, reference: str) -> str:
        """The same, of those that share its virtual address."""
        return _first_linked(reference, self.handles)

    def initially(self, reference: str) -> int:
        location = self.location(reference)
        return next((value for name, value in self.initial if self.location(name) == location), 0)

    def with_observer(self, reads: Iterable[Instruction]) -> "Test":
        """With a thread that reads memory when the others are done.

        The specification has no final value of a location, other than what such a read returns.
        """
        number = max(it.number for it in self.threads) + 1
        place = (self.threads[-1].place[0], max(it.place[1] for it in self.threads) + 1, 0)
        last = Thread(number, place, (Instruction("avdevice"), Instruction("visdevice"), *reads))
        waits = tuple((it.number, number) for it in self.threads)
        return replace(self, threads=(*self.threads, last), dependencies=self.dependencies + waits)


def _first_linked(name: str, pairs: tuple[tuple[str, str], ...]) -> str:
    names = {name}
    while more := {it for pair in pairs if names & {*pair} for it in pair} - names:
        names |= more
    return min(names)
