"""PTX as it stands, with no compiler in between, so that our own checker can judge a test."""

from collections.abc import Iterator, Sequence

from warpproof.flesh.lowering import Code, Instruction, Node
from warpproof.flesh.program import Comparison, Operand

SUFFIX = ".ptx"
_OPCODES = {
    "copy": "mov.u32",
    "add": "add.u32",
    "sub": "sub.u32",
    "mul": "mul.lo.u32",
    "and": "and.b32",
    "or": "or.b32",
    "xor": "xor.b32",
    "rem": "rem.u32",
    "shr": "shr.u32",
    "eq": "setp.eq.u32",
    "ne": "setp.ne.u32",
    "ult": "setp.lt.u32",
    "ule": "setp.le.u32",
    "slt": "setp.lt.s32",
    "sle": "setp.le.s32",
}


def emit(codes: Sequence[Code]) -> str:
    lines = (line for it in codes for line in _kernel(it))
    return "\n".join([".version 7.0", ".target sm_80", ".address_size 64", *lines, ""])


def _spell(*operands: Operand) -> str:
    return ", ".join(f"%{it}" if isinstance(it, str) else f"{it:#x}" for it in operands)


def _kernel(code: Code) -> Iterator[str]:
    yield f".visible .entry {code.name}(.param .u64 in, .param .u64 out) {{"
    yield f"  .shared .align 4 .b32 slots[{code.shared_length}];"
    yield f"  .reg .b32 %mask, {_spell(*code.variables)};"
    yield "  .reg .b64 %in, %out, %slots, %address;\n  .reg .pred %holds;"
    for array in ("in", "out"):
        yield f"  ld.param.u64 %{array}, [{array}];\n  cvta.to.global.u64 %{array}, %{array};"
    yield "  mov.u64 %slots, slots;"
    for number, node in code.nodes.items():
        yield f"b{number}:"
        yield from (f"  {line};" for it in node.instructions for line in _instruction(code, it))
        yield from (f"  {line};" for line in _leave(node))
    yield "}"


def _instruction(code: Code, instr: Instruction) -> Iterator[str]:
    result, lanes = f"%{instr.result}", code.program.lanes
    if instr.operation in _OPCODES:
        yield f"{_OPCODES[instr.operation]} {result}, {_spell(*instr.operands)}"
    elif instr.operation == "group":
        yield f"mov.u32 {result}, %ctaid.x"
    elif instr.operation in ("subgroup", "lane"):
        yield f"mov.u32 {result}, %tid.x"
        yield f"{'rem' if instr.operation == 'lane' else 'div'}.u32 {result}, {result}, {lanes}"
    elif instr.operation == "workgroup_barrier":
        yield "barrier.sync.aligned 0" if code.program.drain is None else "barrier.sync 0"
    elif instr.operation == "subgroup_barrier":  # a subgroup is a part of one warp
        yield from ("and.b32 %mask, %first_lane, 31", f"shl.b32 %mask, {2**lanes - 1:#x}, %mask")
        yield "bar.warp.sync %mask"
    else:
        array = {"input": "in", "output": "out"}.get(instr.operation, "slots")
        space = "shared" if array == "slots" else "global"
        yield f"mad.wide.u32 %address, {_spell(instr.operands[0])}, 4, %{array}"
        if instr.result:
            yield f"ld.{space}.u32 {result}, [%address]"
        else:
            yield f"st.{space}.u32 [%address], {_spell(instr.operands[1])}"


def _leave(node: Node) -> Iterator[str]:
    choice = node.choice
    for at, target in enumerate(node.successors[:-1]):
        comparison = choice if isinstance(choice, Comparison) else Comparison("eq", choice or 0, at)
        yield f"{_OPCODES[comparison.relation]} %holds, {_spell(comparison.left, comparison.right)}"
        yield f"@%holds bra b{target}"
    yield f"bra b{node.successors[-1]}" if node.successors else "ret"
