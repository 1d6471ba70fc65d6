"""Lowers what the lanes of a wave do together."""

import re

from warpproof.frontend.gcn import bitwise, dpp
from warpproof.frontend.gcn.floats import BYTE_FLOATS
from warpproof.frontend.gcn.statement import Statement, integer, lowers, registers
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir.builder import Word
from warpproof.ir.instructions import Exchange, Fragment, Product
from warpproof.ir.operations import dot
from warpproof.ir.types import S8, TF32, TYPES, U32

_MATRIX_TYPES = {"xf32": TF32, "i8": S8, **BYTE_FLOATS}
_LANES = range(64)


@lowers(r"v_read(first)?lane_b32")
def _read_lane(stmt: Statement, is_first: str) -> None:
    """From a lane that does not depend on the inputs."""
    wave, target = stmt.wave, stmt.next()
    value = wave.read_whole(stmt.names(stmt.next(), 1)[0])
    if is_first:
        stmt.write(target, wave.exchange("first", U32, value, wave.exec))
    else:
        stmt.write(target, wave.exchange("permute", U32, value, stmt.source(U32) & 63))


@lowers("v_writelane_b32")
def _write_lane(stmt: Statement) -> None:
    """To any lane."""
    wave, (name,), (value, lane) = stmt.wave, stmt.names(stmt.next(), 1), stmt.sources(U32, 2)
    is_mine = wave.by_lane(list(_LANES)).equals(lane & 63)
    wave.write_whole(name, is_mine.choose(value, wave.read_whole(name)))


@lowers(r"v_mbcnt_(lo|hi)_u32_b32")
def _count_below(stmt: Statement, half: str) -> None:
    """Counting a mask's lower lanes."""
    target, (mask, addend), shift = stmt.next(), stmt.sources(U32, 2), 32 * (half == "hi")
    below = stmt.wave.by_lane([(1 << lane) - 1 >> shift & U32.mask for lane in _LANES])
    stmt.write(target, bitwise.counted("popc", mask & below) + addend)


def _through_lds(stmt: Statement, target: str, value: Word) -> None:
    stmt.wave.issue("lds")
    stmt.wave.write(stmt.names(target, 1)[0], value, ("lds",))


@lowers(r"ds_(b)?permute_b32")
def _permute(stmt: Statement, pulls: str) -> None:
    """Pulling and pushing."""
    wave, target, (address, value) = stmt.wave, stmt.next(), stmt.sources(U32, 2)
    lane = wave.exec.choose(address + stmt.number("offset") >> 2 & 63, 0)
    if pulls:
        value, is_active = dpp.from_lanes(wave, value, lane)
        _through_lds(stmt, target, is_active.choose(value, 0))
    else:
        _through_lds(stmt, target, wave.exchange("scatter", U32, value, lane, wave.exec))


def _swizzled(control: str) -> list[int]:
    if control.startswith("swizzle"):
        mode, *settings = re.findall(r"\w+", control)[1:] or [""]
        if (
            mode == "BITMASK_PERM" and settings
        ):  # a letter for each bit: preserved, inverted, 0 or 1
            keep, ones, flips = (
                sum((letter in which) << 4 - n for n, letter in enumerate(settings[0][:5]))
                for which in ("pi", "1", "i")
            )
            return [(lane & (keep | 32) | ones) ^ flips for lane in _LANES]
        numbers = list(map(integer, settings))
        if mode == "QUAD_PERM" and len(numbers) == 4:
            return [lane & ~3 | numbers[lane & 3] for lane in _LANES]
        if mode == "BROADCAST" and len(numbers) == 2:
            return [lane & -numbers[0] | numbers[1] for lane in _LANES]
        if mode in ("SWAP", "REVERSE") and len(numbers) == 1:
            return [lane ^ numbers[0] - (mode == "REVERSE") for lane in _LANES]
    elif (bits := integer(control)) < 0x8000:
        return [(lane & (bits & 31 | 32) | bits >> 5 & 31) ^ bits >> 10 for lane in _LANES]
    elif bits < 0xC000:
        return [lane & ~3 | bits >> 2 * (lane & 3) & 3 for lane in _LANES]
    raise Unsupported("this mode of `ds_swizzle_b32`")


@lowers("ds_swizzle_b32")
def _swizzle(stmt: Statement) -> None:
    """Not the FFT and rotation modes."""
    target, sources = (
        stmt.next(),
        [lane & 63 for lane in _swizzled(stmt.modifiers.pop("offset", "0"))],
    )
    value, is_active = dpp.from_lanes(stmt.wave, stmt.source(U32), stmt.wave.by_lane(sources))
    _through_lds(stmt, target, is_active.choose(value, 0))


@lowers(r"v_mfma_(f32|i32)_(16|32)x\2x(\d+)_(f32|xf32|f16|bf16|i8|fp8|bf8)(?:_(fp8|bf8))?")
def _multiply(
    stmt: Statement, result: str, size: str, length: str, first: str, second: str
) -> None:
    """Every shape of one block, on f32, xf32, f16, bf16, fp8, bf8 and i8. Not broadcasts."""
    wave, side, depth, target = stmt.wave, int(size), int(length), stmt.next()
    left, right = (_MATRIX_TYPES.get(name) or TYPES[name] for name in (first, second or first))
    total = TYPES[result].storage
    a, b, c = (
        Fragment(role, type, side, columns, side * columns * type.bits // (64 * 32), "mfma")
        for role, type, columns in (("a", left, depth), ("b", right, depth), ("c", total, side))
    )
    if a.registers not in (1, 2):
        raise Unsupported(f"`{stmt.opcode}`")
    operands: list[Word] = []
    for fragment in (a, b, c):
        if registers(operand := stmt.next()):
            operands += map(wave.read_whole, stmt.names(operand, fragment.registers))
        else:
            operands += [stmt.value(operand, U32)] * fragment.registers
    types = (left, right) if total.is_float else (U32, U32)
    product = Product(a, b, c, c, dot(total, *types, total, depth))
    results = [wave.variable(U32) for _ in range(c.registers)]
    wave.emit(Exchange, results, operands, "mfma", product)
    for name, value in zip(stmt.names(target, c.registers), results):
        wave.write_whole(name, value)
