"""Lowers tensor-core instructions."""

import re

from msgspec.structs import replace

from warpproof.frontend.ptx import wgmma_fences
from warpproof.frontend.ptx.memory import SHARED, WRITABLE
from warpproof.frontend.ptx.statement import Statement, Unsupported, lowers
from warpproof.frontend.ptx.syntax import Items, Operand
from warpproof.ir import operations
from warpproof.ir.builder import Word
from warpproof.ir.program import Collective, Fragment, MatrixAccess, Product, Via
from warpproof.ir.types import F16, F64, PRED, TF32, U32, U64, Type

_SHAPE = re.compile(r"m(\d{1,3})n(\d{1,3})k(\d{1,3})")
_WARPGROUP = 128


def _shape(it: Statement) -> dict[str, tuple[int, int]]:
    """The rows and columns of each matrix."""
    for modifier in it.modifiers:
        if match := _SHAPE.fullmatch(modifier):
            it.has(modifier)
            m, n, k = map(int, match.groups())
            if m in (8, 16, 32, 64) and n in range(8, 257, 8) and k in (4, 8, 16, 32, 64, 128, 256):
                return {"a": (m, k), "b": (k, n), "c": (m, n), "d": (m, n)}
    raise Unsupported(f"this shape of `{it.opcode}`")


def _register_type(type: Type) -> Type:
    return U64 if type is F64 else U32


def _together(
    it: Statement, results: list[Operand], operands: list[Word], what: Collective, type: Type = U32
) -> None:
    it.flags("sync", "aligned")
    it.emit("collective", results, type, [it.constant(-1), *operands], what)


def _fragment(
    it: Statement, role: str, type: Type, shape: tuple[int, int], registers: int, layout: str
) -> Fragment:
    """Checks that the registers fit the matrix. Some `wmma` fragments hold it twice or more."""
    threads = {"wgmma": _WARPGROUP, "quad.row": 8, "quad.col": 8}.get(layout, 32)
    held, needed = registers * threads * _register_type(type).bits, shape[0] * shape[1] * type.bits
    if held != needed and not (layout == "wmma" and held > needed and held % needed == 0):
        it.malformed(f"matrix {role.upper()} does not fit its registers")
    return Fragment(role, type, *shape, registers, layout)


def _dot(it: Statement, a: Fragment, b: Fragment, c: Type, d: Type) -> operations.Operation:
    """Integer elements are widened first, and `.and.popc` is a product of single bits."""
    if d.is_float:
        if "satfinite" in it.modifiers:
            raise Unsupported("`.satfinite` on floats")
        rounding = it.flags("rn", "rz", "rm", "rp") - {"rn"}
        if it.opcode.startswith("wgmma"):
            rounding |= {"group"}
        elif it.opcode.startswith("wmma") and a.type is TF32:
            rounding |= {"halved"}  # ptxas makes two steps of four terms from it
        return operations.dot(d, a.type, b.type, c, a.columns, rounding)
    if a.type is PRED:
        it.flags("and", "popc")
    return operations.dot(U32, U32, U32, U32, a.columns)


@lowers("ldmatrix", "stmatrix")
def _move_matrices(it: Statement) -> None:
    """`.m8n8.b16`, one to four matrices, with `.trans`."""
    it.require("m8n8")
    it.require("b16")
    count, is_load = int(it.require("x1", "x2", "x4")[1]), it.opcode == "ldmatrix"
    registers, address = (it.next_vector(), it.next()) if is_load else ([], it.next())
    registers = registers or it.next_vector()
    if len(registers) != count:
        it.malformed(f"expected {count} registers")
    base, access = it.access(address, it.space(), 4, SHARED)
    access = replace(access, via=Via.WARP)
    what = Collective(it.opcode, MatrixAccess(access, it.has("trans"), count), is_aligned=True)
    values = [] if is_load else [it.read(register, U32) for register in registers]
    _together(it, registers if is_load else [], [base, *values], what)


@lowers("movmatrix")
def _transpose(it: Statement) -> None:
    """`.m8n8.trans.b16`."""
    it.flags("m8n8", "trans", "b16")
    _together(it, [it.next()], [it.take(U32)], Collective("movmatrix", is_aligned=True))


@lowers("wmma.load", "wmma.store")
def _move_fragment(it: Statement) -> None:
    """Every shape and type of 8 bits or more."""
    role, shapes, is_load = it.require(*"abcd"), _shape(it), it.opcode == "wmma.load"
    is_transposed, space, type = it.require("row", "col") == "col", it.space(), it.type()
    if type.bits < 8:
        raise Unsupported("`wmma` on elements of less than a byte")
    registers, address = (it.next_vector(), it.next()) if is_load else ([], it.next())
    registers = registers or it.next_vector()
    fragment = _fragment(it, role, type, shapes[role], len(registers), "wmma")
    base, access = it.access(address, space, type.bits // 8, WRITABLE)
    access = replace(access, via=Via.WARP)
    stride = it.take(U32) if it.operands else it.constant(shapes[role][not is_transposed])
    what = Collective(it.opcode, MatrixAccess(access, is_transposed, 1, fragment), is_aligned=True)
    values = [] if is_load else [it.read(register, _register_type(type)) for register in registers]
    _together(it, registers if is_load else [], [base, stride, *values], what, _register_type(type))


@lowers("mma", "wmma.mma")
def _multiply(it: Statement) -> None:
    """Every dense shape, on f64, tf32, f16, bf16, e4m3, e5m2 and integers."""
    if it.choice("sp", "sp::ordered_metadata"):
        raise Unsupported("sparse `mma`")
    shapes, orders = _shape(it), {role: it.require("row", "col") for role in "ab"}
    types = {"d": it.type(), "a": F16, "b": F16, "c": it.type()}
    if it.opcode == "mma" or any(
        word[0] in "bfsut" and word[-1].isdigit() for word in it.modifiers
    ):
        types |= {"a": types["c"], "b": it.type(), "c": it.type()}
    layouts = dict.fromkeys("abcd", "wmma" if it.opcode == "wmma.mma" else "mma")
    if it.opcode == "mma" and shapes["a"] == (8, 4) and types["a"] is F16:
        layouts = {role: "quad." + orders.get(role, "row") for role in "abcd"}
    elif it.opcode == "mma" and (
        orders != {"a": "row", "b": "col"} or shapes["d"] not in [(8, 8), (16, 8)]
    ):
        raise Unsupported("this shape of `mma`")
    registers = {role: it.next_vector() for role in "dabc"}
    a, b, c, d = (
        _fragment(it, role, types[role], shapes[role], len(registers[role]), layouts[role])
        for role in "abcd"
    )
    values = [it.read(r, _register_type(types[role])) for role in "abc" for r in registers[role]]
    dot = _dot(it, a, b, c.type, d.type)
    product = Product(a, b, c, d, dot, saturates=it.has("satfinite"), is_xor=it.has("xor"))
    what = Collective("mma", product, is_aligned=True)
    _together(it, registers["d"], values, what, _register_type(d.type))


@lowers("wgmma.mma_async")
def _warpgroup_multiply(it: Statement) -> None:
    """Every dense shape on 8 bits or more, with descriptors, swizzles and transposes."""
    if it.has("sp"):
        raise Unsupported("sparse `wgmma`")
    shapes, results = _shape(it), it.next_vector()
    result_type, left, right = it.type(), it.type(), it.type()
    if left.bits < 8 or shapes["a"] != (64, 256 // left.bits):
        raise Unsupported("this shape of `wgmma`")
    if it.operands and isinstance(it.operands[0], Items):
        first = [it.read(register, U32) for register in it.next_vector()]
        a = _fragment(it, "a", left, shapes["a"], len(first), "wgmma")
    else:
        first, a = [it.take(U64)], Fragment("a", left, *shapes["a"], 0)
    b = Fragment("b", right, *shapes["b"], 0)
    d = _fragment(it, "d", result_type, shapes["d"], len(results), "wgmma")
    descriptor, accumulates = it.take(U64), it.take(PRED)
    negated = (it.take_integer() < 0, it.take_integer() < 0) if left.is_float else (False, False)
    transposed = False, False
    if it.operands:
        transposed = not a.registers and it.take_integer() != 0, it.take_integer() != 0
    product = Product(
        a, b, d, d, _dot(it, a, b, d.type, d.type), transposed, negated, it.has("satfinite")
    )
    values = [descriptor, accumulates, *first, *(it.read(result, U32) for result in results)]
    _together(it, results, values, Collective("wgmma", product, True, _WARPGROUP))


@lowers("wgmma.fence", "wgmma.commit_group", "wgmma.wait_group")
def _warpgroup_order(it: Statement) -> None:
    """All forms."""
    it.flags("sync", "aligned")
    if it.opcode == "wgmma.commit_group":
        it.builder.emit("commit", [], [], "wgmma")
    elif it.opcode == "wgmma.wait_group":
        _together(it, [], [], Collective("wgmma.wait", it.take_integer(), is_aligned=True))
    else:
        it.builder.emit(wgmma_fences.FENCE, [], [])
