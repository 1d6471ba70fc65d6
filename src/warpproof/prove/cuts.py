"""Stands fresh inputs in for inner dot products, such as the scores of attention.

A dot product of inputs is finite, and two with the same multiset of products are equal. So a proof
that treats each class as a variable holds for the real thing. Its failure refutes nothing.
"""

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_BITS, INDEX_MASK, NODE, REFS, is_input, is_node, source_of
from warpproof.graph.store import Source
from warpproof.ir.operations import OPERATIONS, Operation, only_changes_format, operation
from warpproof.ir.types import F64, Lanes, Type
from warpproof.runtime.budget import Budget

_FEWEST_PRODUCTS, _MOST_PRODUCTS = 8, 1 << 29
_ROOTS_AT_ONCE, _MOST_AT_ONCE = 1 << 13, 1 << 25
_MOST_STEPS = 1 << 12
_KEY_BITS = 31


def _by_operation(graph: Graph, refs: Lanes) -> list[tuple[Operation, Lanes]]:
    codes = graph.codes_of(refs)
    present = np.flatnonzero(np.bincount(codes)).tolist()
    return [(OPERATIONS[code], codes == code) for code in present]


def _is_sum(op: Operation) -> bool:
    return op.type.is_float and op.name in ("add", "fma", "dot")


def _candidates(graph: Graph) -> Lanes:
    """The sums that something other than a sum uses."""
    is_sum = np.array([_is_sum(it) for it in OPERATIONS])
    codes, found = graph.codes[: graph.size], np.zeros(graph.size, bool)
    used = [graph.vectors[: graph.vectors_size]]
    for position, column in enumerate(graph.columns):
        uses = np.array(
            [not _is_sum(it) or (it.name == "fma" and position < 2) for it in OPERATIONS]
        )
        used.append(column[: graph.size][uses[codes]])
    for refs in used:
        found[refs[refs >> INDEX_BITS == NODE >> INDEX_BITS] & INDEX_MASK] = True
    return NODE + np.flatnonzero(found & is_sum[codes])


def _numbered_inputs(graph: Graph, refs: Lanes, type: Type) -> Lanes:
    """A positive number for each input that is read as its own type, 0 for zero, and else -1."""
    numbers = np.where(refs == 0, 0, -1)
    starts = np.cumsum([1] + [min(source.length, 1 << _KEY_BITS) for source in graph.sources])
    fits = np.array([it.type is type.storage for it in graph.sources]) & (
        starts[1:] < 1 << _KEY_BITS
    )
    inputs = is_input(refs)
    sources = source_of(refs[inputs])
    numbers[inputs] = np.where(fits[sources], starts[sources] + (refs[inputs] & INDEX_MASK), -1)
    for op, where in _by_operation(graph, refs) if is_node(refs).any() else ():
        if only_changes_format(op) and op.type.storage is type.storage:
            converted = graph.operands_of(op, refs[where])[0]
            numbers[where] = _numbered_inputs(graph, converted, op.operands[0])
    return numbers


class _Products:
    """Finds the products of sums, as keys that are equal only if their two inputs are."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.total = graph, 0
        self._vectors: dict[Type, Lanes] = {}

    def _factors(self, op: Operation, refs: Lanes, side: int, length: int) -> Lanes:
        """The numbers of each node's first `length` left or right factors."""
        graph, type = self.graph, op.operands[side * (len(op.operands) // 2)]
        operands = graph.columns[side][refs & INDEX_MASK, None]
        if len(op.operands) <= 3:
            return _numbered_inputs(graph, operands.ravel(), type)[:, None]
        if type not in self._vectors:  # many dot products share each
            self._vectors[type] = _numbered_inputs(graph, graph.vectors[: graph.vectors_size], type)
        numbers: Lanes = self._vectors[type][operands + np.arange(length)]
        return numbers

    def _keys(self, op: Operation, refs: Lanes, length: int) -> Lanes:
        """A row for each node. A product with zero gets 0, and any other that is not pure less."""
        left, right = (self._factors(op, refs, side, length) for side in (0, 1))
        low = np.minimum(left, right)
        keys: Lanes = (low << _KEY_BITS | np.maximum(left, right)) * (low != 0)
        self.total += keys.size
        return keys

    def of(self, roots: Lanes) -> tuple[Lanes, Lanes]:
        """For each product of a root that is a sum of such: the root's number, and the key."""
        graph, is_pure = self.graph, np.ones(len(roots), bool)
        owners, keys = [np.zeros(0, REFS)], [np.zeros(0, REFS)]
        owner, refs, limit = np.arange(len(roots)), roots, self.total + _MOST_AT_ONCE
        for _ in range(_MOST_STEPS):
            if not len(refs) or self.total > limit:
                break
            addends = [(owner[:0], refs[:0])]
            for op, where in _by_operation(graph, refs):
                mine, nodes = owner[where], refs[where]
                is_product = op.name == "mul" and op.type.is_float
                length = len(op.operands) // 2 * (op.name != "add")
                if length > 1 and _is_sum(op):  # most that are not pure show it at once
                    is_pure[mine[self._keys(op, nodes, 1)[:, 0] < 0]] = False
                    mine, nodes = mine[is_pure[mine]], nodes[is_pure[mine]]
                is_too_long = len(mine) * length > _MOST_AT_ONCE
                if is_too_long or not (_is_sum(op) or only_changes_format(op) or is_product):
                    is_pure[mine] = False
                    continue
                if length:
                    found = self._keys(op, nodes, length)
                    is_pure[mine[(found < 0).any(axis=1)]] = False
                    owners.append(np.broadcast_to(mine[:, None], found.shape)[found > 0])
                    keys.append(found[found > 0])
                self.total += len(mine)
                for column, type in enumerate(op.operands[2 * length :], 2 * bool(length)):
                    addend = graph.columns[column][nodes & INDEX_MASK]
                    fits = np.array([other.type.storage is type.storage for other in OPERATIONS])
                    is_pure[mine[(addend != 0) & ~fits[graph.codes_of(addend)]]] = False
                    addends.append((mine[addend != 0], addend[addend != 0]))
            owner, refs = map(np.concatenate, zip(*addends))
            owner, refs = owner[is_pure[owner]], refs[is_pure[owner]]
        is_pure[owner] = False  # those left unfinished
        owner, key = np.concatenate(owners), np.concatenate(keys)
        return owner[is_pure[owner]], key[is_pure[owner]]


def _classes(graph: Graph, roots: Lanes, budget: Budget) -> Lanes:
    """A number for each root, shared by those with the same products; -1 for what is not cut."""
    products, classes, numbers = _Products(graph), np.full(len(roots), -1), dict[bytes, int]()
    for start in range(0, len(roots), _ROOTS_AT_ONCE):
        budget.check()
        if products.total > _MOST_PRODUCTS:
            break
        own = classes[start : start + _ROOTS_AT_ONCE]
        owners, keys = products.of(roots[start : start + _ROOTS_AT_ONCE])
        counts, order = np.bincount(owners, minlength=len(own)), np.argsort(owners, kind="stable")
        keys, lengths = keys[order], counts[owners[order]]
        for count in set(counts[counts >= _FEWEST_PRODUCTS].tolist()):
            rows = np.sort(keys[lengths == count].reshape(-1, count), axis=1)
            own[counts == count] = [
                numbers.setdefault(row, len(numbers))
                for row in rows.view(f"V{8 * count}").ravel().tolist()
            ]
    return classes


def are_likely(graph: Graph, fewest: int) -> bool:
    """A cheap guess, before any proof has shown the need: many exponentials may be a softmax."""
    codes = [it.code for it in OPERATIONS if it.name in ("exp", "ex2")]
    return sum(int(np.count_nonzero(graph.codes[: graph.size] == it)) for it in codes) >= fewest


class Cuts:
    """Edits the graph in place, from `apply` until `undo`."""

    def __init__(self, graph: Graph, budget: Budget) -> None:
        self.graph, self.size = graph, graph.size
        roots = _candidates(graph)
        classes = _classes(graph, roots, budget)
        self.indices = roots[classes >= 0] & INDEX_MASK
        self._codes, self._operands = graph.codes[self.indices], graph.columns[0][self.indices]
        first = graph.add_source(Source("a dot product", F64, len(roots), str, is_bounded=False))
        self._inputs = first + classes[classes >= 0]

    def apply(self) -> None:
        graph = self.graph
        graph.columns[0][self.indices] = self._inputs
        for code in np.flatnonzero(np.bincount(self._codes)).tolist():
            convert = operation("convert", OPERATIONS[code].type, F64)
            graph.codes[self.indices[self._codes == code]] = convert.code

    def undo(self) -> None:
        self.graph.codes[self.indices] = self._codes
        self.graph.columns[0][self.indices] = self._operands
