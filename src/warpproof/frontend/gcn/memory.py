"""Lowers loads, stores and atomics."""

from msgspec import Struct

from warpproof.frontend.gcn.entry import LDS, SCRATCH
from warpproof.frontend.gcn.statement import Statement, lowers, registers
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir.builder import Word, joined
from warpproof.ir.instructions import (
    Access,
    Atomic,
    Load,
    Masked,
    Order,
    Requirement,
    Scope,
    Store,
    Update,
)
from warpproof.ir.types import SIGNED, TYPES, U16, U32, U64, UNSIGNED, Type

_QUEUES = {"flat": ("flat_vm", "flat_lds"), "ds": ("lds",), "s": ("scalar",)}
_BYTES = {"byte": 1, "short": 2, "dword": 4}
_SWIZZLED, _ADDS_LANE = 1 << 31, 1 << 23
_ATOMICS = {"swap": "exch", "wrxchg": "exch", "cmpswap": "cas", "cmpst": "cas", "sub": "add"}


class Place(Struct):
    space: str
    address: Word
    guard: Word
    """The lanes that make the access. A load gives the others 0."""
    queues: tuple[str, ...]


def _masked(
    stmt: Statement, place: Place, type: Type, count: int, values: list[Word], how: Access | Update
) -> list[Word]:
    """A load has no values, and a store no results."""
    wave, results = stmt.wave, [stmt.wave.variable(type) for _ in range(count)]
    operands = [place.address, *values]
    written, read = (tuple(word.register for word in words) for words in (results, operands))
    if isinstance(how, Update):
        inner: Load | Store | Atomic = Atomic(written, read, wave.location, how)
    else:
        inner = (Store if values else Load)(written, read, wave.location, how)
    wave.emit(Masked, results, [place.guard, *operands], inner)
    return results


def _in_buffer(stmt: Statement, size: int) -> Place:
    wave, index, words = (
        stmt.wave,
        stmt.next(),
        list(map(stmt.wave.read, stmt.names(stmt.next(), 4))),
    )
    offset = wave.constant(stmt.number("offset"), U64)
    offset = stmt.value(index, U32).view(U64) + offset if stmt.has("offen") else offset
    shifted, limit = offset + stmt.value(stmt.next(), U32).view(U64), words[2].view(U64)
    is_plain = (words[1] & _SWIZZLED | words[3] & _ADDS_LANE).equals(0)
    wave.require(is_plain, Requirement("unsupported", "a swizzled buffer is not modelled"))
    guard = wave.exec.choose(offset < limit, 0)
    problem = "an access that lies across the end of a buffer's range is not modelled"
    is_whole = guard.choose((shifted + size).do("le", limit), 1)
    wave.require(is_whole, Requirement("unsupported", problem))
    return Place("generic", joined([words[0], words[1] & U16.mask]) + shifted, guard, ("vm",))


def _place(stmt: Statement, family: str, size: int) -> Place:
    """Takes the operands of the address, once those of the data are gone."""
    for hint in ("sc0", "sc1", "nt", "glc", "slc"):
        stmt.has(hint)
    if family == "buffer":
        return _in_buffer(stmt, size)
    wave, type = stmt.wave, U32 if family in ("ds", "scratch") else U64
    start = {"ds": LDS, "scratch": SCRATCH}.get(family, 0) + stmt.number("offset")
    address = wave.constant(start, type)
    while stmt.operands:
        if (operand := stmt.next()) != "off":
            own = U32 if len(registers(operand)) == 1 else type
            address = stmt.value(operand, own).view(type) + address
    space = {"ds": "shared", "scratch": "local"}.get(family, "generic")
    if family == "s":
        problem = "a scalar load from an address that is not a multiple of 4 is not modelled"
        wave.require((address & 3).equals(0), Requirement("unsupported", problem))
    guard = wave.constant(1) if family == "s" else wave.exec
    return Place(space, address, guard, _QUEUES.get(family, ("vm",)))


def _load(stmt: Statement, family: str, size: int, is_signed: bool, half: str) -> None:
    wave, names = stmt.wave, stmt.names(stmt.next(), -(-size // 4))
    place, type = _place(stmt, family, size), (SIGNED if is_signed else UNSIGNED)[8 * min(size, 4)]
    values = _masked(stmt, place, type, len(names), [], Access(place.space, type.bits // 8))
    wave.issue(*place.queues)
    for name, value in zip(names, values):
        if half:  # with ECC, which gfx942 may have, the other half is not kept
            halves = [wave.unknown("the half that a `d16` load leaves", U16)] * 2
            halves[half.endswith("hi")] = value.resize(U16)
            value = joined(halves)
        wave.write(name, value.resize(U32), place.queues)


def _data(stmt: Statement, family: str, count: int) -> list[Word]:
    if len(stmt.operands) < 2:
        raise Unsupported(f"`{stmt.opcode}` with so few operands")
    return list(map(stmt.wave.read, stmt.names(stmt.operands.pop(family != "buffer"), count)))


def _store(stmt: Statement, family: str, size: int, half: str) -> None:
    type = UNSIGNED[8 * min(size, 4)]
    values = [word.field(16 * bool(half), type) for word in _data(stmt, family, -(-size // 4))]
    place = _place(stmt, family, size)
    _masked(stmt, place, type, 0, values, Access(place.space, type.bits // 8))
    _issue_write(stmt, place)


def _issue_write(stmt: Statement, place: Place) -> None:
    stmt.wave.issue(*place.queues)
    if place.space == "shared":
        stmt.wave.set("lds written", stmt.wave.get("lds"))


@lowers(
    r"(global|flat|buffer|scratch)_(load|store)_([us])?(byte|short|dword)(?:x([234]))?(_d16(?:_hi)?)?",
    r"(s)_(load)_()(dword)(?:x(2|4|8|16))?()",
)
def _access(
    stmt: Statement, family: str, verb: str, sign: str, unit: str, count: str, half: str
) -> None:
    """At any alignment. Buffers are raw, and `flat` is for global memory."""
    size = _BYTES[unit] * int(count or 1)
    if verb == "load":
        _load(stmt, family, size, sign == "s", half)
    else:
        _store(stmt, family, size, half)


@lowers(r"ds_(read|write)_([biu])(8|16|32|64|96|128)(_d16(?:_hi)?)?")
def _access_lds(stmt: Statement, verb: str, sign: str, bits: str, half: str) -> None:
    """LDS, at any alignment."""
    if verb == "read":
        _load(stmt, "ds", int(bits) // 8, sign == "i", half)
    else:
        _store(stmt, "ds", int(bits) // 8, half)


@lowers(r"ds_(read|write)2(st64)?_b(32|64)")
def _access_twice(stmt: Statement, verb: str, is_strided: str, bits: str) -> None:
    """Two places in LDS."""
    wave, count = stmt.wave, int(bits) // 32
    names = stmt.names(stmt.next(), 2 * count) if verb == "read" else []
    data = [[] if names else _data(stmt, "ds", count) for _ in range(2)]
    place, results = _place(stmt, "ds", 0), []
    for number, values in enumerate(data):
        offset = stmt.number(f"offset{number}") * 4 * count * (64 if is_strided else 1)
        access = Access("shared", 4, offset)
        results += _masked(stmt, place, U32, len(names) // 2, values, access)
    if names:
        wave.issue("lds")
    else:
        _issue_write(stmt, place)
    for name, value in zip(names, results):
        wave.write(name, value, place.queues)


def _update(
    stmt: Statement, family: str, name: str, type: Type, target: str, words: list[Word]
) -> None:
    values = (
        [joined(words[n : n + 2]) for n in range(0, len(words), 2)] if type.bits == 64 else words
    )
    values = values[0].fields(type) if type.bits == 16 else [value.view(type) for value in values]
    values = [values[0].like(0) - values[0]] if name == "sub" else values
    place = _place(stmt, family, max(type.bits // 8, 4))
    scope = Scope.CTA if family == "ds" else Scope.GPU
    access = Access(place.space, type.bits // 8, scope=scope, order=Order.RELAXED)
    detail = Update(access, _ATOMICS.get(name, name), type)
    olds = _masked(stmt, place, type, 1 + (type.bits == 16), values, detail)
    _issue_write(stmt, place)
    if target:
        parts = stmt.wave.split(joined(olds))
        for register, word in zip(stmt.names(target, len(parts)), parts):
            stmt.wave.write(register, word, place.queues)


@lowers(
    r"(global|flat|buffer)_atomic_([su])?(add|sub|min|max|and|or|xor|swap|cmpswap|inc|dec|pk_add)"
    r"(?:_(x2|f32|f64|f16|bf16))?"
)
def _atomic(stmt: Statement, family: str, sign: str, name: str, kind: str) -> None:
    """All of them."""
    whole = (SIGNED if sign == "s" else UNSIGNED)[64 if kind == "x2" else 32]
    type, count = TYPES.get(kind, whole), 1 + (kind in ("x2", "f64"))
    target = stmt.next() if family != "buffer" and "sc0" in stmt.modifiers else ""
    names = registers(stmt.operands[0])[:count] if stmt.operands else []
    if family == "buffer" and "sc0" in stmt.modifiers and names:
        target = f"{names[0][0]}[{names[0][1:]}:{names[-1][1:]}]"
    words = _data(stmt, family, count * (1 + (name == "cmpswap")))
    _update(stmt, family, name.removeprefix("pk_"), type, target, words[count:] + words[:count])


@lowers(
    r"ds_(?:pk_)?(add|sub|min|max|and|or|xor|wrxchg|cmpst|inc|dec)(_rtn)?_([biuf](?:32|64)|f16|bf16)"
)
def _atomic_lds(stmt: Statement, name: str, returns: str, kind: str) -> None:
    """In LDS."""
    target, type = stmt.next() if returns else "", TYPES[kind]
    if name == "cmpst" and type.is_float:
        raise Unsupported(f"`{stmt.opcode}`")
    count = 1 + (type.bits == 64)
    words = [word for _ in range(1 + (name == "cmpst")) for word in _data(stmt, "ds", count)]
    _update(stmt, "ds", name, type, target, words)
