"""One instruction being lowered: its operands, and the modifiers that pick and change them."""

import re
from collections.abc import Callable
from functools import cache
from typing import TypeVar

from warpproof.frontend.gcn import dpp
from warpproof.frontend.gcn.registers import Wave, halves_of, is_vector, mask_of
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir import floats
from warpproof.ir.builder import Word, joined
from warpproof.ir.types import F16, F32, F64, PRED, SIGNED, U16, U32, U64, UNSIGNED, Type

Lowering = Callable[..., None]
"""Takes the statement, and the groups of its pattern."""
Handler = TypeVar("Handler", bound=Lowering)
LOWERINGS: dict[str, Lowering] = {}
"""By a pattern of opcodes. The first that matches counts."""

_TOKEN = re.compile(r"(,?)\s*((?:\[[^]]*]|\([^)]*\)+|[^\s,])+)")
_REGISTERS = re.compile(r"([vsa])(?:(\d{1,3})|\[(\d{1,3})(?::(\d{1,3}))?])")
_MODIFIED = re.compile(r"(-(?![\d.])|neg\()?(\||abs\()?(sext\()?([^|)]+)[|)]*")
_NUMBER = re.compile(r"-?(0x[\da-f]{1,16}|[1-9]\d{0,19}|0)", re.IGNORECASE)
_PARTS = {
    **{f"BYTE_{n}": (8 * n, 8) for n in range(4)},
    **{f"WORD_{n}": (16 * n, 16) for n in range(2)},
    "DWORD": (0, 32),
}


def lowers(*patterns: str) -> Callable[[Handler], Handler]:
    """Registers a lowering. Its docstring is its row in the manual's table of instructions."""

    def register(function: Handler) -> Handler:
        LOWERINGS.update(dict.fromkeys(patterns, function))
        return function

    return register


@cache
def lowering_of(opcode: str) -> tuple[Lowering, tuple[str, ...]] | None:
    matches = ((it, re.fullmatch(pattern, opcode)) for pattern, it in LOWERINGS.items())
    return next(((it, match.groups("")) for it, match in matches if match), None)


def integer(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise Unsupported(f"the operand `{text}`")
    return int(text, 0)


def registers(text: str) -> list[str]:
    """None for a constant."""
    if match := _REGISTERS.fullmatch(text):
        first = int(match[2] or match[3])
        return [f"{match[1]}{n}" for n in range(first, int(match[4] or first) + 1)]
    if text in ("vcc", "exec"):
        return list(halves_of(text))
    return [text] * (text in ("m0", "vcc_lo", "vcc_hi", "exec_lo", "exec_hi"))


def literal(text: str, type: Type) -> int:
    if re.fullmatch(r"-?\d+\.\d+", text):
        return floats.encode_one(float(text), {16: F16, 64: F64}.get(type.bits, F32))
    value = integer(text)
    if type is F64 and not -16 <= value <= 64 and not value >> 32:
        return value << 32  # a literal gives a double's high half
    return SIGNED[32].signed_value(value) if type.is_signed and value >> 31 == 1 else value


class Statement:
    """Each modifier and operand must be asked for; what is left over is not modelled."""

    def __init__(self, opcode: str, text: str, wave: Wave) -> None:
        self.opcode, self.text, self.wave = re.sub("_(e32|e64|dpp|sdwa)$", "", opcode), text, wave
        self.operands: list[str] = []
        self.modifiers: dict[str, str] = {}
        for comma, token in _TOKEN.findall(text):
            if comma or not self.operands:
                self.operands.append(token)
            else:
                name, _, self.modifiers[name] = token.partition(":")
        self._is_dpp, self._sources = opcode.endswith("_dpp"), 0
        self._enabled: Word | None = None
        """The lanes that DPP lets write."""

    def finish(self) -> None:
        if self.modifiers:
            raise Unsupported(f"`{next(iter(self.modifiers))}` on `{self.opcode}`")
        if self.operands or self._is_dpp:
            raise Unsupported(f"this form of `{self.opcode}`")

    def has(self, modifier: str) -> bool:
        return self.modifiers.pop(modifier, None) is not None

    def number(self, modifier: str, default: int = 0) -> int:
        return integer(self.modifiers.pop(modifier, str(default)))

    def bits(self, modifier: str, default: int = 0) -> list[int]:
        """As in `op_sel:[0,1]`, with one for each of up to four operands."""
        given = self.modifiers.pop(modifier, "").strip("[]")
        return [*(integer(it.strip()) & 1 for it in given.split(",") if it), *[default] * 4][:4]

    def next(self) -> str:
        if not self.operands:
            raise Unsupported(f"`{self.opcode}` with so few operands")
        return self.operands.pop(0)

    def names(self, operand: str, count: int) -> list[str]:
        if len(names := registers(operand)) != count:
            raise Unsupported(f"the operand `{operand}` of `{self.opcode}`")
        return names

    def value(self, operand: str, type: Type) -> Word:
        """With no modifier. A narrower type has the low bits."""
        wave = self.wave
        if not registers(operand):
            return wave.constant(literal(operand, type), type)
        parts = [wave.read(name) for name in self.names(operand, 1 + (type.bits == 64))]
        whole = parts[0] if len(parts) == 1 else (wave.joined(parts) or joined(parts)).view(U64)
        return whole.field(0, type)

    def part(self, operand: str, type: Type, index: int) -> Word:
        """A half of a packed operand, with its own `-` and `| |`."""
        negates, drops_sign, _, operand = self._unwrapped(operand)
        if registers(operand):
            words = self.names(operand, len(registers(operand)) if type.bits == 32 else 1)
            value = self.wave.read(words[index % len(words)])
            value = value.field(16 * index if type.bits == 16 else 0, type)
        else:
            bits = literal(operand, type)
            if index and bits and type.bits == 32:
                raise Unsupported("the high half of a constant")
            value = self.wave.constant(bits >> 16 * index, type)
        return _signed(value, negates, drops_sign)

    def _unwrapped(self, operand: str) -> tuple[bool, bool, bool, str]:
        if not (match := _MODIFIED.fullmatch(operand)):
            raise Unsupported(f"the operand `{operand}`")
        return bool(match[1]), bool(match[2]), bool(match[3]), match[4]

    def source(self, type: Type) -> Word:
        """The next operand of a vector instruction, after DPP, SDWA, `-` and `| |`."""
        negates, drops_sign, extends, operand = self._unwrapped(self.next())
        start, bits = self._selected(f"src{self._sources}_sel")
        self._sources += 1
        if self._is_dpp:
            value, self._enabled = dpp.moved(self.wave, self.value(operand, U32), self.modifiers)
            value, self._is_dpp = value.field(0, type), False
            if type.bits == 64:
                raise Unsupported("DPP on 64 bits")
        elif bits < 32:
            whole = self.value(operand, U32 if registers(operand) else type).view(U32)
            value = whole.field(start, (SIGNED if extends else UNSIGNED)[bits]).resize(type)
        else:
            value = self.value(operand, type)
        return _signed(value, negates, drops_sign)

    def sources(self, type: Type, count: int) -> list[Word]:
        if type.bits == 16 and "op_sel" in self.modifiers:
            halves = self.bits("op_sel")
            self.modifiers |= {"dst_half": "1"} if halves[count] else {}
            return [self.part(self.next(), type, half) for half in halves[:count]]
        return [self.source(type) for _ in range(count)]

    def _selected(self, modifier: str) -> tuple[int, int]:
        if (part := self.modifiers.pop(modifier, "DWORD")) not in _PARTS:
            raise Unsupported(f"`{modifier}:{part}`")
        return _PARTS[part]

    def mask(self, operand: str) -> Word:
        """This lane's bit of a 64-bit operand."""
        if registers(operand):
            return self.wave.read_mask(self.pair(operand))
        value = literal(operand, U64)
        return self.wave.by_lane([value >> lane & 1 for lane in range(64)], PRED)

    def pair(self, operand: str) -> str:
        names = self.names(operand, 2)
        mask = None if is_vector(names[0]) else mask_of(names[0])
        if mask is None or halves_of(mask) != tuple(names):
            raise Unsupported(f"`{operand}` as a mask")
        return mask

    def write_mask(self, operand: str, truth: Word) -> None:
        """From a vector instruction. Lanes outside EXEC give 0."""
        if self._enabled is not None:
            raise Unsupported("DPP on an instruction that writes a mask")
        self.wave.write_mask(self.pair(operand), self.wave.exec.choose(truth, 0))

    def write(self, operand: str, value: Word, keeps_other_half: bool = False) -> None:
        """A narrow result clears the rest of its register, unless the instruction keeps it."""
        wave, names = self.wave, self.names(operand, 1 + (value.type.bits == 64))
        if value.type.is_float and self.has("clamp"):
            value = value.apply("saturate")
        (start, bits), unused = self._selected("dst_sel"), self.modifiers.pop("dst_unused", "")
        if keeps_other_half:
            start, bits, unused = 16 * self.has("dst_half"), 16, "UNUSED_PRESERVE"
        if bits < 32:
            if unused not in ("UNUSED_PAD", "UNUSED_PRESERVE"):
                raise Unsupported(f"`dst_unused:{unused}`")
            rest = wave.constant(0) if unused == "UNUSED_PAD" else wave.read(names[0])
            parts = rest.fields(UNSIGNED[bits])
            parts[start // bits] = value.view(U32 if value.type.bits > 16 else U16).field(
                0, parts[0].type
            )
            value = joined(parts)
        for name, word in zip(names, wave.split(value)):
            kept = word if self._enabled is None else self._enabled.choose(word, wave.read(name))
            wave.write(name, kept)


def _signed(value: Word, negates: bool, drops_sign: bool) -> Word:
    if not (negates or drops_sign):
        return value
    number = value.view({16: F16, 32: F32, 64: F64}[max(value.type.bits, 16)])
    number = number.apply("abs") if drops_sign else number
    return (number.apply("neg") if negates else number).view(value.type)
