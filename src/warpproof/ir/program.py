"""A kernel, decoded once: typed instructions over numbered registers, in basic blocks.

kind          results        operands                          detail
compute       one            the operation's                   Operation
move          one            one
unknown       one                                              why its value is open
load          values         address                           Access
store                        address, values                   Access
atomic        old values     address, values                   Atomic
activemask    mask
copy, commit, wait_group, bulk_copy, mbarrier, tensor_map       see machine/copies.py
exchange      any            any                               Exchange
masked        the access's   guard, the access's               a load, store or atomic
require                      condition                         Requirement
proxy_fence                  a tensor map's address?           the `Proxy` kinds that it orders
grid_wait, grid_trigger                                        see machine/dependent.py
set_registers                                                  how many for each thread

These end a block, since threads may part or wait there:

jump, exit, trap
branch                       predicate                         successors are (true, false)
unsupported                                                    what is not modelled
barrier       reduced?       number, count, predicate?         Barrier
collective    any            member mask, any                  Collective
wait_phase    done           address, parity or state          PhaseWait
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum
from typing import Any

from msgspec import Struct

from warpproof.findings import Location, Verdict
from warpproof.ir.operations import Operation
from warpproof.ir.types import Type

WAVE = 64
WAITING = frozenset(["barrier", "collective", "wait_phase"])
TERMINATORS = WAITING | {"jump", "branch", "exit", "trap", "unsupported"}
PURE = frozenset(["compute", "move", "unknown", "jump", "branch"])


class Instruction(Struct, eq=False):
    kind: str
    results: tuple[int, ...]
    operands: tuple[int, ...]
    location: Location
    detail: Any = None


class Via(Enum):
    """What makes an access. It decides which synchronisation can order that access."""

    THREAD = "a thread"
    READ_ONLY_CACHE = "`ld.global.nc`"
    WARP = "a whole warp"
    WGMMA = "`wgmma`"
    BULK_COPY = "a bulk copy"
    TENSOR_MAP = "a tensor copy's map"
    MBARRIER = "an mbarrier"


class Proxy(Enum):
    """What a proxy fence orders, with the instruction that asks for it."""

    SHARED = "fence.proxy.async.shared::cta"
    GLOBAL = "fence.proxy.async.global"
    MAP_RELEASE = "fence.proxy.tensormap::generic.release"
    MAP_ACQUIRE = "fence.proxy.tensormap::generic.acquire"


SPACES = frozenset(["global", "shared", "local", "const", "param"])


class Access(Struct, frozen=True):
    space: str
    """A state space, or "generic"."""
    size: int
    """Bytes in one value. A vector access has several values."""
    offset: int = 0
    scope: str | None = None
    """Set for a relaxed, acquiring or releasing access, and for an atomic."""
    is_volatile: bool = False
    via: Via = Via.THREAD
    within: frozenset[str] = SPACES
    """Where a generic address may point."""
    declared: Type | None = None
    """The type that a load names, unless it names only bits."""

    @property
    def spaces(self) -> frozenset[str]:
        return self.within if self.space == "generic" else frozenset([self.space])


class Atomic(Struct, frozen=True):
    access: Access
    name: str
    type: Type


class Barrier(Struct, frozen=True):
    waits: bool
    is_aligned: bool
    reduction: str | None = None


class Collective(Struct, frozen=True):
    """What the threads of a warp do together. Equal ones may pair up across branches."""

    name: str
    mode: Any = None
    is_aligned: bool = False
    threads: int = 32


class Exchange(Struct, frozen=True):
    """A function of all lanes of a wave: see machine/waves.py."""

    name: str
    mode: Any = None


class Requirement(Struct, frozen=True):
    """The finding where a condition does not hold."""

    verdict: Verdict
    message: str
    is_precondition: bool = False
    """Whether it is what the outermost function itself requires."""


class Fragment(Struct, frozen=True):
    """One matrix of a tensor-core instruction, spread over the registers of a warp."""

    role: str
    type: Type
    rows: int
    columns: int
    registers: int
    layout: str = "mma"
    """Which table says where its elements lie: see machine/fragments.py."""


class MatrixAccess(Struct, frozen=True):
    """`ldmatrix` and `stmatrix`, or with a fragment, `wmma.load` and `wmma.store`."""

    access: Access
    is_transposed: bool
    count: int = 1
    fragment: Fragment | None = None


class Product(Struct, frozen=True):
    """`d = a * b + c`. A fragment with no registers lies in shared memory."""

    a: Fragment
    b: Fragment
    c: Fragment
    d: Fragment
    dot: Operation
    transposed: tuple[bool, bool] = (False, False)
    negated: tuple[bool, bool] = (False, False)
    saturates: bool = False
    is_xor: bool = False


class Copy(Struct, frozen=True):
    """An asynchronous copy. `rank` is 0 unless it goes through a tensor map."""

    destination: Access
    source: Access
    rank: int = 0
    reduction: Atomic | None = None


class PhaseWait(Struct, frozen=True):
    access: Access
    by_parity: bool


class Block(Struct, eq=False):
    body: list[Instruction]
    last: Instruction
    successors: tuple[int, ...] = ()


class Variable(Struct, frozen=True):
    name: str
    space: str
    address: int
    """In its own state space."""
    size: int | None
    """None for dynamic shared memory."""
    type: Type
    initial: bytes = b""
    is_integer: bool = False
    """Declared `.u` or `.s`, where `.b` would leave it open."""
    fixed: int = 0
    """Bytes that dynamic shared memory has besides those of the launch."""
    has_initialiser: bool = True


class Assembly(Struct, frozen=True):
    """What ptxas goes by where the ISA leaves it a choice."""

    digest: str
    """Of the kernel's text, without its name, comments and debugging information."""
    options: str
    breaks: list[int]
    """In order, the lines at which ptxas may end a block."""

    @property
    def fuses(self) -> bool:
        return re.findall(r"-fmad[= ](\w+)", self.options)[-1:] != ["false"]

    def is_straight(self, first: Location, last: Location) -> bool:
        before, through = (bisect_left(self.breaks, it) for it in (first.line, last.line + 1))
        return first.line <= last.line and before == through


class Program(Struct):
    name: str
    location: Location
    blocks: list[Block]
    """In an order in which threads that part meet again if the lowest always runs first."""
    constants: dict[int, int]
    specials: dict[int, str]
    """Registers that start with the value of `%tid.x` and the like."""
    names: dict[int, str]
    widths: dict[int, int]
    variables: list[Variable]
    parameters: list[Variable]
    signature: str
    directives: dict[str, tuple[int, ...]]
    assumptions: set[str] = set()
    has_fences: bool = False
    """Whether any instruction is a fence, or acquires or releases."""
    prints: bool = False
    """Whether it calls `printf`, whose reading of its arguments is not modelled."""
    wave: int = 0
    """On AMD, how many lanes have one program counter."""
    hidden: list[Variable] = []
    """The parameters that AMD's runtime adds."""
    static_shared: int = 0
    """Bytes of shared memory that the kernel declares, without padding."""
    assembly: Assembly | None = None
    """For PTX as it is written."""

    def instructions(self) -> Iterator[Instruction]:
        return (it for block in self.blocks for it in (*block.body, block.last))


def source_name(name: str) -> str:
    """The last part of a mangled name: `_ZZ7softmaxPfE7scratch` is `scratch`."""
    if name.startswith("_Z"):
        for match in reversed(list(re.finditer(r"(?=(\d+)([A-Za-z_]\w*)$)", name))):
            if re.fullmatch(r"E?(_\d+)*(\$\d+)?", match[2][int(match[1]) :]) and len(
                match[2]
            ) >= int(match[1]):
                return match[2][: int(match[1])]
    return name
