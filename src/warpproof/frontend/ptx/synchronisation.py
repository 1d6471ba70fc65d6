"""Lowers barriers, mbarriers, fences and the exchanges within a warp."""

from msgspec.structs import replace

from warpproof.frontend.ptx.memory import ORDERINGS, SCOPES, SHARED
from warpproof.frontend.ptx.statement import Statement, Unsupported, lowers
from warpproof.frontend.ptx.syntax import Name, Operand
from warpproof.ir.builder import Word
from warpproof.ir.operations import binary, operation
from warpproof.ir.program import Access, Barrier, Collective, PhaseWait, Proxy, Requirement, Via
from warpproof.ir.types import PRED, U32, U64


@lowers("bar", "barrier")
def _barrier(it: Statement) -> None:
    """`.sync`, `.arrive` and `.red`, named and with thread counts. Not `.cluster`."""
    if it.choice("cta", "cluster") == "cluster":
        raise Unsupported("a barrier of a cluster")
    is_aligned, action = (
        it.has("aligned") or it.opcode == "bar",
        it.require("sync", "arrive", "red"),
    )
    results, predicate, reduction = [], [], None
    if action == "red":
        reduction, results = it.require("popc", "and", "or"), [it.target(it.next(), it.type())]
        predicate = [it.read(it.operands.pop() if it.operands else it.next(), PRED)]
    number, count = it.take(U32), it.take(U32) if it.operands else it.constant(0)
    detail = Barrier(action != "arrive", is_aligned, reduction)
    it.builder.emit("barrier", results, [number, count, *predicate], detail)


def _together(
    it: Statement, name: str, mode: object, results: list[Operand | None], operands: list[Word]
) -> None:
    it.require("sync")
    targets = [it.target(result or Name("_"), U32) for result in results]
    it.builder.emit("collective", targets, [it.take(U32), *operands], Collective(name, mode))


@lowers("bar.warp")
def _warp_barrier(it: Statement) -> None:
    """With any member mask."""
    _together(it, "sync", None, [], [])


@lowers("shfl")
def _shuffle(it: Statement) -> None:
    """`.sync`, in every mode."""
    mode, type, results = it.require("up", "down", "bfly", "idx"), it.type(), it.next_pair()
    _together(it, "shfl", mode, list(results), [it.take(type), it.take(U32), it.take(U32)])


@lowers("vote")
def _vote(it: Statement) -> None:
    """`.sync`, in every mode."""
    mode = it.require("all", "any", "uni", "ballot")
    it.type()
    _together(it, "vote", mode, [it.next()], [it.take(PRED)])


@lowers("match")
def _match(it: Statement) -> None:
    """`.any` and `.all`."""
    mode, type, results = it.require("any", "all"), it.type(), it.next_pair()
    _together(it, "match", (mode, binary("eq", type)), list(results), [it.take(type)])


@lowers("redux")
def _reduce(it: Statement) -> None:
    """Every operation."""
    name, type, result = it.require("add", "min", "max", "and", "or", "xor"), it.type(), it.next()
    value = it.take(type).apply("abs") if it.has("abs") else it.take(type)
    combine = operation(name, type, type, type, flags=it.flags("NaN"))
    _together(it, "redux", combine, [result], [value])


@lowers("elect")
def _elect(it: Statement) -> None:
    """Elects the lowest lane, and reports that as an assumption."""
    _together(it, "elect", None, list(it.next_pair()), [])


@lowers("activemask")
def _active_mask(it: Statement) -> None:
    """Sees a converged warp, and reports that as an assumption."""
    it.emit("activemask", [it.next()], it.type(), [], None)


@lowers("fence", "membar", "nanosleep", "pmevent")
def _no_effect(it: Statement) -> None:
    """No effect: a fence alone orders nothing between threads."""
    it.modifiers, it.operands = [], []


@lowers("setmaxnreg")
def _set_registers(it: Statement) -> None:
    """`.inc` waits for the block's pool."""
    it.require("inc", "dec")
    it.flags("sync", "aligned", "u32")
    if (count := it.take_integer()) not in range(24, 257, 8):
        it.malformed("the count must be a multiple of 8, from 24 to 256")
    it.builder.emit("set_registers", [], [], count)


@lowers("fence.proxy", "membar.proxy")
def _proxy_fence(it: Statement) -> None:
    """`.async` and `.tensormap`. No two addresses are aliases, so `.alias` has no effect."""
    it.flags(*SCOPES)
    kind = it.require("async", "async::generic", "tensormap::generic", "alias")
    if kind == "async":
        spaces = {"shared": [Proxy.SHARED], "global": [Proxy.GLOBAL]}
        it.builder.emit("proxy_fence", [], [], spaces.get(it.space(), [Proxy.SHARED, Proxy.GLOBAL]))
    elif kind == "async::generic":
        raise Unsupported("a proxy fence between the blocks of a cluster")
    elif kind != "alias" and it.require("acquire", "release") == "release":
        it.builder.emit("proxy_fence", [], [], (Proxy.MAP_RELEASE,))
    elif kind != "alias":
        base, access = it.access(it.next(), "generic", it.take_integer())
        address = base.resize(U64) + access.offset
        it.builder.emit("proxy_fence", [], [address], (Proxy.MAP_ACQUIRE,))


@lowers("griddepcontrol")
def _grid_dependency(it: Statement) -> None:
    """`.wait` and `.launch_dependents`."""
    waits = it.require("wait", "launch_dependents") == "wait"
    it.builder.emit("grid_wait" if waits else "grid_trigger", [], [])


@lowers("warpproof")
def _contract(it: Statement) -> None:
    """What `warpproof.h` leaves in a build for `bounds`."""
    kind = it.require("requires", "ensures", "invariant")
    is_own = kind == "requires" and it.context.is_outermost
    contract = Requirement("contract-broken", f"`WP_{kind.upper()}` fails", is_own)
    it.builder.emit("require", [], [~it.take(U32).equals(0)], contract)


def _mbarrier_address(it: Statement) -> tuple[Word, Access]:
    base, access = it.access(it.next(), it.space(), 8, SHARED)
    return base, replace(access, via=Via.MBARRIER)


def _mbarrier(it: Statement, name: str, results: list[Operand], operands: list[Word]) -> None:
    base, access = _mbarrier_address(it)
    it.has("b64")
    if not operands and name != "inval":
        operands = [it.take(U32) if it.operands else it.constant(1)]
    it.emit("mbarrier", results, U64, [base, *operands], (name, access))


@lowers("mbarrier.init", "mbarrier.inval", "mbarrier.expect_tx", "mbarrier.complete_tx")
def _change_mbarrier(it: Statement) -> None:
    """In the block's own shared memory."""
    it.flags("relaxed", *SCOPES)
    _mbarrier(it, it.opcode.removeprefix("mbarrier."), [], [])


@lowers("mbarrier.arrive", "mbarrier.arrive_drop")
def _arrive(it: Statement) -> None:
    """With a count, `.expect_tx` or `.noComplete`. Not `.relaxed`."""
    it.flags("release", *SCOPES)
    form = it.choice("expect_tx", "noComplete")
    name = it.opcode.removeprefix("mbarrier.") + (f".{form}" if form else "")
    _mbarrier(it, name, [it.next()], [])


@lowers("cp.async.mbarrier.arrive")
def _arrive_after_copies(it: Statement) -> None:
    """With and without `.noinc`."""
    _mbarrier(it, "after_copies", [], [it.constant(it.has("noinc"))])


@lowers("mbarrier.test_wait", "mbarrier.try_wait")
def _wait(it: Statement) -> None:
    """By state or parity, in a loop that only spins. Not `.relaxed`."""
    if it.choice(*ORDERINGS) not in (None, "acquire"):
        raise Unsupported("an mbarrier wait that does not acquire")
    it.flags("b64", *SCOPES)
    result, by_parity = it.next(), it.has("parity")
    base, access = _mbarrier_address(it)
    phase = it.take(U32 if by_parity else U64)
    if it.operands:
        it.next()  # how long to suspend
    it.emit("wait_phase", [result], PRED, [base, phase], PhaseWait(access, by_parity))
