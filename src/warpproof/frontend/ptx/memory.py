"""Lowers loads, stores, atomics and asynchronous copies."""

from msgspec.structs import replace

from warpproof.frontend.ptx.statement import Memory, Registers, Statement, Unsupported, lowers
from warpproof.frontend.ptx.syntax import Address, Items, Name, Operand
from warpproof.ir import layout
from warpproof.ir.builder import Word, joined
from warpproof.ir.instructions import (
    Access,
    AsyncCopy,
    Atomic,
    BulkCopy,
    Collective,
    Commit,
    Copy,
    Load,
    Order,
    Proxy,
    ProxyFence,
    Scope,
    Store,
    Update,
    Via,
    WaitGroup,
)
from warpproof.ir.types import PRED, S32, U32, U64, UNSIGNED, Type

SCOPES = ("cta", "cluster", "gpu", "sys")
ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
SHARED, WRITABLE = frozenset(["shared"]), frozenset(["global", "shared"])
_HOLDING_MAPS = frozenset(["param", "const", "global"])
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


def _drop_hints(stmt: Statement) -> None:
    if stmt.has("L2::cache_hint") and stmt.operands:
        stmt.operands.pop()
    stmt.ignore("L1::", "L2::")


def _vector(stmt: Statement, length: int) -> list[Operand]:
    operands = stmt.next_vector()
    if len(operands) != length:
        stmt.malformed(f"expected a vector of {length}")
    return operands


def _vector_length(stmt: Statement) -> int:
    return int((stmt.choice("v2", "v4", "v8") or "v1")[1])


@lowers("ld", "ldu", "st")
def _load_or_store(stmt: Statement) -> None:
    """Every state space, vectors, `.volatile`, `.nc` and cache hints. Not `.b128` or `.mmio`."""
    _drop_hints(stmt)
    stmt.flags("weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
    is_volatile, via = stmt.has("volatile"), Via.READ_ONLY_CACHE if stmt.has("nc") else Via.THREAD
    is_typed = any(modifier[0] in "fsu" and modifier[1:].isdigit() for modifier in stmt.modifiers)
    order = Order(name) if (name := stmt.choice(*ORDERINGS)) else None
    scope = Scope(stmt.require(*SCOPES)) if order else None
    space, length, (type, count) = stmt.space(), _vector_length(stmt), stmt.packed_type()
    type = U32 if count > 1 else type
    if type.bits < 8:
        stmt.malformed("memory holds whole bytes")
    is_store = stmt.opcode == "st"
    address, values = (
        (stmt.next(), _vector(stmt, length)) if is_store else (None, _vector(stmt, length))
    )
    address = address or stmt.next()
    if space == "param" and isinstance(address, Address) and address.base:
        declared = stmt.scope.get(address.base.text)
        if isinstance(declared, Registers) and declared.is_parameter:
            _through_register(stmt, stmt.target(address.base, type), address.offset, values, type)
            return
    base, access = stmt.access(address, space, type.bits // 8)
    access = replace(access, scope=scope, order=order, is_volatile=is_volatile, via=via)
    access = replace(access, declared=type) if is_typed else access
    if is_store:
        stmt.builder.emit(Store, [], [base, *(stmt.read(value, type) for value in values)], access)
    else:
        stmt.emit(Load, values, type, [base], access)


def _through_register(
    stmt: Statement, held: Word, offset: int, values: list[Operand], type: Type
) -> None:
    end = 8 * offset + len(values) * type.bits
    if offset < 0 or end > held.type.bits or (stmt.opcode == "st" and offset):
        raise Unsupported("an access to part of a scalar parameter")
    if stmt.opcode == "st":
        stmt.builder.assign(held, joined([stmt.read(value, type) for value in values]))
    else:
        for number, value in enumerate(values):
            stmt.write(value, held.field(8 * offset + number * type.bits, type))


@lowers("cvta", "isspacep")
def _generic_address(stmt: Statement) -> None:
    """Every state space."""
    is_to_space, space, result = stmt.has("to"), stmt.space(), stmt.next()
    window = layout.WINDOWS[space]
    if stmt.opcode == "isspacep":
        address = stmt.take(U64)
        inner = layout.WINDOWS["param"] if space == "global" else window  # it lies within global
        in_window = (address >> layout.REGION_BITS).equals(inner >> layout.REGION_BITS)
        is_global = in_window | ~(address < layout.FIRST_GLOBAL)
        stmt.write(result, is_global if space == "global" else in_window)
        return
    if stmt.type().bits != 64:
        raise Unsupported("32-bit generic addresses")
    operand = stmt.next()
    if isinstance(operand, Name) and isinstance(named := stmt.scope.get(operand.text), Memory):
        window = layout.WINDOWS[named.space]  # a call's parameter is in local memory
    stmt.write(result, stmt.read(operand, U64) + (-window if is_to_space else window))


@lowers("atom", "red")
def _atomic(stmt: Statement) -> None:
    """Every operation, packed and vector forms too."""
    _drop_hints(stmt)
    order, scope = Order(stmt.choice(*ORDERINGS) or "relaxed"), Scope(stmt.choice(*SCOPES) or "gpu")
    space, name, _ = stmt.space(), stmt.require(*_ATOMICS), stmt.has("noftz")
    length, (type, count) = _vector_length(stmt), stmt.packed_type()
    if type.bits < 16:
        stmt.malformed("an atomic needs at least 16 bits")
    results = stmt.next_vector() if stmt.opcode == "atom" else []
    base, access = stmt.access(stmt.next(), space, type.bits // 8, WRITABLE)
    whole = UNSIGNED[min(count * type.bits, 64)]
    values = [
        part
        for v in _vector(stmt, length)
        for part in stmt.read(v, whole if count > 1 else type).fields(type)
    ]
    values += [stmt.take(type)] if name == "cas" else []
    olds = [stmt.builder.variable(type.storage) for _ in range(len(results) * count)]
    if results and len(results) != length:
        stmt.malformed(f"expected a vector of {length}")
    stmt.builder.emit(
        Atomic, olds, [base, *values], Update(replace(access, scope=scope, order=order), name, type)
    )
    for number, result in enumerate(results):
        stmt.write(result, joined(olds[number * count : (number + 1) * count]))


@lowers("prefetch", "prefetchu", "applypriority", "cp.async.bulk.prefetch")
def _hint(stmt: Statement) -> None:
    """No effect."""
    stmt.modifiers, stmt.operands = [], []


@lowers("createpolicy")
def _create_policy(stmt: Statement) -> None:
    """An opaque value, for cache hints."""
    stmt.write(stmt.next(), stmt.builder.unknown("a cache policy", U64))
    _hint(stmt)


@lowers("cp.async")
def _copy(stmt: Statement) -> None:
    """With a source size or `ignore-src`."""
    _drop_hints(stmt)
    cache = stmt.require("ca", "cg")
    spaces, addresses, size = (
        (stmt.space(), stmt.space()),
        (stmt.next(), stmt.next()),
        stmt.take_integer(),
    )
    if size not in (4, 8, 16) or spaces != ("shared", "global"):
        stmt.malformed("`cp.async` copies 4, 8 or 16 bytes from global to shared memory")
    if cache == "cg" and size != 16:
        stmt.malformed("`cp.async.cg` copies 16 bytes")
    (to, destination), (start, source) = (
        stmt.access(*pair, size) for pair in zip(addresses, spaces)
    )
    read = stmt.constant(size)
    if stmt.operands:
        last = stmt.next()
        register = stmt.register(last.text) if isinstance(last, Name) else None
        is_predicate = register is not None and register.type is PRED
        read = (~stmt.read(last, PRED)).choose(read, 0) if is_predicate else stmt.read(last, U32)
    stmt.builder.emit(AsyncCopy, [], [to, start, read], Copy(destination, source))


@lowers("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _copy_group(stmt: Statement, queue: str = "cp.async") -> None:
    """All forms."""
    if not stmt.opcode.endswith("wait_group"):
        stmt.builder.emit(Commit, [], [], queue)
    if not stmt.opcode.endswith("commit_group"):
        pending = stmt.take_integer() if stmt.opcode.endswith("wait_group") else 0
        stmt.builder.emit(WaitGroup, [], [], queue, pending, queue == "bulk" and stmt.has("read"))


@lowers("cp.async.bulk.commit_group", "cp.async.bulk.wait_group")
def _bulk_group(stmt: Statement) -> None:
    """With `.read`."""
    _copy_group(stmt, "bulk")


@lowers("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(stmt: Statement) -> None:
    """Plain and `.tensor` (tiled, 1 to 5 dimensions), both ways. Not multicast or `im2col`."""
    _drop_hints(stmt)
    rank = int(stmt.require("1d", "2d", "3d", "4d", "5d")[0]) if stmt.has("tensor") else 0
    stmt.flags("tile", "noftz", "cta_group::1")
    spaces = stmt.space(), stmt.space()
    signals = stmt.require("mbarrier::complete_tx::bytes", "bulk_group") != "bulk_group"
    if spaces != (("shared", "global") if signals else ("global", "shared")):
        raise Unsupported("a bulk copy between the blocks of a cluster")
    reduction = None
    if stmt.opcode.startswith("cp.reduce"):
        name = stmt.require(*_ATOMICS[:-2])
        reduction = Update(
            Access("global", 0, scope=Scope.GPU, order=Order.RELAXED),
            name,
            U32 if rank else stmt.type(),
        )
    addresses = stmt.next(), stmt.next()
    (to, destination), (start, source) = (
        stmt.access(address, "generic", 16, _HOLDING_MAPS)
        if rank and space == "global"
        else stmt.access(address, space, 16)
        for address, space in zip(addresses, spaces)
    )
    rest = [item for address in addresses if isinstance(address, Address) for item in address.rest]
    coordinates = list(rest[0].items) if rest and isinstance(rest[0], Items) else rest
    if len(coordinates) != rank:
        stmt.malformed(f"expected {rank} coordinates")
    extent = [stmt.read(item, S32) for item in coordinates] if rank else [stmt.take(U32)]
    barrier = stmt.constant(0)
    if signals:
        barrier, access = stmt.access(stmt.next(), "shared", 8)
        barrier = barrier.resize(U32) + access.offset
    copy = Copy(destination, source, rank, reduction)
    stmt.builder.emit(BulkCopy, [], [to, start, barrier, *extent], copy)


@lowers("tensormap.replace")
def _replace_field(stmt: Statement) -> None:
    """Every field."""
    stmt.flags("tile", "b1024")
    offset, size, count = layout.TENSOR_MAP_FIELDS[stmt.require(*layout.TENSOR_MAP_FIELDS)]
    base, access = stmt.access(stmt.next(), stmt.space(), size, WRITABLE)
    ordinal = stmt.take_integer() if count > 1 else 0
    if not 0 <= ordinal < count:
        stmt.malformed(f"there is no dimension {ordinal}")
    access = replace(access, offset=access.offset + offset + ordinal * size)
    stmt.builder.emit(Store, [], [base, stmt.take(stmt.type())], access)


@lowers("tensormap.cp_fenceproxy")
def _publish_map(stmt: Statement) -> None:
    """From shared to global memory."""
    stmt.flags("tensormap::generic", "release", "sync", "aligned", *SCOPES)
    (to, destination), (start, source) = (
        stmt.access(stmt.next(), stmt.space(), 4) for _ in range(2)
    )
    if stmt.take_integer() != layout.TENSOR_MAP_BYTES:
        stmt.malformed("a tensor map has 128 bytes")
    everyone = [stmt.constant(-1)]
    stmt.builder.emit(Collective, [], everyone, "sync", None, True)
    for offset in range(0, layout.TENSOR_MAP_BYTES, 16):
        words = [stmt.builder.variable(U32) for _ in range(4)]
        stmt.builder.emit(Load, words, [start], replace(source, offset=source.offset + offset))
        at = replace(destination, offset=destination.offset + offset)
        stmt.builder.emit(Store, [], [to, *words], at)
    stmt.builder.emit(ProxyFence, [], [], (Proxy.MAP_RELEASE,))
    stmt.builder.emit(Collective, [], everyone, "sync", None, True)
