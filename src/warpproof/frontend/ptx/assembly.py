"""What ptxas is given besides a kernel's instructions, as far as it can change their bits."""

import re
from hashlib import blake2b

from warpproof.frontend.ptx.syntax import Function, Instruction, Module
from warpproof.ir.program import Assembly

_WITHOUT_EFFECT = re.compile(
    r"/\*(?s:.*?)\*/|//.*|^[ \t]*\.(loc|file)\b[^;\n]*$|\.section\s[^}]*\}", re.MULTILINE
)
_STRAIGHT = frozenset([
    "abs", "add", "and", "bfe", "bfi", "copysign", "cos", "cvt", "cvta", "ex2", "fma", "ld", "lg2",
    "lop3", "mad", "max", "min", "mov", "mul", "neg", "not", "or", "prmt", "selp", "setp", "shf",
    "shl", "shr", "sin", "st", "sub", "tanh", "xor",
])  # fmt: skip
_STRAIGHT_IF_APPROXIMATE = frozenset(["div", "rcp", "sqrt", "rsqrt"])


def _is_straight(instruction: Instruction) -> bool:
    """Others may end a block for ptxas: a fence, a call, the slow path of `div.rn`."""
    name, *modifiers = instruction.opcode.split(".")
    if instruction.guard or not {"acquire", "release"}.isdisjoint(modifiers):
        return False
    is_approximate = "f32" in modifiers and not {"approx", "full"}.isdisjoint(modifiers)
    return name in _STRAIGHT or (name in _STRAIGHT_IF_APPROXIMATE and is_approximate)


def assembly_of(module: Module, entry: Function) -> Assembly:
    text = _WITHOUT_EFFECT.sub("", "\n".join(module.lines))
    text = re.sub(rf"(?<![\w$%.]){re.escape(entry.name)}(?=_param_|[^\w$])", "\0", text)
    bodies = (it.body for it in module.functions.values() if it.body)
    return Assembly(
        digest=blake2b(" ".join(text.split()).encode(errors="backslashreplace")).hexdigest(),
        options=" ".join([*module.ptxas_options, *["-g"] * ("debug" in module.target)]),
        breaks=sorted(
            {it.line for own in bodies for it in own.instructions() if not _is_straight(it)}
        ),
    )
