"""The audit's evaluator agrees with the machine's, in every order of nodes, and cries no wolf."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import warpproof as wp
from tests.support import EXAMPLES, formulas
from tests.support.randomness import examples
from warpproof.audit import integers, schedule, sweep
from warpproof.audit.auditor import Auditor
from warpproof.audit.reals import Doubles
from warpproof.check import auditing
from warpproof.graph.build import Graph
from warpproof.graph.refs import INDEX_MASK, is_node
from warpproof.graph.store import Source
from warpproof.ir.operations import binary, dot, extract, meaning, operation
from warpproof.ir.types import F32, SIGNED, U32, U64, UNSIGNED
from warpproof.prove.prover import Prover

BINARY = [
    "add",
    "sub",
    "mul",
    "mulhi",
    "div",
    "rem",
    "min",
    "max",
    "and",
    "or",
    "xor",
    "shl",
    "shr",
    "eq",
    "lt",
    "le",
]
EDGES = np.array(
    [0, 1, 2, 7, 31, 32, 63, 64, 2**7, 2**15, 2**31, 2**63, 2**63 - 1, 2**64 - 1, 2**64 - 3],
    np.uint64,
)


@pytest.mark.parametrize(
    "type", [table[bits] for table in (SIGNED, UNSIGNED) for bits in (8, 32, 64)], ids=str
)
def test_integer_operations_agree_with_the_machines(type):
    unary = [
        operation(name, U32 if name != "brev" else type, type) for name in ("popc", "clz", "brev")
    ]
    unary += [operation("convert", U64, type), extract(type.bits, 4, 4)]
    for op in (*unary, *(binary(name, type) for name in BINARY)):
        grid = [it.ravel() for it in np.meshgrid(EDGES, EDGES)]
        operands = [bits & own.mask for bits, own in zip(grid, op.operands)]
        if op.name in ("div", "rem"):
            operands[1] |= operands[1] == 0
        with np.errstate(all="ignore"):
            assert integers.apply(op, *operands).tolist() == meaning(op)(*operands).tolist(), op


@examples(60)
@given(
    st.lists(
        st.tuples(st.sampled_from(["chain", "lanes", "dots"]), st.integers(1, 150)),
        min_size=1,
        max_size=6,
    )
)
def test_each_node_is_in_one_batch_and_after_its_operands(parts):
    graph, add, mul = Graph(), binary("add", F32), binary("mul", F32)
    latest = graph.add_source(Source("x", F32, 200, str)) + np.arange(4)
    for kind, size in parts:
        if kind == "lanes":
            latest = graph.nodes(add.code, 4 * size, np.resize(latest, 4 * size), 5)[-4:]
        elif kind == "dots":
            pairs = latest.reshape(1, 2, 2)
            latest = graph.dot_products(dot(F32, F32, F32, F32, 2), pairs, pairs, pairs).ravel()
        for step in range(size if kind == "chain" else 0):
            op = mul if step % 3 else add
            latest = np.append(latest[1:], graph.node(op.code, latest.item(-1), latest.item(0)))
    done = set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schedule, "_WINDOW", 256)
        patch.setattr(schedule, "SEGMENT", 512)
        for batch in (one for _, own in schedule.segments(graph, graph.size) for one in own):
            nodes = np.arange(graph.size)[batch].tolist()
            needed = {
                it & INDEX_MASK for node in nodes for it in graph.parts(node)[1] if is_node(it)
            }
            assert needed <= done and done.isdisjoint(nodes) and len(set(graph.codes[batch])) == 1
            done.update(nodes)
    assert len(done) == graph.size


def test_every_element_of_the_examples_is_evaluated():
    reports = [it for it in wp.verify(EXAMPLES / "softmax.toml") if it.verdict == "equivalent"]
    assert reports and all(it.coverage.audited == it.elements_checked for it in reports)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.log().sum(1),
        lambda x: (x * 127 / x.abs().amax(1, True)).round(),
        lambda x: torch.where(x / 3 * 3 == x, x, -x),
        lambda x: x.half().float() - x,
        lambda x: torch.nn.functional.rms_norm(x.half() / 64, [5]),
        lambda x: (x * 100).exp().reciprocal(),
        lambda x: x * torch.finfo(x.dtype).eps,
        lambda x: (x.view(torch.int32) >> 23).float(),
    ],
)
def test_rounding_and_ties_are_no_disagreement(function):
    report = wp.compare(function, function, torch.empty(3, 5))
    assert report.verdict == "equivalent" and report.coverage.audited == report.elements_checked


def test_a_reference_is_really_run_and_left_as_it_was():
    norm, calls = torch.nn.BatchNorm1d(5), []
    norm.register_forward_hook(lambda *_: calls.append(None))
    report = wp.compare(norm, torch.nn.BatchNorm1d(5), torch.empty(3, 5))
    assert report.verdict == "equivalent" and report.coverage.is_reference_run
    assert norm.weight.dtype is torch.float32 and norm.running_var.tolist() == [1] * 5
    assert not calls and norm.num_batches_tracked == 0


@pytest.mark.parametrize("reaches_back", [False, True])
def test_values_that_share_a_ring_are_those_of_a_plain_sweep(monkeypatch, reaches_back):
    graph, add = Graph(), binary("add", F32)
    latest = inputs = graph.add_source(Source("x", F32, 16, str)) + np.arange(16)
    rows = [
        latest := graph.nodes(add.code, 16, latest, np.roll(inputs, step)) for step in range(400)
    ]
    last = graph.nodes(add.code, 16, latest, rows[0]) if reaches_back else latest
    roots = np.concatenate([rows[3], rows[200], last])

    def values():
        return sweep.Sweep(graph, Doubles([0])).run(roots, lambda: None).read(roots, F32)

    plain = values()
    for module, name, size in (
        (schedule, "_WINDOW", 64),
        (schedule, "SEGMENT", 256),
        (sweep, "SEGMENT", 256),
        (sweep, "_RING", 512),
    ):
        monkeypatch.setattr(module, name, size)
    assert schedule.is_local(graph, graph.size) != reaches_back and (values() == plain).all()


def test_a_second_core_evaluates_what_the_first_would(monkeypatch):
    monkeypatch.setenv("WARPPROOF_CORES", "2")
    monkeypatch.setattr(auditing, "_FEWEST_NODES", 0)
    monkeypatch.setattr(auditing, "has_second_core", lambda: True)
    own, run = [], Auditor.run
    monkeypatch.setattr(Auditor, "run", lambda *given: own.append(given[-1]) or run(*given))
    assert formulas.compare("x + y", "y + x", block=7).coverage.audited == 7 and own[0]
    monkeypatch.setattr(Prover, "decide", lambda *_: None)
    assert "a fault in warpproof" in formulas.compare("x + y", "y - x").summary
