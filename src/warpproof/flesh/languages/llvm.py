"""LLVM's IR: a function for the CPU, or for NVPTX a kernel whose barriers are not aligned."""

from collections.abc import Iterator, Sequence

from warpproof.flesh.arithmetic import signed
from warpproof.flesh.forms import single_assignment
from warpproof.flesh.lowering import Code, Instruction, Node
from warpproof.flesh.program import Comparison, Operand

SUFFIX = ".ll"
_ARITHMETIC = {"rem": "urem", "shr": "lshr"}
_REGISTERS = {"group": "ctaid", "lane": "tid"}
_NVPTX = """\
target triple = "nvptx64-nvidia-cuda"
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier.sync(i32)
"""


def emit(codes: Sequence[Code]) -> str:
    head = _NVPTX if _is_kernel(codes[0]) else ""
    return head + "".join(f"{line}\n" for it in codes for line in _function(it))


def _is_kernel(code: Code) -> bool:
    return code.program.drain is not None


def _spell(operand: Operand) -> str:
    return f"%{operand}" if isinstance(operand, str) else str(signed(operand))


def _function(code: Code) -> Iterator[str]:
    name, table, arrays = code.name, code.program.table, "ptr noalias %in, ptr noalias %out"
    if len(table) > 1:
        words = ", ".join(f"i32 {it}" for it in table)
        yield f"@{name}_table = private constant [{len(table)} x i32] [{words}]"
    if _is_kernel(code):
        yield f"@{name}_shared = internal addrspace(3) global [{code.shared_length} x i32] undef"
        yield f"define ptx_kernel void @{name}({arrays}) convergent {{"
    else:
        yield f"define void @{name}({arrays}, i32 %call) {{"
    nodes = single_assignment(code)
    for number, node in nodes.items():
        yield f"b{number}:"
        if not number and not code.program.has_phis:
            yield from (f"  %{it} = alloca i32" for it in code.variables)
        for result, arriving in node.phis.items():
            edges = [  # one for each edge, even if two come from one block
                f"[{_spell(value)}, %b{source}]"
                for source, value in arriving.items()
                for _ in range(nodes[source].successors.count(number))
            ]
            yield f"  %{result} = phi i32 {', '.join(edges)}"
        for at, instr in enumerate(node.instructions):
            yield from (f"  {line}" for line in _instruction(code, instr, f"%p{number}.{at}"))
        yield from (f"  {line}" for line in _leave(node, f"%c{number}"))
    yield "}"


def _instruction(code: Code, instr: Instruction, pointer: str) -> Iterator[str]:
    operands, result = [_spell(own) for own in instr.operands], f"%{instr.result} ="
    kind, shared = "ptr", f"@{code.name}_shared"
    arrays = {"input": "%in", "output": "%out", "known": f"@{code.name}_table"}
    arrays |= {"share": shared, "hear": shared}
    if array := arrays.get(instr.operation):
        kind += " addrspace(3)" * (array == shared)
        yield f"{pointer} = getelementptr inbounds i32, {kind} {array}, i32 {operands[0]}"
        operands[0] = pointer
    if array or instr.operation in ("load", "store"):
        place = f"{kind} {operands[0]}"
        yield f"{result} load i32, {place}" if instr.result else f"store i32 {operands[1]}, {place}"
    elif instr.operation == "workgroup_barrier":
        yield "call void @llvm.nvvm.barrier.sync(i32 0)"
    elif instr.operation not in _REGISTERS:
        opcode = _ARITHMETIC.get(instr.operation, instr.operation)
        yield f"{result} {opcode} i32 {', '.join(operands)}"
    elif _is_kernel(code):
        yield f"{result} call i32 @llvm.nvvm.read.ptx.sreg.{_REGISTERS[instr.operation]}.x()"
    else:
        yield f"{result} add i32 %call, 0"


def _leave(node: Node, condition: str) -> Iterator[str]:
    labels = [f"label %b{it}" for it in node.successors]
    if isinstance(test := node.choice, Comparison):
        yield f"{condition} = icmp {test.relation} i32 {_spell(test.left)}, {_spell(test.right)}"
        yield f"br i1 {condition}, {', '.join(labels)}"
    elif test is not None:
        cases = " ".join(f"i32 {at}, {label}" for at, label in enumerate(labels[:-1]))
        yield f"switch i32 {_spell(test)}, {labels[-1]} [{cases}]"
    else:
        yield f"br {labels[0]}" if labels else "ret void"
