"""C with `goto`. All arithmetic is unsigned, so none of it is undefined."""

from collections.abc import Iterator, Sequence

from warpproof.flesh.lowering import Code, Node
from warpproof.flesh.program import Comparison, Operand

SUFFIX = ".c"
_SPELLINGS = {
    "copy": "{}",
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "rem": "{} % {}",
    "shr": "{} >> {}",
    "group": "call",
    "input": "in[{}]",
    "known": "table[{}]",
    "output": "out[{}] = {}",
    "eq": "{} == {}",
    "ne": "{} != {}",
    "ult": "{} < {}",
    "ule": "{} <= {}",
    "slt": "(int){} < (int){}",
    "sle": "(int){} <= (int){}",
}


def emit(codes: Sequence[Code]) -> str:
    return "".join(f"{line}\n" for it in codes for line in _function(it))


def _spell(operation: str, *operands: Operand) -> str:
    spelled = (it if isinstance(it, str) else f"{it}u" for it in operands)
    return _SPELLINGS[operation].format(*spelled)


def _function(code: Code) -> Iterator[str]:
    yield f"void {code.name}(const unsigned *restrict in, unsigned *restrict out, unsigned call) {{"
    if len(code.program.table) > 1:
        yield f"  static const unsigned table[] = {{{', '.join(map(str, code.program.table))}}};"
    yield f"  {'' if code.program.has_phis else 'static '}unsigned {', '.join(code.variables)};"
    for number, node in code.nodes.items():
        if number:
            yield f"b{number}:"
        for instr in node.instructions:
            target = f"{instr.result} = " if instr.result else ""
            yield f"  {target}{_spell(instr.operation, *instr.operands)};"
        yield f"  {_leave(node)}"
    yield "}"


def _leave(node: Node) -> str:
    jumps = [f"goto b{it};" for it in node.successors]
    if isinstance(test := node.choice, Comparison):
        return f"if ({_spell(test.relation, test.left, test.right)}) {jumps[0]} else {jumps[1]}"
    if test is not None:
        cases = "".join(f"case {at}: {jump} " for at, jump in enumerate(jumps[:-1]))
        return f"switch ({test}) {{ {cases}default: {jumps[-1]} }}"
    return jumps[0] if jumps else "return;"
