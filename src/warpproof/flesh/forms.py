"""The two single-assignment forms of lowered code: with phis, and with loads and stores."""

from collections.abc import Callable, Iterator
from itertools import count

from msgspec.structs import replace

from warpproof.flesh import graphs
from warpproof.flesh.lowering import Code, Instruction, Node, uses
from warpproof.flesh.program import Comparison, Operand
from warpproof.ir.dominance import predecessors

_Renaming = Callable[[Operand], Operand]


def single_assignment(code: Code) -> dict[int, Node]:
    """No `copy` is left. Without phis, `load VARIABLE` and `store VARIABLE VALUE` appear."""
    names = (f"v{it}" for it in count())
    if code.program.has_phis:
        return _with_phis(code, names)
    return {number: _numbered(it, names, None) for number, it in code.nodes.items()}


def _renamed(choice: Comparison | Operand | None, rename: _Renaming) -> Comparison | Operand | None:
    if isinstance(choice, Comparison):
        return Comparison(choice.relation, rename(choice.left), rename(choice.right))
    return None if choice is None else rename(choice)


def _numbered(node: Node, names: Iterator[str], values: dict[Operand, Operand] | None) -> Node:
    """With a fresh name for each result. Variables live in `values`, or else in memory."""
    instructions = []

    def read(operand: Operand) -> Operand:
        if values is not None:
            return values.get(operand, operand)
        if isinstance(operand, str):
            instructions.append(Instruction(name := next(names), "load", (operand,)))
            return name
        return operand

    for instr in node.instructions:
        operands = tuple(map(read, instr.operands))
        if instr.operation != "copy":
            result = instr.result and next(names)
            instructions.append(Instruction(result, instr.operation, operands))
            operands = (result or 0,)
        if instr.result and values is not None:
            values[instr.result] = operands[0]
        elif instr.result:
            instructions.append(Instruction(None, "store", (instr.result, *operands)))
    return replace(node, choice=_renamed(node.choice, read), instructions=instructions, phis={})


def _live(nodes: dict[int, Node]) -> dict[int, set[Operand]]:
    """The variables whose values on entry to each node may be read."""
    read: dict[int, set[Operand]] = {}
    for number, node in nodes.items():
        read[number] = {*uses(node.choice)}
        for instr in reversed(node.instructions):
            read[number] = read[number] - {instr.result} | {*instr.operands}
        read[number] = {it for it in read[number] if isinstance(it, str)}
    written = {number: {it.result for it in node.instructions} for number, node in nodes.items()}
    has_grown = True
    while has_grown:
        has_grown = False
        for number, node in reversed(nodes.items()):
            later = {it for target in node.successors for it in read[target]} - written[number]
            has_grown |= not later <= read[number]
            read[number] |= later
    return read


def _with_phis(code: Code, names: Iterator[str]) -> dict[int, Node]:
    """Starts with a phi for every live variable, then drops those that have only one value."""
    live, before = _live(code.nodes), predecessors(graphs.of(code.nodes))
    # Each variable's value at the start of a node, which `_numbered` carries to its end.
    leaving: dict[int, dict[Operand, Operand]]
    leaving = {number: {it: f"{it}_{number}" for it in live[number]} for number in code.nodes}
    nodes = {number: _numbered(it, names, leaving[number]) for number, it in code.nodes.items()}
    phis = {
        (number, f"{name}_{number}"): {source: leaving[source][name] for source in before[number]}
        for number in nodes
        for name in sorted(live[number])
    }
    same: dict[Operand, Operand] = {}

    def resolved(operand: Operand) -> Operand:
        while operand in same:
            operand = same[operand]
        return operand

    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        for (number, name), arriving in list(phis.items()):
            if len(values := {resolved(it) for it in arriving.values()} - {name}) < 2:
                same[name] = values.pop() if values else 0  # 0 if nothing leads here
                has_shrunk = True
                del phis[number, name]
    for (number, name), arriving in phis.items():
        nodes[number].phis[name] = {source: resolved(it) for source, it in arriving.items()}
    for node in nodes.values():
        node.choice = _renamed(node.choice, resolved)
        node.instructions = [
            replace(it, operands=tuple(map(resolved, it.operands))) for it in node.instructions
        ]
    return nodes
