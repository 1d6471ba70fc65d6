"""A read that races is excused only if nothing can depend on its value."""

import pytest

from tests import support

ARRAYS = {"y": "u32[5]:inout", "z": "u32[32]:inout"}
SHARED = ".shared .align 4 .b8 s[128];"
CLAMPED = """min.u32 %r0, %g, 4; mad.wide.u32 %rd0, %r0, 4, %y; ld.global.u32 %r1, [%rd0];
setp.lt.u32 %p0, %g, 5; add.u32 %r2, %r1, 1; @%p0 st.global.u32 [%rd0], %r2;
mov.u32 %r3, s; mad.lo.u32 %r3, %t, 4, %r3; setp.eq.u32 %p1, %t, 20;"""


@pytest.mark.parametrize(
    ("use", "verdict"),
    [
        ("", "clean"),
        ("selp.b32 %r4, %r1, 0, %p0; st.global.u32 [%z_t], %r4;", "clean"),
        ("st.shared.u32 [%r3], %r1;", "clean"),
        ("shfl.sync.idx.b32 %r4, %r1, 4, 31, -1; st.global.u32 [%z_t], %r4;", "clean"),
        ("shfl.sync.idx.b32 %r4, %r1, 5, 31, -1; st.global.u32 [%z_t], %r4;", "race"),
        ("@%p1 st.global.u32 [%z_t], %r2;", "race"),
        ("@%p1 st.global.u8 [%z_t], %r1;", "race"),
        ("sub.u32 %r4, %r1, %r1; st.global.u32 [%z_t], %r4;", "race"),
        ("red.global.add.u32 [%z], %r1;", "race"),
        ("st.shared.u32 [%r3], %r1; bar.sync 0; ld.shared.u32 %r4, [s+80];"
         "st.global.u32 [%z_t], %r4;", "race"),
        ("setp.eq.u32 %p2, %r1, 7; @%p2 st.global.u32 [%z_t], 1;", "race"),
        ("and.b32 %r4, %r1, 1; mad.wide.u32 %rd1, %r4, 4, %z; @%p1 ld.global.u32 %r5, [%rd1];",
         "race"),
        ("@%p1 st.global.u32 [%y], 0;", "race"),
    ],
)  # fmt: skip
def test_only_a_value_that_goes_nowhere_is_excused(use, verdict):
    report = support.analyze(CLAMPED + use, ARRAYS, SHARED, block=32)
    assert report.verdict == verdict, report.summary
    if verdict == "clean":
        assert "never used" in report.warnings[0]
    else:
        assert len(report.finding.events) == 2


@pytest.mark.parametrize(
    "body",
    [
        "@!%p0 ld.global.u32 %r1, [%y]; add.u32 %r2, %r1, 1; @%p0 st.global.u32 [%y], 1;",
        "ld.global.u32 %r9, [%y]; @%p0 st.global.u32 [%y], 1;",
        "ld.global.u32 %r1, [%y]; add.u32 %r2, %r1, 1; @%p0 red.global.add.u32 [%y], %r2;",
    ],
    ids=["the writer does not read", "no thread needs the load", "the write is atomic"],
)
def test_only_a_copy_of_the_writers_own_read_is_excused(body):
    assert support.analyze(f"setp.eq.u32 %p0, %t, 0; {body}", ARRAYS, block=32).verdict == "race"


def test_a_value_that_is_printed_is_used():
    top = SHARED + ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);"
    printed = """.local .align 8 .b8 own[8]; st.local.u32 [own], %r1; cvta.local.u64 %rd1, own;
        { .param .b64 a, b; .param .b32 r; st.param.b64 [a], %z; st.param.b64 [b], %rd1;
        call.uni (r), vprintf, (a, b); }"""
    assert support.analyze(CLAMPED + printed, ARRAYS, top, block=32).verdict == "race"


def test_an_array_that_is_not_compared_still_counts():
    candidate = CLAMPED + "@%p1 st.global.u32 [%z_t], %r1;"
    report = support.compare(CLAMPED, candidate, ARRAYS, SHARED, block=32, check=["y"])
    assert (report.verdict, report.side) == ("race", "candidate")
    assert "thread 20 reads" in [it.action for it in report.finding.events]


def test_the_other_threads_still_give_their_values():
    plain = "ld.global.u32 %r1, [%y_t]; add.u32 %r1, %r1, {}; st.global.u32 [%y_t], %r1;"
    for step, verdict in [(1, "equivalent"), (2, "different")]:
        launches = {"block": 5, "block2": 4, "grid2": 8}
        report = support.compare(plain.format(step), CLAMPED, ARRAYS, SHARED, **launches)
        assert report.verdict == verdict


@pytest.mark.parametrize(
    ("update", "verdict"),
    [
        ("again: add.u32 %r2, %r1, 1; atom.global.cas.b32 %r3, [%y], %r1, %r2;"
         "setp.ne.u32 %p0, %r3, %r1; mov.u32 %r1, %r3; @%p0 bra again;", "clean"),
        ("atom.global.cas.b32 %r3, [%y], %r1, %t;", "race"),
        ("setp.eq.u32 %p0, %t, 0; @%p0 atom.global.cas.b32 %r3, [%y], 0, 1;"
         "st.global.u32 [%z_t], %r1;", "race"),
    ],
)  # fmt: skip
def test_the_load_before_a_loop_of_compare_and_swap_is_no_alarm(update, verdict):
    report = support.analyze(f"ld.global.u32 %r1, [%y]; {update}", ARRAYS, block=32)
    assert report.verdict == verdict
