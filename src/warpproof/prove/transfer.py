"""Carries a proof from some values to others that are the same but for their inputs.

A proof holds for all values of its inputs, so it holds with other inputs of the same arrays put in
their place. The template is what lies under the proved values. Its edges are followed once, from
the top, beside those of many candidates: a matrix has a row for each node or input that is
under way, and a column for each candidate, and holds the index of the partner. A column passes if
operations and constants agree everywhere, and each shared node or input meets the same partner on
every path.

A vector with a pattern may count as one edge, to its first element. All of that input must then
shift by one amount.
"""

from itertools import pairwise

import numpy as np
from msgspec import Struct

from warpproof.graph.arrays import distinct
from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_BITS, INDEX_MASK, NODE, REFS, is_input, source_of
from warpproof.graph.traversal import Parts, walk
from warpproof.ir.types import Lanes
from warpproof.runtime.budget import Budget

_MOST_CELLS, _CELLS_IN_CACHE, _WIDEST = 1 << 23, 1 << 16, 1 << 11
_CELLS_PER_STEP, _STEPS_PER_READ = 150, 8
"""Rough costs, in steps of the prover, that decide when a transfer is worth its price."""
_VECTOR, _SIGNATURE = 3, 6
"""Added to a column's number, for the other ways to read."""


class _Read(Struct):
    """Operands that the store keeps in one way, of the nodes in these rows."""

    way: int
    """One of the three columns, the vectors that the first two point to, or their signatures."""
    parents: Lanes
    steps: Lanes
    """For a dot product, how far along its vector each one is."""


class _Stage(Struct):
    """Some edges that are checked together. Those that first meet their targets come first."""

    guesses: list[tuple[_Read, Lanes]]
    """Fill the rows of nodes that this stage both meets and reads. It then checks them too."""
    reads: list[_Read]
    keys: Lanes
    """For each edge, a constant or else the bits of its target that are not the index."""
    rows: Lanes
    """Of each edge's target. Row 0 holds zeros, and stands for every constant."""
    fresh: int
    node_rows: Lanes
    codes: Lanes
    born: Lanes
    freed: Lanes
    offsets: Lanes | None
    """If some inputs only shift, how far each edge's target is from its anchor."""


class _Edges:
    """As columns, the roots first, and each edge after the first that meets its parent."""

    def __init__(self, graph: Graph, roots: list[int], only_shifts: bool, by_vectors: bool) -> None:
        self.graph, self._by_vectors = graph, by_vectors
        self._dots: dict[int, list[tuple[int, int]]] = {}
        """For each side of a dot product: its count of edges, and its pattern or else 0."""
        order = [step for step in walk(self._parts, roots)[0] if step[2]]  # a box is a constant
        heights: dict[int, int] = {}
        for ref, _, operands in order:
            heights[ref] = 1 + max([heights.get(operand, 0) for operand in operands])
        order.sort(key=lambda step: -heights[step[0]])
        nodes = np.array([ref for ref, _, _ in order], REFS)
        arities = np.array([len(roots), *(len(operands) for _, _, operands in order)])
        self.targets = np.array([*roots, *(it for _, _, own in order for it in own)], REFS)
        owner, starts = np.repeat(np.arange(len(arities)), arities), np.cumsum(arities) - arities
        self.position = np.arange(len(owner)) - starts[owner]
        self._find_ways(nodes.tolist(), starts[1:].tolist(), self.position * (owner > 0))
        self._find_anchors(only_shifts)
        refs, self.first, self.target = np.unique(self.targets, True, True)
        self.kept = np.searchsorted(refs, self.anchors[: len(self.anchors) * only_shifts])
        ids = np.searchsorted(refs, nodes)
        self.is_variable = refs < NODE
        self.is_variable[ids] = True
        self.parent = np.append(self.target[:1], ids)[owner]
        self.height = np.array([0, *sorted(heights.values(), reverse=True)])[owner]
        self.codes = graph.codes[np.append(0, nodes & INDEX_MASK)][owner]

    def _parts(self, ref: int) -> Parts:
        graph, (op, operands) = self.graph, self.graph.parts(ref)
        if len(operands) <= 3:
            return op, operands
        if self._by_vectors and not self._dots:
            graph.patterns.catch_up()
        length, edges, self._dots[ref] = len(operands) // 2, list[int](), []
        for side, vector in enumerate((operands[:length], operands[length:-1])):
            offset = graph.columns[side].item(ref & INDEX_MASK)
            stand_in = graph.patterns.stand_in(offset, length) if self._by_vectors else None
            pattern = (
                0 if stand_in is None else graph.patterns.signatures.item(offset) & ~INDEX_MASK
            )
            edges += vector if stand_in is None else [stand_in]
            self._dots[ref].append((1 if pattern else length, pattern))
        return op, (*edges, operands[-1])

    def _find_ways(self, nodes: list[int], starts: list[int], columns: Lanes) -> None:
        self.way, self.step, self.patterns = columns, *np.zeros((2, len(columns)), REFS)
        for ref, at in zip(nodes, starts) if self._dots else ():
            for side, (count, pattern) in enumerate(self._dots.get(ref, ())):
                if pattern:
                    self.way[at], self.patterns[at] = _SIGNATURE + side, pattern
                else:
                    self.way[at : at + count] = _VECTOR + side
                    self.step[at : at + count] = np.arange(count)
                self.way[at := at + count] = 2

    def _find_anchors(self, only_shifts: bool) -> None:
        """All elements of an input that only shifts count as its first."""
        shifts, sources = is_input(self.targets), source_of(self.targets)
        if not only_shifts:
            has_vectors = np.zeros(len(self.graph.sources), bool)
            has_vectors[sources[shifts & (self.patterns != 0)]] = True
            shifts &= has_vectors.take(sources, mode="clip") if has_vectors.any() else False
        self.anchors, self.offsets = np.zeros(0, REFS), None
        if shifts.any():
            inputs = distinct(self.targets[shifts])
            self.anchors = inputs[np.diff(source_of(inputs), prepend=-1) != 0]
            own = self.anchors[self.anchors.searchsorted(self.targets[shifts], "right") - 1]
            self.offsets = np.zeros_like(self.targets)
            self.offsets[shifts] = self.targets[shifts] - own
            self.targets -= self.offsets


class Template:
    def __init__(
        self,
        graph: Graph,
        roots: list[int],
        candidates: int = 1,
        only_shifts: bool = False,
        by_vectors: bool = False,
    ) -> None:
        """With `only_shifts`, all elements of one input must move by one amount."""
        self.graph, edges = graph, _Edges(graph, roots, only_shifts, only_shifts or by_vectors)
        self.has_patterns = bool(edges.patterns.any())
        self.anchors = edges.anchors
        """In that case, the first element of each input that is under the roots."""
        self.size = len(edges.targets)
        per_stage = _CELLS_IN_CACHE // min(candidates, _WIDEST)
        later = 1 + np.arange(self.size - len(roots)) // per_stage
        stage = np.append(np.zeros(len(roots), REFS), later)
        self._plan(edges, stage, len(roots))
        self._cost_of_a_pass = _STEPS_PER_READ * sum(len(it.guesses) + 8 for it in self.stages)
        self.cost = self.size + self._cost_of_a_pass

    @property
    def first_width(self) -> int:
        """How many candidates cost about as much as the template did."""
        return 2 * self.cost * _CELLS_PER_STEP // self.size

    def _plan(self, edges: _Edges, stage: Lanes, roots: int) -> None:
        count, is_variable = int(stage[-1]) + 1, edges.is_variable[edges.target]
        rows, born, freed = self._allot_rows(edges, stage, roots)
        is_first = is_variable & (edges.first[edges.target] == np.arange(self.size))
        opens = (edges.position == 0) & (stage > 0)
        read_in = np.full(len(rows), -1)
        read_in[edges.parent[opens]] = stage[opens]
        is_guessed = is_first & (read_in[edges.target] == stage)
        is_fresh = is_first & ~is_guessed
        keys = np.where(is_variable, edges.targets & ~INDEX_MASK, edges.targets)
        keys = np.where(edges.patterns, edges.patterns, keys)

        def reads(chosen: Lanes, group: Lanes) -> tuple[Lanes, list[list[tuple[_Read, Lanes]]]]:
            """Sorts edges by stage, group and way. Gives each run, and its targets' rows."""
            order = chosen[np.lexsort((edges.way[chosen], group[chosen], stage[chosen]))]
            labels = np.array([stage[order], group[order], edges.way[order]])
            starts = np.flatnonzero(np.diff(labels, prepend=-1).any(axis=0))
            parents, targets = rows[edges.parent[order]], rows[edges.target[order]]
            steps = edges.step[order, None]
            by_stage: list[list[tuple[_Read, Lanes]]] = [[] for _ in range(count)]
            spans = pairwise([*starts.tolist(), len(order)])
            for (a, b), (own, _, way) in zip(spans, labels[:, starts].T.tolist()):
                by_stage[own].append((_Read(way, parents[a:b], steps[a:b]), targets[a:b]))
            return order, by_stage

        guesses = reads(np.flatnonzero(is_guessed), -edges.height)[1]
        order, checks = reads(np.arange(self.size), ~is_fresh)
        self._root_order = order[:roots]
        self._anchor_rows = rows[edges.kept]
        keys, targets = keys[order, None], rows[edges.target[order]]
        node_rows, codes = rows[edges.parent[opens]], edges.codes[opens, None]
        edge_spans, node_spans = (
            pairwise(np.searchsorted(own, np.arange(count + 1)).tolist())
            for own in (stage, stage[opens])
        )
        fresh = np.bincount(stage[is_fresh], minlength=count).tolist()
        self.stages = [
            _Stage(
                guesses[n],
                [read for read, _ in checks[n]],
                keys[a:b],
                targets[a:b],
                fresh[n],
                node_rows[c:d],
                codes[c:d],
                born[n],
                freed[n],
                None if edges.offsets is None else edges.offsets[order[a:b], None],
            )
            for n, (a, b), (c, d) in zip(range(count), edge_spans, node_spans)
        ]

    def _allot_rows(
        self, edges: _Edges, stage: Lanes, roots: int
    ) -> tuple[Lanes, list[Lanes], list[Lanes]]:
        """A row is taken from the first stage that names a node or input to the last."""
        ends, variables = np.zeros(len(edges.first), REFS), np.flatnonzero(edges.is_variable)
        np.maximum.at(ends, edges.target, stage)
        np.maximum.at(ends, edges.parent[roots:], stage[roots:])
        ends[edges.kept] = stage[-1] + 1

        def by_stage(stages: Lanes) -> list[Lanes]:
            ordered = variables[np.argsort(stages[variables], kind="stable")]
            bounds = np.searchsorted(stages[ordered], np.arange(stage[-1] + 2)).tolist()
            return [ordered[a:b] for a, b in pairwise(bounds)]

        rows, free, born, freed = np.zeros(len(ends), REFS), list[int](), [], []
        self.height = 1
        for starting, ending in zip(by_stage(stage[edges.first]), by_stage(ends)):
            if (lacking := len(starting) - len(free)) > 0:
                free += range(self.height, self.height + lacking)
                self.height += lacking
            left = len(free) - len(starting)
            rows[starting], free[left:] = free[left:], []
            born.append(rows[starting])
            freed.append(rows[ending])
            free += freed[-1].tolist()
        return rows, born, freed

    def matches(self, candidates: Lanes, budget: Budget) -> Lanes:
        """`candidates` has a row for each root. Says which columns are instances."""
        found: Lanes = self.partners(candidates, budget)[0] == 0
        return found

    def partners(self, candidates: Lanes, budget: Budget) -> Lanes:
        """A row that is 0 for each instance, and then one with the partners of each anchor."""
        height = max(self.height, *(len(it.rows) for it in self.stages))
        width, ordered = min(max(_MOST_CELLS // height, 1), _WIDEST), candidates[self._root_order]
        starts = range(0, candidates.shape[1], width)
        return np.hstack([self._match(ordered[:, at : at + width], budget) for at in starts])

    def _read(self, read: _Read, partners: Lanes, out: Lanes | None = None) -> Lanes:
        """A column that has failed may point anywhere."""
        at, column = partners.take(read.parents, axis=0), self.graph.columns[read.way % 3]
        if read.way >= _SIGNATURE:
            at, column = column.take(at, mode="clip"), self.graph.patterns.signatures
        elif read.way >= _VECTOR:
            at, column = column.take(at, mode="clip") + read.steps, self.graph.vectors
        return column.take(at, out=out, mode="clip")

    def _mismatches(self, stage: _Stage, partners: Lanes, roots: Lanes | None) -> Lanes:
        """Not zero for each column that fails."""
        for read, rows in stage.guesses:
            partners[rows] = self._read(read, partners) & INDEX_MASK
        met, end = np.empty((len(stage.rows), partners.shape[1]), REFS), 0
        for read in stage.reads if roots is None else ():
            self._read(read, partners, met[end : (end := end + len(read.parents))])
        given = met if roots is None else roots
        if stage.offsets is not None:
            given = np.subtract(given, stage.offsets, out=met)
        np.bitwise_xor(given, stage.keys, out=met)
        fresh, known = met[: stage.fresh], met[stage.fresh :]
        partners[stage.rows[: stage.fresh]] = fresh
        known ^= partners.take(stage.rows[stage.fresh :], axis=0)
        codes = self.graph.codes.take(partners.take(stage.node_rows, axis=0), mode="clip")
        union = np.bitwise_or.reduce
        wrong: Lanes = union(fresh) >> INDEX_BITS | union(known) | union(codes ^ stage.codes)
        return wrong

    def _match(self, roots: Lanes, budget: Budget) -> Lanes:
        count = roots.shape[1]
        partners, is_live = np.empty((self.height, count), REFS), np.zeros(self.height, bool)
        partners[0], is_live[0] = 0, True
        wrong, fate = np.zeros(count, REFS), np.arange(count)
        """Each candidate's column, or -1 once it has failed."""
        live, owed = 1, 0
        self.cost += self._cost_of_a_pass
        for number, stage in enumerate(self.stages):
            wrong |= self._mismatches(stage, partners, None if number else roots)
            is_live[stage.born], is_live[stage.freed] = True, False
            self.cost += len(stage.rows) * len(wrong) // _CELLS_PER_STEP
            live, owed = live + len(stage.born) - len(stage.freed), owed + len(stage.rows)
            budget.check()
            if owed > 256 + 8 * live or 2 * np.count_nonzero(wrong) > len(wrong):
                # Neighbours that agree on every live row have one fate, so one column will do.
                kept, owed = np.flatnonzero(wrong == 0), 0
                rest = partners[is_live] if len(kept) == len(wrong) else partners[is_live][:, kept]
                is_new = np.append(True, (rest[:, 1:] != rest[:, :-1]).any(axis=0))[: len(kept)]
                if np.count_nonzero(is_new) < len(wrong):
                    moved = np.full(len(wrong) + 1, -1)
                    moved[kept] = np.cumsum(is_new) - 1
                    fate, wrong = moved[fate], np.zeros(np.count_nonzero(is_new), REFS)
                    partners = np.empty((self.height, len(wrong)), REFS)
                    partners[is_live] = rest[:, is_new]
                    if not len(wrong):
                        break
        table = np.vstack([wrong, partners[self._anchor_rows]])
        result: Lanes = np.hstack([table, np.ones((len(table), 1), REFS)])[:, fate]
        return result
