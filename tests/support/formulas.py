"""Compiles formulas in Python's syntax to PTX, one instruction for each operator.

`x`, `y` and `z` are this thread's elements of three f32 arrays, `a`, `b` and `c` those of three
u32 arrays, and `t` is its number. `x[i]` is another element. Assignments may come first, and a
tuple gives several outputs. Any other name that is called is an opcode: `shr_s32(a, 1)`.
"""

import ast
import itertools
import struct

from tests import support

_INPUTS = dict.fromkeys("xyz", "f32") | dict.fromkeys("abc", "u32")
_LARGEST = (2 - 2**-23) * 2.0**127
_NAMED = {"inf": float("inf"), "nan": float("nan"), "FLT_MAX": _LARGEST}
_OPCODES = {
    "f32": {"Add": "add.rn", "Sub": "sub.rn", "Mult": "mul.rn", "Div": "div.rn", "USub": "neg"}
    | {"sqrt": "sqrt.rn", "rcp": "rcp.rn", "fma": "fma.rn", "exp2": "ex2.approx"}
    | {name: name + ".approx" for name in ("rsqrt", "lg2", "tanh", "sin", "cos")}
    | {name: name for name in ("min", "max", "abs", "copysign")},
    "u32": {"Add": "add", "Sub": "sub", "Mult": "mul.lo", "FloorDiv": "div", "Mod": "rem"}
    | {"RShift": "shr", "min": "min", "max": "max"},
}
_BITWISE = {"BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Invert": "not", "LShift": "shl"}
_RELATIONS = {"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne"}


class _Compiler:
    def __init__(self):
        self.lines, self.names, self.numbers = [], {"t": ("%t", "u32")}, itertools.count()

    def emit(self, opcode, type, *operands):
        result = f"%v{next(self.numbers)}"
        storage = type if type == "pred" else "b" + type[-2:]
        self.lines.append(f".reg .{storage} {result}; {opcode} {', '.join([result, *operands])};")
        return result, type

    def constant(self, number):
        if isinstance(number, int):
            return self.emit("mov.b32", "u32", str(number % 2**32))
        return self.emit("mov.f32", "f32", "0f" + struct.pack(">f", number).hex())

    def load(self, name, index):
        address = self.emit("mad.wide.u32", "u64", index, "4", "%" + name)[0]
        return self.emit(f"ld.global.{_INPUTS[name]}", _INPUTS[name], f"[{address}]")

    def apply(self, name, *nodes):
        operands, types = zip(*map(self.value, nodes))
        type = types[0]
        if name in ("as_float", "as_bits"):
            return self.emit("mov.b32", "f32" if name == "as_float" else "u32", *operands)
        if name in _BITWISE:
            storage = "pred" if type == "pred" else "b32"
            return self.emit(f"{_BITWISE[name]}.{storage}", type, *operands)
        if name in _RELATIONS:
            return self.emit(f"setp.{_RELATIONS[name]}.{type}", "pred", *operands)
        if name in _OPCODES.get(type, ()):
            assert len(set(types)) == 1, (name, types)
            return self.emit(f"{_OPCODES[type][name]}.{type}", type, *operands)
        words = name.split("_")
        type = next(word for word in words if word[-2:] in ("16", "32", "64") or word == "s8")
        type = "u32" if words[0] in ("popc", "clz") else type.replace("x2", "")
        type = type if "f" in type else "u" + type[1:].replace("8", "32")
        return self.emit(".".join(words), "pred" if "p" in words[0][3:] else type, *operands)

    def value(self, node):
        match node:
            case ast.Constant(number):
                return self.constant(number)
            case ast.UnaryOp(ast.USub(), ast.Constant(number)):
                return self.constant(-number)
            case ast.Name(name) if name in _NAMED:
                return self.constant(_NAMED[name])
            case ast.Name(name):
                return self.names.get(name) or self.load(name, "%t")
            case ast.Subscript(ast.Name(name), index):
                return self.load(name, self.value(index)[0])
            case ast.UnaryOp(operator, operand):
                return self.apply(type(operator).__name__, operand)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self.apply(type(operator).__name__, left, right)
            case ast.Call(ast.Name(name), arguments):
                return self.apply(name, *arguments)
            case ast.IfExp(test, yes, no):
                (condition, _), (yes, kind), (no, _) = map(self.value, (test, yes, no))
                return self.emit(f"selp.{kind}", kind, yes, no, condition)
        raise ValueError(ast.unparse(node))


def compiled(formula):
    """The kernel's body, the type of its outputs, and how many each thread stores in `out`."""
    compiler, (*assignments, last) = _Compiler(), ast.parse(formula).body
    for assignment in assignments:
        compiler.names[assignment.targets[0].id] = compiler.value(assignment.value)
    outputs = [compiler.value(node) for node in getattr(last.value, "elts", [last.value])]
    base = compiler.emit("mad.wide.u32", "u64", "%t", str(4 * len(outputs)), "%out")[0]
    stores = [f"st.global.b32 [{base}+{4 * n}], {it[0]};" for n, it in enumerate(outputs)]
    return "\n".join(compiler.lines + stores), outputs[0][1], len(outputs)


def compare(reference, candidate, block=1, length=512, **options):
    (first, type, count), (second, _, _) = compiled(reference), compiled(candidate)
    arrays = {name: f"{kind}[{length}]:in" for name, kind in _INPUTS.items()}
    arrays["out"] = f"{type}[{block * count}]:out"
    return support.compare(first, second, arrays, block=block, **options)
