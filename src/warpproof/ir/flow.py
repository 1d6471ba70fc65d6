"""Control flow: basic blocks, their order, live registers and post-dominators."""

from collections import Counter
from collections.abc import Iterable, Sequence

from warpproof.ir.dominance import immediate_dominators
from warpproof.ir.instructions import (
    Arbitrary,
    Branch,
    Compute,
    Exchange,
    Exit,
    Instr,
    Instruction,
    Jump,
    Move,
    Terminator,
    Trap,
    Unmodelled,
)
from warpproof.ir.program import Block

Code = Sequence[Instruction | int]
"""Instructions and the labels between them."""


def basic_blocks(code: Code) -> list[Block]:
    """`code` must end with an instruction that has no successor."""
    blocks: list[Block] = []
    starts: dict[int, int] = {}
    body: list[Instr] = []
    for item in code:
        if isinstance(item, int):
            if body:
                blocks.append(Block(body, Jump((), (), body[-1].location, (item,))))
                body = []
            starts[item] = len(blocks)
        elif isinstance(item, Terminator):
            blocks.append(Block(body, item))
            body = []
        else:
            assert isinstance(item, Instr)
            body.append(item)
    for number, block in enumerate(blocks):
        if isinstance(block.last, Jump | Branch):
            block.successors = tuple(starts[label] for label in block.last.labels)
        elif not isinstance(block.last, Exit | Trap | Unmodelled):
            block.successors = (number + 1,)
    return tidied(blocks)


def tidied(blocks: list[Block]) -> list[Block]:
    return _ordered(_straightened(blocks))


def _straightened(blocks: list[Block]) -> list[Block]:
    """Skips empty blocks, and joins a block to the only one that leads to it."""

    def skip(number: int) -> int:
        seen = set()
        while (
            not blocks[number].body and isinstance(blocks[number].last, Jump) and number not in seen
        ):
            seen.add(number)
            number = blocks[number].successors[0]
        return number

    for block in blocks:
        block.successors = tuple(map(skip, block.successors))
    reached = _reachable(blocks)
    entries = Counter(target for number in reached for target in blocks[number].successors)
    for number in sorted(reached):
        block = blocks[number]
        while isinstance(block.last, Jump):
            target = block.successors[0]
            if entries[target] != 1 or target in (0, number):
                break
            following, entries[target] = blocks[target], 0
            block.body += following.body
            block.last, block.successors = following.last, following.successors
    return blocks


def _reachable(blocks: list[Block]) -> set[int]:
    reached, pending = {0}, [0]
    while pending:
        fresh = set(blocks[pending.pop()].successors) - reached
        reached |= fresh
        pending += fresh
    return reached


def _components(blocks: list[Block], members: set[int], starts: Iterable[int]) -> list[list[int]]:
    """Tarjan's strongly connected components, last first. Each ends with its first block."""
    found: list[list[int]] = []
    index: dict[int, int] = {}
    low: dict[int, int] = {}
    stack: list[int] = []
    path = [(-1, iter(sorted(starts, reverse=True)))]
    while path:
        number, targets = path[-1]
        target = next((it for it in targets if it in members), None)
        if target is None:
            path.pop()
            if path and low[number] == index[number]:
                found.append([stack.pop() for _ in range(len(stack) - index[number])])
                low.update(dict.fromkeys(found[-1], len(blocks)))
            elif path:
                low[path[-1][0]] = min(low[path[-1][0]], low[number])
        elif target not in index:
            index[target] = low[target] = len(stack)
            stack.append(target)
            path.append((target, iter(sorted(blocks[target].successors, reverse=True))))
        elif number >= 0:
            low[number] = min(low[number], low[target])
    return found


def _ordered(blocks: list[Block]) -> list[Block]:
    """A topological order in which each loop is contiguous, so that its exits come after it."""
    order: list[int] = []
    pending = _components(blocks, _reachable(blocks), [0])
    while pending:
        *rest, head = pending.pop()
        order.append(head)
        if rest:
            pending += _components(blocks, set(rest), blocks[head].successors)
    position = {number: new for new, number in enumerate(order)}
    for number in order:
        blocks[number].successors = tuple(position[it] for it in blocks[number].successors)
    return [blocks[number] for number in order]


def predecessors(blocks: list[Block]) -> list[list[int]]:
    result: list[list[int]] = [[] for _ in blocks]
    for number, block in enumerate(blocks):
        for target in block.successors:
            result[target].append(number)
    return result


def _bit_set(registers: set[int]) -> int:
    """Adding up powers of two would take quadratic time."""
    bits = bytearray(max(registers, default=0) // 8 + 1)
    for register in registers:
        bits[register >> 3] |= 1 << (register & 7)
    return int.from_bytes(bits, "little")


def live_registers(blocks: list[Block]) -> list[int]:
    """For each block, as a bit set, the written registers that may be read before it sets them."""
    written = {it for block in blocks for step in (*block.body, block.last) for it in step.results}
    used, defined = [], []
    for block in blocks:
        reads: set[int] = set()
        writes: set[int] = set()
        for instruction in (block.last, *reversed(block.body)):
            reads.difference_update(instruction.results)
            reads.update(instruction.operands)
            writes.update(instruction.results)
        used.append(_bit_set(reads & written))
        defined.append(_bit_set(writes))
    live, changed = list(used), True
    while changed:
        changed = False
        for number in reversed(range(len(blocks))):
            after = 0
            for target in blocks[number].successors:
                after |= live[target]
            now = used[number] | after & ~defined[number]
            changed |= now != live[number]
            live[number] = now
    return live


def needed_only(blocks: list[Block], kept: Iterable[Instruction] = ()) -> list[Block]:
    """Drops each computation on which no effect depends, even if it feeds itself in a loop."""
    roots, needed = set(map(id, kept)), [set[int]() for _ in blocks]
    bodies, before, pending = (
        [it.body for it in blocks],
        predecessors(blocks),
        set(range(len(blocks))),
    )
    while pending:
        pending.remove(number := max(pending))
        block, body = blocks[number], []
        live = set(block.last.operands).union(*(needed[it] for it in block.successors))
        for instr in reversed(block.body):
            if (
                not isinstance(instr, Compute | Move | Arbitrary | Exchange)
                or id(instr) in roots
                or not live.isdisjoint(instr.results)
            ):
                live.difference_update(instr.results)
                live.update(instr.operands)
                body.append(instr)
        bodies[number] = body[::-1]
        if live != needed[number]:
            needed[number] = live
            pending.update(before[number])
    return [Block(body, it.last, it.successors) for body, it in zip(bodies, blocks)]


def without_idle_branches(blocks: list[Block]) -> list[Block]:
    """Drops each branch whose arms meet again with nothing done, as when a wait backs off."""
    meets, idle = post_dominators(blocks), {}
    for number, block in enumerate(blocks):
        if (
            isinstance(block.last, Branch)
            and (arms := _arms(blocks, number, meets[number])) is not None
        ):
            idle[number] = arms
    while True:
        supposed = [
            Block(it.body, Jump((), (), it.last.location), it.successors) if number in idle else it
            for number, it in enumerate(blocks)
        ]
        needed = needed_only(supposed)
        if not (busy := [n for n, arms in idle.items() if any(needed[it].body for it in arms)]):
            break
        for number in busy:
            del idle[number]
    for number in idle:
        needed[number].successors = (meets[number],)
    return _ordered([Block(it.body, it.last, it.successors) for it in needed]) if idle else blocks


def _arms(blocks: list[Block], start: int, end: int) -> set[int] | None:
    """The blocks between a branch and where its arms meet, if they only compute, and only once."""
    arms, pending = set(), [start]
    for number in pending:
        for target in set(blocks[number].successors) - {end}:
            if target <= number or not isinstance(blocks[target].last, Branch | Jump):
                return None
            pending += [target] * (target not in arms)
            arms.add(target)
    return arms


def used_registers(blocks: list[Block]) -> set[int]:
    """Those on which something other than a register may depend."""
    instructions = [it for block in blocks for it in (*block.body, block.last)]
    used = {r for it in instructions if not isinstance(it, Compute | Move) for r in it.operands}
    makers: dict[int, list[Instr]] = {}
    for instr in instructions:
        for register in instr.results:
            makers.setdefault(register, []).append(instr)
    pending = list(used)
    while pending:
        fresh = {r for it in makers.get(pending.pop(), ()) for r in it.operands} - used
        used |= fresh
        pending += fresh
    return used


def post_dominators(blocks: list[Block]) -> list[int]:
    """For each block, where its paths meet again; `len(blocks)` if only when they exit.

    Paths that end in a trap do not count, since nothing runs after one.
    """
    end = len(blocks)
    exits = [number for number, block in enumerate(blocks) if isinstance(block.last, Exit)]
    meets = immediate_dominators({end: exits, **dict(enumerate(predecessors(blocks)))})
    return [meets.get(number, end) for number in range(end)]
