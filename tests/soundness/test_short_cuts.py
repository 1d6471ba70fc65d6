"""What only saves time changes no answer: stretches, transfers in stages, and the second core."""

import os
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import support
from tests.support.randomness import RANDOMS, either, examples
from warpproof.check import parallel_prove
from warpproof.exec import scheduler
from warpproof.exec.stretches import steps, table
from warpproof.graph import store
from warpproof.graph.build import Graph
from warpproof.graph.delta import Delta
from warpproof.graph.refs import NODE
from warpproof.graph.store import Source
from warpproof.graph.traversal import walk
from warpproof.graph.value_numbering import ValueNumbering
from warpproof.ir.operations import binary, dot, operation
from warpproof.ir.types import BF16, F16, F32
from warpproof.prove import transfer
from warpproof.runtime import fork, paging
from warpproof.runtime.budget import Budget

ARRAYS = {"x": "f32[512]:in", "half": "f16[512]:in", "out": "f32[32]:out"}


def spelt(template, *parts):
    return st.builds(template.format, *parts)


@st.composite
def loops(draw):
    """Few registers, so that every kind of dependence between instructions turns up."""
    registers = [f"%f{n}" for n in range(5)]
    f = st.sampled_from(registers)
    operand = st.sampled_from(registers * 4 + ["0f3F800000", "0f00000000"] * 5)

    def offset(size, count):
        return st.sampled_from(range(0, size * count, size))

    load = either(
        *[spelt("ld.global.f32 {}, [%rd0+{}]", f, offset(4, 8))] * 3,
        spelt("ld.shared.f32 {}, [%r1+{}]", f, offset(4, 8)),
    )
    instruction = either(
        *[load] * 6,
        *[spelt("fma.rn.f32 {}, {}, {}, {}", f, f, operand, operand)] * 8,
        spelt("{}.f32 {}, {}, {}", st.sampled_from(["add", "sub", "mul"]), f, f, operand),
        spelt("mov.f32 {}, {}", f, operand) | st.just("add.f32 %f5, %f5, 0f3F800000"),
        spelt("ld.global.v2.f32 {{%f1, %f3}}, [%rd2+{}]", offset(8, 4)),
        *[spelt("ld.global.b16 %h0, [%rd1+{}]; cvt.f32.f16 {}, %h0", offset(2, 8), f)] * 3,
        st.sampled_from(["add.u64 %rd0, %rd0, 4", "add.u64 %rd1, %rd1, 2", "neg.f32 %f2, %f0"]),
    )
    stride = draw(st.sampled_from([0, 4, 4]))
    instructions = draw(st.lists(instruction, min_size=15, max_size=40))
    return f"""
        ld.global.f32 %f0, [%x_t]; mov.u32 %r1, s;
        ld.global.v4.f32 {{%f1, %f2, %f3, %f4}}, [%x]; setp.eq.u32 %p1, %t, 0;
        {"".join(f"@%p1 st.shared.f32 [%r1+{4 * n}], %f{n % 5};" for n in range(4, 12))}
        bar.sync 0; add.u32 %r1, %r1, 16; mad.wide.u32 %rd0, %t, {stride}, %x;
        mov.u64 %rd1, %half_t; mov.u64 %rd2, %x; mov.u32 %r0, 0; mov.f32 %f5, 0f00000000;
        again: {"; ".join(instructions)};
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 7; @%p0 bra again;
        mad.wide.u32 %rd3, %t, 20, %out; add.f32 %f0, %f0, %f5;
        {"".join(f"st.global.f32 [%rd3+{4 * n}], %f{n};" for n in range(5))}"""


def trees(monkeypatch, body, block, entries, numbers):
    """A number for each output's whole tree of operations."""
    found = []

    def note(execution, context):
        graph, cells = context.graph, execution.pairs[-1].candidate.values
        names = {}
        for ref, op, operands in walk(graph.unchained, cells.tolist())[0]:
            own = [names.get(it, it) for it in operands]
            own[:2] = sorted(own[:2], key=repr) if op.name == "fma" else own[:2]
            names[ref] = ("node", numbers.setdefault((repr(op), *own), len(numbers)))
        found.extend(names.get(ref, ref) for ref in cells.tolist())
        found.append(context.report.profile)

    monkeypatch.setattr("warpproof.check.driver.show_outputs", note)
    monkeypatch.setattr(scheduler, "ENTRIES_BEFORE_STRETCHES", entries)
    top = ".shared .align 4 .b8 s[64];"
    assert support.analyze(body, ARRAYS, top, block=block, print_outputs=1).verdict == "clean"
    return found


@st.composite
def accumulating_loops(draw):
    """Sums of products in %f0 to %f2, mostly with nothing else that touches them."""
    sums, factors = st.sampled_from(["%f0", "%f1", "%f2"]), st.sampled_from(["%f3", "%f4", "%f5"])
    offset = st.sampled_from(range(0, 32, 4))
    loads = ["ld.global.f32 {}, [%rd0+{}]", "ld.global.f32 {}, [%rd2+{}]"]
    loads += ["ld.shared.f32 {}, [%r1+{}]", "ld.global.b16 %h0, [%rd1+{1}]; cvt.f32.f16 {0}, %h0"]
    left, right = (
        spelt(draw(st.sampled_from(loads)), st.just(it), offset) for it in ("%f3", "%f4")
    )
    product = st.sampled_from(["%f3, %f4", "%f4, %f3"] * 4 + ["%f3, %f3", "%f5, %f4"])
    link = spelt("{0}; {1}; fma.rn.f32 {2}, {3}, {2}", left, right, sums, product)
    slip = either(
        spelt("fma.rn.f32 {0}, {1}, {2}, {0}", sums, sums, factors),
        spelt("fma.rn.f32 {}, {}, {}, {}", sums, factors, factors, sums),
        spelt("fma.rz.f32 {0}, {1}, {1}, {0}", sums, factors),
        spelt("mov.f32 {}, {}", sums | factors, sums),
        spelt("ld.global.f32 {}, [%x+8]", sums),
    )
    instructions = draw(
        st.lists(link, min_size=1, max_size=3) | st.lists(link, min_size=9, max_size=14)
    )
    for extra in draw(st.lists(slip, max_size=1)):
        instructions.insert(draw(st.integers(0, len(instructions))), extra)
    laps = draw(st.sampled_from(["7", "7", "2", "1", "%r2"]))
    return f"""
        ld.global.f32 %f0, [%x_t]; mov.u32 %r1, s; ld.global.f32 %f5, [%x_t+64];
        ld.global.v4.f32 {{%f1, %f2, %f3, %f4}}, [%x]; setp.eq.u32 %p1, %t, 0;
        {"".join(f"@%p1 st.shared.f32 [%r1+{4 * n}], %f{n % 5};" for n in range(4, 12))}
        bar.sync 0; add.u32 %r1, %r1, 16; mov.u64 %rd0, %x_t; add.u32 %r2, %t, 5;
        mov.u64 %rd1, %half_t; and.b32 %r3, %t, 1; mad.wide.u32 %rd2, %r3, 64, %x; mov.u32 %r0, 0;
        again: {"; ".join(instructions)};
        add.u64 %rd0, %rd0, 4; add.u64 %rd1, %rd1, 2; add.u64 %rd2, %rd2, 8;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, {laps}; @%p0 bra again;
        mad.wide.u32 %rd3, %t, 20, %out;
        {"".join(f"st.global.f32 [%rd3+{4 * n}], %f{n};" for n in range(3))}"""


@pytest.mark.parametrize("block", [1, 4])
@pytest.mark.parametrize(("bodies", "most_laps"), [(loops(), 1), (accumulating_loops(), 7)])
def test_stretches_make_the_trees_that_single_steps_make(monkeypatch, block, bodies, most_laps):
    taken, build = set(), table.Table.build

    def counted(self, group, laps):
        taken.add(len(laps))
        build(self, group, laps)

    monkeypatch.setattr(table.Table, "build", counted)
    fallbacks, one_by_one = [], steps.Stretch.one_by_one

    def fell_back(self, group):
        fallbacks.append(True)
        one_by_one(self, group)

    monkeypatch.setattr(steps.Stretch, "one_by_one", fell_back)

    @examples(48)
    @given(bodies)
    def check(body):
        numbers = {}
        stretched, stepped = (trees(monkeypatch, body, block, it, numbers) for it in (1, 99))
        assert stretched == stepped

    check()
    assert {1, most_laps} <= taken
    assert fallbacks or most_laps > 1  # loops() must reach the fallback too


@pytest.mark.parametrize(
    ("space", "laps", "step", "late", "verdict"),
    [
        ("global", 63, 32, "", "clean"),
        ("global", 64, 32, "", "out-of-bounds"),
        ("global", 9, 32, "setp.eq.u32 %p1, %r0, 7; @%p1 add.u64 %rd0, %rd0, 2;", "misaligned"),
        ("shared", 9, 0, "", "clean"),
        ("shared", 9, 0, "setp.eq.u32 %p1, %r0, 8; @!%p1 bar.sync 0;", "clean"),
        ("shared", 9, 0, "setp.eq.u32 %p1, %r0, 9; @!%p1 bar.sync 0; LATE", "race"),
    ],
)
def test_a_stretch_finds_the_faults_of_its_loads(space, laps, step, late, verdict):
    loads = "".join(
        f"ld.{space}.f32 %f1, [%rd0+{4 * n}]; fma.rn.f32 %f0, %f1, %f1, %f0;" for n in range(8)
    )
    body = f"""
        mov.u64 %rd1, s; mad.wide.u32 %rd1, %t, 4, %rd1; ld.global.f32 %f0, [%x_t];
        {"".join(f"st.shared.f32 [%rd1+{8 * n}], %f0;" for n in range(5))} bar.sync 0;
        mov.u64 %rd0, {"%x_t" if space == "global" else "%rd1"}; mov.u32 %r0, 0;
        again: {loads} add.u64 %rd0, %rd0, {step}; add.u32 %r0, %r0, 1; {late.replace("LATE", "")}
        setp.lt.u32 %p0, %r0, {laps}; @%p0 bra again;
        {"st.shared.f32 [%rd1+8], %f0;" * ("LATE" in late)} st.global.f32 [%out_t], %f0;"""
    report = support.analyze(body, ARRAYS, ".shared .align 4 .b8 s[64];", block=2)
    assert report.verdict == verdict, report.summary


def test_a_stretch_converts_loads_that_all_hold_one_constant():
    steps = "".join(
        f"ld.global.b16 %h0, [%half_t+{2 * n}]; cvt.f32.f16 %f2, %h0;fma.rn.f32 %f0, %f2, %f1, %f0;"
        for n in range(6)
    )
    body = """ld.global.f32 %f1, [%x_t]; mov.f32 %f0, %f1; mov.u32 %r0, 0; again: {}
        add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 8; @%p0 bra again;
        st.global.f32 [%out_t], %f0;"""
    arrays = ARRAYS | {"half": f"f16[9]:in={','.join('1' * 9)}"}
    sides = body.format("fma.rn.f32 %f0, %f1, 6.0, %f0;"), body.format(steps)
    assert support.compare(*sides, arrays, block=4).verdict == "equivalent"


def is_instance(graph, pairs):
    partners = {}
    while pairs:
        own, other = pairs.pop()
        if own >= 0 or own in partners:
            if partners.get(own, own) != other:
                return False
            continue
        partners[own] = other
        if own >> 40 != other >> 40:
            return False
        if own >= NODE:
            (op, operands), (theirs, others) = graph.parts(own), graph.parts(other)
            if op is not theirs:
                return False
            pairs += zip(operands, others)
    return True


@pytest.mark.parametrize("edges_in_a_stage", [1, 5, 1000])
def test_a_template_matches_its_instances_and_nothing_else(monkeypatch, edges_in_a_stage):
    monkeypatch.setattr(transfer, "_CELLS_IN_CACHE", edges_in_a_stage)
    kinds = [binary("add", F32), binary("mul", F32), operation("neg", F32, F32)]
    kinds += [operation("fma", F32, F32, F32, F32), dot(F32, F32, F32, F32, 2)]
    answers = set()

    @examples(30)
    @given(RANDOMS)
    def check(rng):
        graph, roots = Graph(), []
        x, y = (graph.add_source(Source(name, F32, 99, str)) for name in "xy")
        recipe = [
            (rng.choice(kinds), rng.choices(range(1, 7), k=5)) for _ in range(rng.randint(1, 150))
        ]
        for copy in range(30):
            values = [x + copy, 7, y + copy // 2, x + (1 if copy % 7 == 3 else 40), 0, y + 50]
            slip = rng.randrange(2 * len(recipe)) if copy else -1
            for at, (op, picks) in enumerate(recipe):
                operands = [values[-pick] for pick in picks]
                if at == slip and rng.random() < 0.2 and len(op.operands) == 2:
                    op = rng.choice(kinds[:2])
                elif at == slip:
                    operands[rng.randrange(len(op.operands))] = rng.choice(values)
                if len(op.operands) > 3:
                    operands = [
                        *graph.add_vectors(np.reshape(operands[:4], (2, 2))).tolist(),
                        operands[4],
                    ]
                values.append(graph.node(op.code, *operands[: len(op.operands)]))
            roots.append([values[-1], values[-4], values[-1]])
        found = transfer.Template(graph, roots[0]).matches(np.array(roots).T, Budget()).tolist()
        assert found == [is_instance(graph, list(zip(roots[0], it))) for it in roots]
        by_vectors = transfer.Template(graph, roots[0], by_vectors=True)
        quickly = by_vectors.matches(np.array(roots).T, Budget())
        assert quickly[0] and (quickly <= found).all()
        answers.update(found)

    check()
    assert answers == {True, False}


@pytest.mark.parametrize(
    "slip", [None, "element", "input", "constant", "conversion", "other shift", "wraps", "sum"]
)
def test_vectors_with_a_pattern_match_only_if_all_of_their_input_shifts_alike(slip):
    graph, widen = Graph(), operation("convert", F32, F16)
    x, y, z = (graph.add_source(Source(name, F16, 999, str)) for name in "xyz")

    def element(row, column, slip=None):
        rows = x + row + np.arange(8).reshape(2, 4)
        columns = y + column + 9 * np.arange(8).reshape(2, 4)
        rows[1, 2] += slip == "element"
        rows[1] += slip == "other shift"
        rows[0] += (z - x) * (slip == "input")
        rows[1] -= (row + 4) * (slip == "wraps")
        left, right = (graph.apply(widen, it.ravel()).reshape(2, 4) for it in (rows, columns))
        right[1, 3] = slip == "constant"
        if slip == "conversion":
            left[0, 1] = graph.node(operation("convert", F32, BF16).code, int(rows[0, 1]))
        if slip == "sum":
            left[0, 1] = graph.node(binary("add", F32).code, int(left[0, 1]), int(left[0, 2]))
        total = np.zeros((1, 1, 1), int)
        for vectors in zip(left, right):
            stacks = (it[None, None] for it in vectors)
            total = graph.dot_products(dot(F32, F32, F32, F32, 4), *stacks, total)
        return total.item()

    roots = [element(8, 0), element(16, 1), element(24, 5, slip), element(0, 2)]
    template = transfer.Template(graph, roots[:1], by_vectors=True)
    assert template.has_patterns
    assert template.matches(np.array([roots]), Budget()).tolist() == [True, True, not slip, True]


@pytest.mark.parametrize(
    ("slip", "verdict"),
    [
        ("", "clean"),
        ("@%p0 add.f32 %f1, %f2, %f0;", "clean"),
        ("@%p0 add.f32 %f1, %f0, %f0;", "race"),
        ("@%p0 sub.f32 %f1, %f0, %f2;", "race"),
        ("@%p0 add.f32 %f1, %f0, 0f3F800000;", "race"),
    ],
)
def test_warps_that_repeat_their_work_may_store_it_twice(slip, verdict):
    body = f"""
        rem.u32 %r0, %t, 64; mad.wide.u32 %rd0, %r0, 8, %x; mad.wide.u32 %rd1, %r0, 4, %out;
        ld.global.v2.f32 {{%f0, %f2}}, [%rd0]; add.f32 %f1, %f0, %f2; setp.eq.u32 %p0, %t, 100;
        {slip} mul.f32 %f3, %f1, %f1; ex2.approx.f32 %f3, %f3; st.global.f32 [%rd1], %f3;"""
    report = support.analyze(body, {"x": "f32[128]:in", "out": "f32[64]:out"}, block=128)
    assert report.verdict == verdict


@pytest.mark.parametrize("place", [None, 0, 1, 2, 3, 4])
def test_copies_of_dot_products_agree_in_every_operand(place):
    graph, product = Graph(), dot(F32, F32, F32, F32, 2)
    inputs = graph.add_source(Source("x", F32, 999, str)) + np.arange(200).reshape(40, 1, 5)
    other = inputs.copy()
    other[17, 0, place or 0] += place is not None
    sides = [
        graph.dot_products(product, values[..., :2], values[..., 2:4], values[..., 4:]).ravel()
        for values in (inputs, other)
    ]
    shapes = ValueNumbering(graph)
    for _ in range(2):  # a comparison that failed leaves nothing behind
        assert np.flatnonzero(~shapes.are_alike(*sides)).tolist() == [17] * (place is not None)


@pytest.fixture
def forks(monkeypatch):
    """Lends every check a second core, and counts the times that it is taken."""
    children, real_fork = [], os.fork
    for module in ("subjects.launches", "check.parallel_prove"):
        monkeypatch.setattr(f"warpproof.{module}.has_second_core", lambda: True)
    monkeypatch.setattr(parallel_prove, "FEWEST_NODES", 0)
    monkeypatch.setattr(os, "fork", lambda: children.append(real_fork()) or children[-1])
    yield children
    for child in children:
        with pytest.raises(ChildProcessError):
            os.waitpid(child, os.WNOHANG)


PAIR = {"x": "f32[64]:in", "out": "f32[64]:out"}
LOAD, STORE = "ld.global.f32 %f0, [%x_t];", "st.global.f32 [%out_t], %f1;"
DOUBLE, SUM = f"{LOAD} mul.f32 %f1, %f0, 0f40000000;", f"{LOAD} add.f32 %f1, %f0, %f0;"
BEYOND = "ld.global.f32 %f2, [%x_t+4];"


def wrong_in(thread):
    return f"{SUM} setp.eq.u32 %p0, %t, {thread}; @%p0 add.f32 %f1, %f1, %f0; {STORE}"


@pytest.mark.parametrize(
    ("reference", "candidate", "verdict"),
    [
        (DOUBLE + STORE, SUM + STORE, "equivalent"),
        (DOUBLE + STORE, wrong_in(5), "different"),
        (DOUBLE + STORE, wrong_in(50), "different"),
        (wrong_in(50), DOUBLE + STORE, "different"),
        (DOUBLE + "setp.lt.u32 %p0, %t, 60; @%p0 " + STORE, SUM + STORE, "different"),
        (DOUBLE + STORE, SUM + "setp.lt.u32 %p0, %t, 60; @%p0 " + STORE, "different"),
        (DOUBLE + STORE + BEYOND, SUM + STORE, "out-of-bounds"),
        (DOUBLE + STORE, SUM + STORE + BEYOND, "out-of-bounds"),
        (DOUBLE + "st.global.f32 [%out], %f1;", SUM + STORE + BEYOND, "race"),
        (DOUBLE + "st.global.u32 [%out], %t;", "ld.relaxed.gpu.f32 %f1, [%x_t];" + STORE, "race"),
        (LOAD + STORE, SUM + STORE, "uninitialized"),
        (f"{DOUBLE} mov.u32 %r0, %clock; mov.b32 %f1, %r0; {STORE}", SUM + STORE, "unknown"),
        (f"{DOUBLE} {STORE} st.global.f32 [%x_t], %f0;", SUM + STORE, "equivalent"),
        (
            f"{LOAD} cvt.f64.f32 %fd0, %f0; mul.f64 %fd0, %fd0, -2.0; neg.f64 %fd0, %fd0;"
            f"cvt.rn.f32.f64 %f1, %fd0; {STORE}",
            SUM + STORE,
            "equivalent",
        ),
        (
            f"{LOAD} max.f32 %f1, %f0, 0f00000000; add.f32 %f1, %f1, %f1; {STORE}",
            f"{LOAD} abs.f32 %f1, %f0; add.f32 %f1, %f1, %f0; {STORE}",
            "equivalent",
        ),
    ],
)
def test_two_cores_give_the_report_of_one(request, monkeypatch, reference, candidate, verdict):
    def said():
        report = support.compare(reference, candidate, PAIR, block=64, profile=True)
        lines = report.finding and [event.location.line for event in report.finding.events]
        summary = re.sub(r"\S+\.ptx", "", report.summary)
        profile = report.profile if report.side != "reference" else None
        remarks = report.assumptions, len(report.warnings), report.notes
        return report.verdict, summary, report.side, lines, remarks, profile

    monkeypatch.setenv("WARPPROOF_CORES", "1")
    alone, children = said(), request.getfixturevalue("forks")
    assert said() == alone
    assert children and alone[0] == verdict


def test_a_second_core_that_dies_changes_nothing(forks, monkeypatch):
    monkeypatch.setattr(fork, "_serve", lambda *_: os._exit(9))
    assert support.compare(DOUBLE + STORE, SUM + STORE, PAIR, block=64).verdict == "equivalent"
    assert support.compare(DOUBLE + STORE, wrong_in(50), PAIR, block=64).witness.index == 50
    assert len(forks) == 4


def test_pages_prepared_ahead_keep_their_nodes_and_leave_no_thread(monkeypatch):
    monkeypatch.setenv("WARPPROOF_CORES", "2")
    monkeypatch.setattr(store, "_STRIDE", 1 << 10)
    graph, add, expected = Graph(), binary("add", F32), np.arange(100_000)
    for row in expected.reshape(-1, 1000):
        graph.nodes(add.code, 999, row[:-1], 5)
        graph.node(add.code, row.item(-1), 5)
    fork.has_second_core()  # as before every fork
    assert not paging._pagers()
    assert np.array_equal(graph.columns[0][1 : graph.size], expected)


def test_a_delta_keeps_its_trees_and_is_refused_if_the_inputs_have_parted():
    add, product = binary("add", F32), dot(F32, F32, F32, F32, 2)
    copy, original = Graph(), Graph()
    for graph in (copy, original):
        x = graph.add_source(Source("x", F32, 9, str))
        common = graph.node(add.code, x, x + 1)
    mark, ones = Delta.mark(copy), np.ones((1, 1, 2), np.int64)
    fresh = copy.node(add.code, common, 5)
    root = copy.dot_products(product, ones * fresh, ones * x, np.array([[[common]]])).ravel()
    original.dot_products(product, ones * common, ones * common, np.array([[[0]]]))
    delta = Delta.since(copy, mark)
    op, (first, *rest) = original.parts(delta.add_to(original)(root).item())
    assert (op, rest) == (product, [first, x, x, common])
    assert original.parts(first) == (add, (common, 5))
    original.sources[0].name = "y"
    assert delta.add_to(original) is None
