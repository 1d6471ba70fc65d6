"""Lowers loads, stores, atomics and asynchronous copies."""

from msgspec.structs import replace

from warpproof.frontend.ptx.statement import Memory, Registers, Statement, Unsupported, lowers
from warpproof.frontend.ptx.syntax import Address, Items, Name, Operand
from warpproof.ir import layout
from warpproof.ir.builder import Word, joined
from warpproof.ir.program import Access, Atomic, Collective, Copy, Proxy, Via
from warpproof.ir.types import PRED, S32, U32, U64, UNSIGNED, Type

SCOPES = ("cta", "cluster", "gpu", "sys")
ORDERINGS = ("relaxed", "acquire", "release", "acq_rel")
SHARED, WRITABLE = frozenset(["shared"]), frozenset(["global", "shared"])
_HOLDING_MAPS = frozenset(["param", "const", "global"])
_ATOMICS = ("add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas")


def _drop_hints(it: Statement) -> None:
    if it.has("L2::cache_hint") and it.operands:
        it.operands.pop()
    it.ignore("L1::", "L2::")


def _vector(it: Statement, length: int) -> list[Operand]:
    operands = it.next_vector()
    if len(operands) != length:
        it.malformed(f"expected a vector of {length}")
    return operands


def _vector_length(it: Statement) -> int:
    return int((it.choice("v2", "v4", "v8") or "v1")[1])


@lowers("ld", "ldu", "st")
def _load_or_store(it: Statement) -> None:
    """Every state space, vectors, `.volatile`, `.nc` and cache hints. Not `.b128` or `.mmio`."""
    _drop_hints(it)
    it.flags("weak", "ca", "cg", "cs", "lu", "cv", "wb", "wt")
    is_volatile, via = it.has("volatile"), Via.READ_ONLY_CACHE if it.has("nc") else Via.THREAD
    is_typed = any(modifier[0] in "fsu" and modifier[1:].isdigit() for modifier in it.modifiers)
    scope = it.require(*SCOPES) if it.choice(*ORDERINGS) else None
    space, length, (type, count) = it.space(), _vector_length(it), it.packed_type()
    type = U32 if count > 1 else type
    if type.bits < 8:
        it.malformed("memory holds whole bytes")
    is_store = it.opcode == "st"
    address, values = (it.next(), _vector(it, length)) if is_store else (None, _vector(it, length))
    address = address or it.next()
    if space == "param" and isinstance(address, Address) and address.base:
        declared = it.scope.get(address.base.text)
        if isinstance(declared, Registers) and declared.is_parameter:
            _through_register(it, it.target(address.base, type), address.offset, values, type)
            return
    base, access = it.access(address, space, type.bits // 8)
    access = replace(
        access, scope=scope, is_volatile=is_volatile, via=via, declared=type if is_typed else None
    )
    if is_store:
        it.builder.emit("store", [], [base, *(it.read(value, type) for value in values)], access)
    else:
        it.emit("load", values, type, [base], access)


def _through_register(
    it: Statement, held: Word, offset: int, values: list[Operand], type: Type
) -> None:
    end = 8 * offset + len(values) * type.bits
    if offset < 0 or end > held.type.bits or (it.opcode == "st" and offset):
        raise Unsupported("an access to part of a scalar parameter")
    if it.opcode == "st":
        it.builder.assign(held, joined([it.read(value, type) for value in values]))
    else:
        for number, value in enumerate(values):
            it.write(value, held.field(8 * offset + number * type.bits, type))


@lowers("cvta", "isspacep")
def _generic_address(it: Statement) -> None:
    """Every state space."""
    is_to_space, space, result = it.has("to"), it.space(), it.next()
    window = layout.WINDOWS[space]
    if it.opcode == "isspacep":
        address = it.take(U64)
        inner = layout.WINDOWS["param"] if space == "global" else window  # it lies within global
        in_window = (address >> layout.REGION_BITS).equals(inner >> layout.REGION_BITS)
        is_global = in_window | ~(address < layout.FIRST_GLOBAL)
        it.write(result, is_global if space == "global" else in_window)
        return
    if it.type().bits != 64:
        raise Unsupported("32-bit generic addresses")
    operand = it.next()
    if isinstance(operand, Name) and isinstance(named := it.scope.get(operand.text), Memory):
        window = layout.WINDOWS[named.space]  # a call's parameter is in local memory
    it.write(result, it.read(operand, U64) + (-window if is_to_space else window))


@lowers("atom", "red")
def _atomic(it: Statement) -> None:
    """Every operation, packed and vector forms too. Only a run may use the old value."""
    _drop_hints(it)
    it.flags(*ORDERINGS, "noftz")
    scope, space, name = it.choice(*SCOPES) or "gpu", it.space(), it.require(*_ATOMICS)
    length, (type, count) = _vector_length(it), it.packed_type()
    if type.bits < 16:
        it.malformed("an atomic needs at least 16 bits")
    results = it.next_vector() if it.opcode == "atom" else []
    base, access = it.access(it.next(), space, type.bits // 8, WRITABLE)
    whole = UNSIGNED[min(count * type.bits, 64)]
    values = [
        part
        for v in _vector(it, length)
        for part in it.read(v, whole if count > 1 else type).fields(type)
    ]
    values += [it.take(type)] if name == "cas" else []
    olds = [it.builder.variable(type.storage) for _ in range(len(results) * count)]
    if results and len(results) != length:
        it.malformed(f"expected a vector of {length}")
    it.builder.emit(
        "atomic", olds, [base, *values], Atomic(replace(access, scope=scope), name, type)
    )
    for number, result in enumerate(results):
        it.write(result, joined(olds[number * count : (number + 1) * count]))


@lowers("prefetch", "prefetchu", "applypriority", "cp.async.bulk.prefetch")
def _hint(it: Statement) -> None:
    """No effect."""
    it.modifiers, it.operands = [], []


@lowers("createpolicy")
def _create_policy(it: Statement) -> None:
    """An opaque value, for cache hints."""
    it.write(it.next(), it.builder.unknown("a cache policy", U64))
    _hint(it)


@lowers("cp.async")
def _copy(it: Statement) -> None:
    """With a source size or `ignore-src`."""
    _drop_hints(it)
    cache = it.require("ca", "cg")
    spaces, addresses, size = (it.space(), it.space()), (it.next(), it.next()), it.take_integer()
    if size not in (4, 8, 16) or spaces != ("shared", "global"):
        it.malformed("`cp.async` copies 4, 8 or 16 bytes from global to shared memory")
    if cache == "cg" and size != 16:
        it.malformed("`cp.async.cg` copies 16 bytes")
    (to, destination), (start, source) = (it.access(*pair, size) for pair in zip(addresses, spaces))
    read = it.constant(size)
    if it.operands:
        last = it.next()
        register = it.register(last.text) if isinstance(last, Name) else None
        is_predicate = register is not None and register.type is PRED
        read = (~it.read(last, PRED)).choose(read, 0) if is_predicate else it.read(last, U32)
    it.builder.emit("copy", [], [to, start, read], Copy(destination, source))


@lowers("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _copy_group(it: Statement, queue: str = "cp.async") -> None:
    """All forms."""
    if not it.opcode.endswith("wait_group"):
        it.builder.emit("commit", [], [], queue)
    if not it.opcode.endswith("commit_group"):
        pending = it.take_integer() if it.opcode.endswith("wait_group") else 0
        it.builder.emit("wait_group", [], [], (queue, pending, queue == "bulk" and it.has("read")))


@lowers("cp.async.bulk.commit_group", "cp.async.bulk.wait_group")
def _bulk_group(it: Statement) -> None:
    """With `.read`."""
    _copy_group(it, "bulk")


@lowers("cp.async.bulk", "cp.reduce.async.bulk")
def _bulk_copy(it: Statement) -> None:
    """Plain and `.tensor` (tiled, 1 to 5 dimensions), both ways. Not multicast or `im2col`."""
    _drop_hints(it)
    rank = int(it.require("1d", "2d", "3d", "4d", "5d")[0]) if it.has("tensor") else 0
    it.flags("tile", "noftz", "cta_group::1")
    spaces = it.space(), it.space()
    signals = it.require("mbarrier::complete_tx::bytes", "bulk_group") != "bulk_group"
    if spaces != (("shared", "global") if signals else ("global", "shared")):
        raise Unsupported("a bulk copy between the blocks of a cluster")
    reduction = None
    if it.opcode.startswith("cp.reduce"):
        name = it.require(*_ATOMICS[:-2])
        reduction = Atomic(Access("global", 0, scope="gpu"), name, U32 if rank else it.type())
    addresses = it.next(), it.next()
    (to, destination), (start, source) = (
        it.access(address, "generic", 16, _HOLDING_MAPS)
        if rank and space == "global"
        else it.access(address, space, 16)
        for address, space in zip(addresses, spaces)
    )
    rest = [item for address in addresses if isinstance(address, Address) for item in address.rest]
    coordinates = list(rest[0].items) if rest and isinstance(rest[0], Items) else rest
    if len(coordinates) != rank:
        it.malformed(f"expected {rank} coordinates")
    extent = [it.read(item, S32) for item in coordinates] if rank else [it.take(U32)]
    barrier = it.constant(0)
    if signals:
        barrier, access = it.access(it.next(), "shared", 8)
        barrier = barrier.resize(U32) + access.offset
    copy = Copy(destination, source, rank, reduction)
    it.builder.emit("bulk_copy", [], [to, start, barrier, *extent], copy)


@lowers("tensormap.replace")
def _replace_field(it: Statement) -> None:
    """Every field."""
    it.flags("tile", "b1024")
    offset, size, count = layout.TENSOR_MAP_FIELDS[it.require(*layout.TENSOR_MAP_FIELDS)]
    base, access = it.access(it.next(), it.space(), size, WRITABLE)
    ordinal = it.take_integer() if count > 1 else 0
    if not 0 <= ordinal < count:
        it.malformed(f"there is no dimension {ordinal}")
    access = replace(access, offset=access.offset + offset + ordinal * size)
    it.builder.emit("store", [], [base, it.take(it.type())], access)


@lowers("tensormap.cp_fenceproxy")
def _publish_map(it: Statement) -> None:
    """From shared to global memory."""
    it.flags("tensormap::generic", "release", "sync", "aligned", *SCOPES)
    (to, destination), (start, source) = (it.access(it.next(), it.space(), 4) for _ in range(2))
    if it.take_integer() != layout.TENSOR_MAP_BYTES:
        it.malformed("a tensor map has 128 bytes")
    everyone, meet = [it.constant(-1)], Collective("sync", is_aligned=True)
    it.builder.emit("collective", [], everyone, meet)
    for offset in range(0, layout.TENSOR_MAP_BYTES, 16):
        words = [it.builder.variable(U32) for _ in range(4)]
        it.builder.emit("load", words, [start], replace(source, offset=source.offset + offset))
        at = replace(destination, offset=destination.offset + offset)
        it.builder.emit("store", [], [to, *words], at)
    it.builder.emit("proxy_fence", [], [], (Proxy.MAP_RELEASE,))
    it.builder.emit("collective", [], everyone, meet)
