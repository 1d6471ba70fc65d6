"""What a wave finds when it starts: its memory, its registers and its modes."""

from msgspec import Struct

from warpproof.frontend.gcn.registers import Wave
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir import layout
from warpproof.ir.builder import Word
from warpproof.ir.instructions import Access, Load
from warpproof.ir.program import Variable
from warpproof.ir.types import PRED, U8, U32, U64, UNSIGNED

LDS, SCRATCH, KERNARG = map(layout.slot_address, range(3))
_USER_REGISTERS = {
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "private_segment_size": 1,
}
_MODES = {
    "float_round_mode_32": 0,
    "float_round_mode_16_64": 0,
    "float_denorm_mode_16_64": 3,
    "dx10_clamp": 1,
    "ieee_mode": 1,
    "tg_split": 0,
    "uses_dynamic_stack": 0,
}
"""The defaults, and all that is modelled."""


class Argument(Struct, frozen=True):
    name: str
    kind: str
    offset: int
    size: int


class Descriptor(Struct, frozen=True):
    settings: dict[str, int]
    """The `.amdhsa_` directives."""
    arguments: list[Argument]
    limits: dict[str, tuple[int, ...]]

    @property
    def explicit(self) -> list[Argument]:
        return [it for it in self.arguments if not it.kind.startswith("hidden_")]

    def parameters(self, is_hidden: bool) -> list[Variable]:
        return [
            Variable(
                name,
                "param",
                KERNARG + argument.offset,
                argument.size,
                UNSIGNED.get(8 * argument.size, U8),
            )
            for argument in self.arguments
            if argument.kind.startswith("hidden_") == is_hidden
            for name in [
                argument.kind
                if is_hidden
                else argument.name or f"the argument at byte {argument.offset}"
            ]
        ]

    def variables(self) -> list[Variable]:
        shared, local = (
            self.settings.get(f"{it}_segment_fixed_size", 0) for it in ("group", "private")
        )
        if max(shared, local) > layout.MAX_VARIABLE_BYTES:
            raise Unsupported(f"a segment of {max(shared, local):,} bytes")
        return [
            Variable("LDS", "shared", LDS, None, U8, fixed=shared),
            Variable("scratch", "local", SCRATCH, local, U8),
        ]


def start(wave: Wave, descriptor: Descriptor) -> None:
    settings = descriptor.settings
    for name, usual in _MODES.items():
        if settings.get(name, usual) != usual:
            raise Unsupported(f"`.amdhsa_{name} {settings[name]}`")
    if (denormals := settings.get("float_denorm_mode_32", 0)) not in (0, 3):
        raise Unsupported(f"`.amdhsa_float_denorm_mode_32 {denormals}`")
    wave.flushes = not denormals
    wave.set("clamps", wave.constant(settings.get("fp16_overflow", 0), PRED))
    wave.may_clamp |= bool(settings.get("fp16_overflow"))
    wave.write_mask("exec", wave.special("%is_thread").view(PRED))
    values = _user_registers(wave, settings)
    count = settings.get("user_sgpr_count", len(values))
    values += [wave.unknown("a register that nothing sets", U32)] * (min(count, 32) - len(values))
    for axis in "xyz":
        if settings.get(f"system_sgpr_workgroup_id_{axis}", axis == "x"):
            values.append(wave.special(f"%ctaid.{axis}"))
    for number, value in enumerate(values):
        wave.write(f"s{number}", value)
    packed = wave.special("%tid.x")
    for number, axis in enumerate("yz"[: settings.get("system_vgpr_workitem_id", 0)], 1):
        packed |= wave.special(f"%tid.{axis}") << 10 * number
    wave.write_whole("v0", packed)


def _user_registers(wave: Wave, settings: dict[str, int]) -> list[Word]:
    values: list[Word] = []
    pointer = wave.constant(layout.WINDOWS["param"] + KERNARG, U64)
    for name, count in _USER_REGISTERS.items():
        if settings.get(f"user_sgpr_{name}"):
            unknown = [wave.unknown(f"`{name}`", U32) for _ in range(count)]
            values += pointer.fields(U32) if name == "kernarg_segment_ptr" else unknown
    first = settings.get("user_sgpr_kernarg_preload_offset", 0)
    for number in range(min(settings.get("user_sgpr_kernarg_preload_length", 0), 32)):
        values.append(wave.variable(U32))
        wave.emit(Load, values[-1:], [pointer], Access("generic", 4, 4 * (first + number)))
    return values
