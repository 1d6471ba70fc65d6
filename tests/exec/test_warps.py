"""Exchanges within a warp, and atomics, against the pseudocode of the PTX ISA."""

import operator
from functools import reduce

import pytest

from tests.support import analyze, compare, outputs

ALL, WORD = 0xFFFFFFFF, 2**32
MASKS = [ALL, 0x0000FFF0, 0xAAAAAAAA]
STORE = "st.global.u32 [%y_t], %r0;"
TRUTH = "selp.u32 %r0, 1, 0, %p0;"


def members(mask):
    return [lane for lane in range(32) if mask >> lane & 1]


def bits(lanes):
    return sum(1 << lane for lane in lanes)


def only(mask, body):
    """Lanes outside the mask branch around the body."""
    outside = f"mov.u32 %r9, %lanemask_eq; and.b32 %r9, %r9, {mask}; setp.eq.u32 %p9, %r9, 0;"
    return f"{outside} @%p9 bra AFTER; {body} AFTER:"


def results(body, mask=ALL, values=range(32)):
    """The %r0 of each lane in the mask, which starts with its value in %r1."""
    arrays = {"x": f"u32[32]:in={','.join(str(it % WORD) for it in values)}", "y": "u32[32]:out"}
    body = only(mask, f"ld.global.u32 %r1, [%x_t]; {body} {STORE}")
    return outputs(body, arrays, block=32, target="sm_100a")["y"]


def shuffled(mode, lane, b, c):
    """The source lane, and whether it was in range."""
    b, clamp, segment = b & 31, c & 31, c >> 8 & 31
    most, least = lane & segment | clamp & ~segment, lane & segment
    j = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": least | b & ~segment}[mode]
    in_range = j >= most if mode == "up" else j <= most
    return j if in_range else lane, in_range


@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
@pytest.mark.parametrize(
    ("b", "c"), [(1, 0), (1, 31), (35, 31), (3, 0x1800), (11, 0x181F), (20, 12), (0, 0x101F)]
)
def test_shfl_reads_the_lane_that_its_mode_segment_and_clamp_give(mode, b, c):
    body = f"shfl.sync.{mode}.b32 %r0|%p0, %r1, {b}, {c}, -1; @%p0 add.u32 %r0, %r0, 100;"
    expected = [shuffled(mode, lane, b, c) for lane in range(32)]
    assert results(body) == [lane + 100 * in_range for lane, in_range in expected]


def test_shfl_takes_a_different_source_in_each_lane_and_may_overwrite_its_operand():
    body = "sub.u32 %r2, 31, %t; mov.u32 %r0, %r1; shfl.sync.idx.b32 %r0, %r0, %r2, 31, -1;"
    assert results(body) == list(range(31, -1, -1))


def test_shfl_works_within_a_partial_mask():
    body = "shfl.sync.bfly.b32 %r0, %r1, 2, 31, 0xaaaaaaaa;"
    assert results(body, 0xAAAAAAAA) == [lane ^ 2 for lane in range(1, 32, 2)]


def test_shfl_pairs_up_across_the_arms_of_a_branch():
    body = """setp.lt.u32 %p0, %t, 16; add.u32 %r2, %r1, 100; @%p0 bra LOW;
    shfl.sync.bfly.b32 %r0, %r2, 16, 31, -1; bra END;
    LOW: shfl.sync.bfly.b32 %r0, %r1, 16, 31, -1; END:"""
    assert results(body) == [*range(116, 132), *range(16)]


def test_each_warp_shuffles_its_own_values():
    body = "shfl.sync.idx.b32 %r0, %g, 3, 31, -1;" + STORE
    found = outputs(body, {"y": "u32[128]:out"}, block=64, grid=2)["y"]
    assert found == [thread // 32 * 32 + 3 for thread in range(128)]


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        (only(0xFFFF, "shfl.sync.down.b32 %r0, %t, 1, 31, 0xffff;" + STORE), "uninitialized"),
        (only(0xFFFF, "shfl.sync.down.b32 %r0, %t, 1, 31, 0xffff;"), "clean"),
        (only(0xFFFF, "shfl.sync.idx.b32 %r0, %t, 0, 31, -1;") + "bar.sync 0;", "deadlock"),
        (only(0xFFFF, "vote.sync.any.pred %p0, %p9, -1;") + "bar.warp.sync -1;", "deadlock"),
    ],
    ids=["absent source", "absent source, unused", "member at a barrier", "member at another kind"],
)
def test_an_exchange_needs_the_lanes_that_it_names(body, verdict):
    assert analyze(body, {"y": "u32[32]:out"}, block=32).verdict == verdict


def test_a_lane_outside_its_own_mask_is_refused():
    assert analyze("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xffff;", block=32).verdict == "unknown"


@pytest.mark.parametrize("mask", MASKS, ids=hex)
@pytest.mark.parametrize("limit", [0, 4, 16, 32])
@pytest.mark.parametrize("negation", ["", "!"])
def test_votes_count_only_members(mask, limit, negation):
    lanes = members(mask)
    ayes = [lane for lane in lanes if (lane < limit) != bool(negation)]
    expected = {"all": ayes == lanes, "any": bool(ayes), "uni": ayes in (lanes, [])}
    start = f"setp.lt.u32 %p1, %t, {limit};"
    for mode, truth in expected.items():
        body = f"{start} vote.sync.{mode}.pred %p0, {negation}%p1, {mask}; {TRUTH}"
        assert results(body, mask) == [truth] * len(lanes)
    body = f"{start} vote.sync.ballot.b32 %r0, {negation}%p1, {mask};"
    assert results(body, mask) == [bits(ayes)] * len(lanes)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("vote.sync.all.pred %p0, !%p1, -1;" + TRUTH, 1),
        ("vote.sync.ballot.b32 %r0, !%p1, -1;", 0xFF),
        ("match.all.sync.b32 %r0, 7, -1;", 0xFF),
        ("redux.sync.add.u32 %r0, %t, -1;", 28),
        ("activemask.b32 %r0;", 0xFF),
    ],
)
def test_exited_lanes_take_no_part(body, expected):
    assert results("setp.ge.u32 %p1, %t, 8; @%p1 exit;" + body) == [expected] * 8


def test_two_masks_in_one_instruction_make_two_groups():
    body = "setp.lt.u32 %p0, %t, 8; selp.b32 %r2, 0xff, 0xffffff00, %p0;"
    assert results(body + "redux.sync.max.u32 %r0, %t, %r2;") == [7] * 8 + [31] * 24


@pytest.mark.parametrize("mask", MASKS, ids=hex)
def test_match_any_finds_the_members_with_the_same_value(mask):
    lanes, values = members(mask), [lane % 3 for lane in range(32)]
    expected = [bits(it for it in lanes if it % 3 == lane % 3) for lane in lanes]
    assert results(f"match.any.sync.b32 %r0, %r1, {mask};", mask, values) == expected
    wide = f"mov.b64 %rd0, {{0, %r1}}; match.any.sync.b64 %r0, %rd0, {mask};"
    assert results(wide, mask, values) == expected


@pytest.mark.parametrize(("mask", "expected"), [(0xFFF0, 0xFFF0 + 1), (0x1FFF0, 0)])
def test_match_all_gives_the_mask_only_if_all_agree(mask, expected):
    body = f"match.all.sync.b32 %r0|%p0, %r1, {mask}; @%p0 add.u32 %r0, %r0, 1;"
    assert set(results(body, mask, [lane // 16 for lane in range(32)])) == {expected}


def signed(value):
    return (value + 2**31) % WORD - 2**31


COMBINATIONS = {
    "add.s32": lambda r, s: (r + s) % WORD,
    "min.u32": min,
    "max.u32": max,
    "min.s32": lambda r, s: min(r, s, key=signed),
    "max.s32": lambda r, s: max(r, s, key=signed),
    "and.b32": operator.and_,
    "or.b32": operator.or_,
    "xor.b32": operator.xor,
}
SCATTERED = [(lane * 0x9E3779B9 + 5) % WORD & 0xFFFFFF0F | 0x100 for lane in range(32)]


@pytest.mark.parametrize("mask", MASKS, ids=hex)
@pytest.mark.parametrize("name", COMBINATIONS)
def test_redux_combines_the_members(name, mask):
    expected = reduce(COMBINATIONS[name], [SCATTERED[lane] for lane in members(mask)])
    assert set(results(f"redux.sync.{name} %r0, %r1, {mask};", mask, SCATTERED)) == {expected}


@pytest.mark.parametrize(
    ("name", "expected"),
    [("max", 0x3F800000), ("min", 0xC0000000), ("max.abs", 0x40000000), ("min.NaN", 0x7FFFFFFF)],
)
def test_redux_on_floats_passes_over_nan_unless_asked(name, expected):
    values = [0x7FC00000, 0x3F800000, 0xC0000000, 0] * 8
    assert set(results(f"redux.sync.{name}.f32 %r0, %r1, -1;", ALL, values)) == {expected}


@pytest.mark.parametrize("mask", MASKS, ids=hex)
def test_elect_tells_all_members_of_one_leader(mask):
    found = results(f"elect.sync %r0|%p0, {mask}; @%p0 add.u32 %r0, %r0, 100;", mask)
    leader = min(found)
    assert leader in members(mask)
    assert found == [leader + 100 * (lane == leader) for lane in members(mask)]


@pytest.mark.parametrize("mask", MASKS, ids=hex)
def test_activemask_has_the_lanes_that_took_the_branch(mask):
    assert set(results("activemask.b32 %r0;", mask)) == {mask}


@pytest.mark.parametrize("body", ["elect.sync _|%p0, -1;", "activemask.b32 %r0;"])
def test_a_choice_that_the_isa_leaves_open_is_reported_as_an_assumption(body):
    assert any(body[:5] in it for it in analyze(body, block=32).assumptions)


def serial(step, start=0):
    """Every thread folds all of `x` into %r0 by itself."""
    steps = "".join(f"ld.global.u32 %r1, [%x+{4 * n}]; {step.format(n=n)}" for n in range(32))
    return f"mov.u32 %r0, {start}; {steps} {STORE}"


BUTTERFLY = [
    f"shfl.sync.bfly.b32 %r2, %r1, {1 << n}, 31, -1; add.u32 %r1, %r1, %r2;" for n in range(5)
]
SUM, POSITIVE = "add.u32 %r0, %r0, %r1;", "setp.gt.s32 %p1, %r1, 0;"


@pytest.mark.parametrize(
    ("step", "body", "verdict"),
    [
        (SUM, "".join(BUTTERFLY) + "mov.u32 %r0, %r1;", "equivalent"),
        (SUM, "".join(BUTTERFLY[1:]) + "mov.u32 %r0, %r1;", "different"),
        (SUM, "redux.sync.add.u32 %r0, %r1, -1;", "equivalent"),
        (
            POSITIVE + "@%p1 or.b32 %r0, %r0, 1 << {n};",
            POSITIVE + "vote.sync.ballot.b32 %r0, %p1, -1;",
            "equivalent",
        ),
        (
            POSITIVE + "@%p1 mov.u32 %r0, 1;",
            POSITIVE + "vote.sync.any.pred %p0, %p1, -1;" + TRUTH,
            "equivalent",
        ),
    ],
    ids=["butterfly", "butterfly less a step", "redux", "ballot", "any"],
)
def test_exchanges_of_inputs_compare_with_a_serial_fold(step, body, verdict):
    arrays, body = {"x": "u32[32]:in", "y": "u32[32]:out"}, f"ld.global.u32 %r1, [%x_t]; {body}"
    assert compare(serial(step), body + STORE, arrays, block=32).verdict == verdict


@pytest.mark.parametrize("opcode", ["red.global.{} ", "atom.relaxed.gpu.{} %r0, "])
@pytest.mark.parametrize("name", COMBINATIONS)
def test_atomics_from_many_blocks_combine(opcode, name):
    arrays = {"x": f"u32[32]:in={','.join(map(str, SCATTERED))}", "y": "u32[1]:inout=259"}
    body = f"ld.global.u32 %r1, [%x_t]; {opcode.format(name)} [%y], %r1;"
    expected = reduce(COMBINATIONS[name], SCATTERED, 259)
    assert outputs(body, arrays, block=8, grid=4)["y"] == [expected]


@pytest.mark.parametrize(
    ("operation", "old", "new"),
    [
        ("inc.u32 _, [%y], 5", 4, 5),
        ("inc.u32 _, [%y], 5", 5, 0),
        ("inc.u32 _, [%y], 5", ALL, 0),
        ("dec.u32 _, [%y], 5", 0, 5),
        ("dec.u32 _, [%y], 5", 5, 4),
        ("dec.u32 _, [%y], 5", 6, 5),
        ("exch.b32 _, [%y], 5", 9, 5),
        ("cas.b32 _, [%y], 5, 7", 5, 7),
        ("cas.b32 _, [%y], 5, 7", 6, 6),
        ("cas.b16 _, [%y+2], 5, 7", 0x50005, 0x70005),
        ("add.u64 _, [%y], 1", ALL, WORD),
        ("min.s64 _, [%y], -1", 1, 2**64 - 1),
        ("add.f32 _, [%y], 0f3f800000", 0x40000000, 0x40400000),
        ("add.noftz.f16x2 _, [%y], %r0", 0x3C000001, 0x40000002),
        ("add.v2.f32 {_, _}, [%y], {0f3f800000, 0f40000000}", 0, 0x400000003F800000),
    ],
)
def test_one_atomic_leaves_what_the_isa_defines(operation, old, new):
    body = f"mov.b32 %r0, 0x3c000001; atom.global.{operation};"
    assert outputs(body, {"y": f"u64[1]:inout={old}"})["y"] == [new]


def test_inc_wraps_as_many_threads_count():
    assert outputs("red.global.inc.u32 [%y], 4;", {"y": "u32[1]:zeros"}, block=32)["y"] == [32 % 5]


@pytest.mark.parametrize(
    ("body", "grid", "verdict"),
    [
        ("red.global.cta.add.u32 [%y], 1;", 1, "clean"),
        ("red.global.cta.add.u32 [%y], 1;", 2, "race"),
        ("red.global.add.u32 [%y], 1; ld.global.u32 %r0, [%y];", 1, "race"),
        ("red.global.add.u32 [%y], 1; bar.sync 0; ld.global.u32 %r0, [%y];", 1, "clean"),
        ("red.global.add.u32 [%y], 1; red.global.max.u32 [%y], 9;", 1, "clean"),
        ("atom.global.exch.b32 _, [%y], %t;", 1, "clean"),
        ("atom.global.add.u32 %r0, [%y], 1; st.global.u32 [%z_t], %r0;", 1, "clean"),
    ],
)
def test_atomics_are_clean_only_in_scope_and_apart_from_plain_accesses(body, grid, verdict):
    arrays = {"y": "u32[1]:zeros", "z": "u32[64]:out"}
    assert analyze(body, arrays, block=64, grid=grid).verdict == verdict
