"""Scans, whose prefixes are proved from their neighbours', and sides that are copies."""

import numpy as np
import pytest

from warpproof.graph.build import Graph
from warpproof.graph.store import Source
from warpproof.ir.operations import binary, operation
from warpproof.ir.types import F32
from warpproof.prove import prover
from warpproof.runtime.budget import Budget

ADD, SUB = binary("add", F32), binary("sub", F32)


@pytest.mark.parametrize("slip", [None, "twice", "left out", "undefined", "constant"])
def test_each_prefix_follows_from_the_last(monkeypatch, slip):
    graph, sides, forms = Graph(), [[0], [0]], []
    x = graph.add_source(Source("x", F32, 200, str))
    for at in range(200):
        sides[0].append(graph.node(ADD.code, sides[0][-1], x + at))
        total = x + at if at % 2 == 0 else graph.node(ADD.code, x + at - 1, x + at)
        sides[1].append(graph.node(ADD.code, total, sides[1][-1 - at % 2]))
    root, right = graph.node(operation("sqrt", F32, F32).code, x), sides[1][151]
    sides[1][151] = {
        None: right,
        "twice": graph.node(ADD.code, right, x + 3),
        "left out": sides[1][150],
        "undefined": graph.node(SUB.code, graph.node(ADD.code, right, root), root),
        "constant": graph.node(ADD.code, right, 0x3F800000),
    }[slip]
    own = prover.Prover(graph, Budget())
    by_normal_form = own._by_normal_form
    monkeypatch.setattr(own, "_by_normal_form", lambda *it: forms.append(0) or by_normal_form(*it))
    outcome = own.decide_all(*np.array(sides)[:, 1:], F32)
    assert outcome.position == (150 if slip else None)
    assert len(forms) < 70


@pytest.mark.parametrize("slip", [False, True])
def test_copies_are_equal_however_deep(monkeypatch, slip):
    monkeypatch.setattr(prover, "_NODES_BEFORE_COPIES", 0)
    graph, sides = Graph(), []
    x = graph.add_source(Source("x", F32, 9, str)) + np.arange(8)
    for is_wrong in (False, slip):
        state = x + is_wrong * (np.arange(8) == 2)
        for _ in range(3 if slip else 300):
            state = graph.apply(operation("tanh", F32, F32), graph.apply(ADD, state, state[::-1]))
        sides.append(state)
    outcome = prover.Prover(graph, Budget()).decide_all(*sides, F32)
    assert outcome.position == (2 if slip else None)
