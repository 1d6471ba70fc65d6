"""Whatever random comparison-only code is read as equal is equal, on inputs full of ties."""

import itertools
import math
import random

import numpy as np

from warpproof.frontend.torch.elements import Elements
from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_MASK
from warpproof.graph.store import Source
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir.types import F32, S32
from warpproof.prove.algebra import Algebra
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.normal import Normaliser
from warpproof.prove.selection import Selection
from warpproof.runtime.budget import Budget

KEYS = 3


def rounds(graph, first, draw):
    """Takes the best a few times over, mostly in one manner."""
    sign, manner = draw.choice((1, -1)), draw.randrange(4)

    def index(at):
        return Elements(graph, np.array(at), S32)

    def beats(a, b):
        strictly = a[0] > b[0] if sign > 0 else a[0] < b[0]
        how = manner if draw.random() < 0.9 else draw.randrange(4)
        ties = [a[1] < b[1], a[1] > b[1], a[1] < a[1], a[1].equals(a[1])][how]
        return strictly.do("or", a[0].equals(b[0]) & ties)

    row = [(Elements(graph, np.array(first + at), F32), index(at)) for at in range(KEYS)]
    floor = row[0][0].like(-sign * math.inf)
    row += [(floor, index(draw.choice((0, KEYS))))] * draw.randrange(2)
    for _ in range(KEYS + 1):
        pairs = draw.sample(row, len(row) - (draw.random() < 0.1))
        while pairs[1:]:
            a, b = pairs.pop(), pairs.pop()
            wins = beats(a, b)
            pairs.insert(draw.randint(0, len(pairs)), tuple(map(wins.choose, a, b)))
        best, where = pairs[0]
        if draw.random() < 0.4:
            name, default = draw.choice([("min", 9), ("max", -1), ("min", 1), ("max", 0)])
            where, nests = index(0).like(default), draw.random() < 0.5
            for value, at in draw.choice([row, row[::-1], row[1:] + row[:1]]):
                own = value.equals(best).choose(at, where if nests else default)
                where = own if nests else where.do(name, own)
        weight = best.like(0)
        for at, (value, _) in enumerate(draw.choice([row, row, row[::-1]])[:KEYS]):
            weight = weight + where.equals(at).choose(value, 0)
        row = [(where.equals(at).choose(floor, value), at) for value, at in row]
        yield from (best, where, weight, where.equals(0).choose(row[0][0], weight))


def test_nodes_that_are_read_alike_are_equal():
    count = 0
    for seed in range(12):
        graph, draw = Graph(), random.Random(seed)
        first = graph.add_source(Source("x", F32, KEYS, str))
        roots = [it.refs.item() for _ in range(6) for it in rounds(graph, first, draw)]
        selection = Selection(Normaliser(terms := Terms(graph), Algebra(Budget(60, None))))
        for root in roots:
            selection.read(roots[0], root)
        order = walk(Terms(graph).parts, [*terms.equals, *terms.equals.values()])[0]
        count += len(terms.equals)
        for values in itertools.product((0.0, 1.0, 2.0), repeat=KEYS):
            found = Evaluation(graph.sources, lambda ref, _, x=values: x[ref & INDEX_MASK]).run(
                order
            )
            for pair in terms.equals.items():
                one, other = (found.value(it, F32) for it in pair)
                assert one == other, (seed, values)
    assert count > 100
