"""Arrays, parameters, grids, the choice of blocks, and limits."""

import pytest

from tests import support
from warpproof import InputError

COPY = "ld.global.f32 %f1, [%x_t]; st.global.f32 [%y_t], %f1;"
XY = {"x": "f32[64]:in", "y": "f32[64]:out"}
Y = {"y": "u32[4]:out"}


def test_blocks_race_with_each_other():
    report = support.analyze("st.global.u32 [%y], %g;", Y, grid=2)
    assert (report.verdict, report.finding.advice) == (
        "race",
        "Only a release and an acquire can order two blocks of one launch.",
    )


def test_the_first_and_last_blocks_of_a_large_grid_race():
    body = "rem.u32 %r1, %g, 39999; mad.wide.u32 %rd1, %r1, 4, %y; st.global.u32 [%rd1], %g;"
    arrays = {"y": "u32[40000]:out"}
    assert support.analyze(body, arrays, grid=1250, block=32).verdict == "race"
    assert support.analyze(body, arrays, grid=1249, block=32).verdict == "clean"


@pytest.mark.parametrize(
    ("blocks", "verdict"),
    [("all", "out-of-bounds"), ("first", "clean"), ("1", "clean"), ("last", "out-of-bounds")],
)
def test_chosen_blocks_alone_are_run(blocks, verdict):
    report = support.analyze(COPY, XY, grid=3, block=32, blocks=blocks)
    assert report.verdict == verdict
    assert verdict != "clean" or "only" in report.summary


def test_sides_that_are_tiled_differently_compare_what_both_write():
    report = support.compare(COPY, COPY, XY, grid=2, block=32, grid2=4, block2=16, blocks="last")
    assert (report.verdict, report.elements_checked, report.elements_total) == (
        "equivalent",
        16,
        32,
    )


def test_comparing_no_element_is_unknown():
    report = support.compare(COPY, COPY, XY, grid=2, block=32, grid2=4, block2=16, blocks="1")
    assert (report.verdict, report.elements_checked) == ("unknown", 0)


def test_an_element_that_one_side_leaves_out_is_a_difference():
    report = support.compare(COPY, COPY, XY, block=64, block2=63)
    assert (report.verdict, report.witness.element) == ("different", "y[63]")
    assert report.witness.candidate is None


def test_a_huge_array_costs_nothing_until_it_is_touched():
    arrays = {"x": "f32[17179869184]:in", "y": "f32[17179869184]:out"}
    assert support.compare(COPY, COPY, arrays, block=32).elements_checked == 32


def test_a_grid_too_large_to_finish_is_refused_early():
    report = support.analyze("", grid=2**31 - 1, block=1024)
    assert report.verdict == "unknown"
    assert "too large" in report.summary and "--blocks" in report.finding.advice


def test_a_grid_past_the_limits_of_cuda_cannot_be_launched():
    assert support.analyze("", grid=(1, 70000)).verdict == "unable-to-launch"
    report = support.analyze("", grid=(1, 70000), blocks="first")
    assert report.verdict == "clean" and "would refuse" in report.warnings[0]


ENDLESS = "mov.u64 %rd1, 1; ld.global.f32 %f1, [%x]; L: add.u64 %rd1, %rd1, 2; {} "
ENDLESS += "setp.ne.u64 %p1, %rd1, 0; @%p1 bra L;"


def test_the_time_limit_says_how_far_the_run_got():
    report = support.analyze(ENDLESS.format(""), XY, timeout=0.2)
    assert report.verdict == "unknown"
    assert "time limit" in report.summary and "0 of 1 block" in report.summary


def test_the_memory_limit_stops_a_run():
    report = support.analyze(ENDLESS.format("add.f32 %f1, %f1, %f1;"), XY, max_memory=1)
    assert report.verdict == "unknown" and "memory limit" in report.summary


def test_a_loop_that_cannot_end_is_a_deadlock():
    assert support.analyze("L: bra L;").verdict == "deadlock"


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("ld.global.u32 %r1, [%y+16];", "out-of-bounds"),
        ("ld.global.u32 %r1, [%y+-4];", "out-of-bounds"),
        ("ld.shared.u32 %r1, [%y];", "out-of-bounds"),
        ("ld.global.v2.u32 {%r1, %r2}, [%y+4];", "misaligned"),
        ("st.global.u32 [%y], %r9;", "uninitialized"),
        ("ld.global.u32 %r1, [%y+4]; st.global.u32 [%y], %r1;", "uninitialized"),
        ("ld.global.u32 %r1, [%y+12];", "clean"),
        ("trap;", "trap"),
    ],
)
def test_memory_faults(body, verdict):
    assert support.analyze(body, Y).verdict == verdict


def test_a_fault_on_a_rare_input_comes_with_that_input():
    body = "ld.global.u32 %r1, [%x]; setp.eq.u32 %p1, %r1, 12345; @%p1 trap;"
    report = support.analyze(body, {"x": "u32[1]:in"})
    assert (report.verdict, report.witness.inputs) == ("trap", {"x": {0: 12345}})


def test_a_store_at_an_index_from_the_inputs_names_the_range_that_it_needs():
    body = "ld.global.u32 %r1, [%ids]; mad.wide.u32 %rd1, %r1, 4, %y; st.global.u32 [%rd1], 7;"
    report = support.analyze(body, Y | {"ids": "u32[1]:in"})
    assert report.verdict == "clean" and "`ids` from 0 to" in report.summary
    assert support.analyze(body, Y | {"ids": "u32[1]:in=3"}, print_outputs=1).outputs == {
        "y[3]": "7"
    }


def test_a_struct_is_laid_out_as_c_would():
    body = """ld.param.u16 %r1, [s]; ld.param.u64 %rd1, [s+8]; ld.param.u32 %r2, [s+20];
        st.global.v2.u32 [%rd1], {%r1, %r2};"""
    struct = {".param .align 8 .b8 s[24]": "struct:u16:7,ptr:y+8,float:1@20"}
    report = support.analyze(body, Y, parameters=struct, print_outputs=4)
    assert report.outputs == {"y[2]": "7", "y[3]": str(0x3F800000)}


def test_a_symbolic_parameter_is_in_the_witness():
    load = "ld.param.f32 %f1, [alpha]; {} st.global.f32 [%y], %f1;"
    alpha = {".param .f32 alpha": "sym:alpha"}
    report = support.compare(load.format(""), load.format("abs.f32 %f1, %f1;"), XY, "", alpha)
    assert report.witness.inputs["alpha"][0] == report.witness.reference < 0


def test_each_side_can_set_a_global():
    body, top = "ld.global.u32 %r1, [N]; st.global.u32 [%y], %r1;", ".global .u32 N;"
    assert support.outputs(body, Y, top=top) == {"y": ["::N"]}
    assert support.outputs(body, Y, top=".global .u32 N = 0;") == {"y": [0]}
    witness = support.compare(body, body, Y, top, globals={"N": 3}, globals2={"N": 4}).witness
    assert (witness.reference, witness.candidate) == (3, 4)


def test_only_the_arrays_named_are_compared():
    arrays, store = Y | {"z": "u32[1]:out"}, "st.global.u32 [%y], 1; st.global.u32 [%z], {};"
    sides = store.format(1), store.format(2)
    assert support.compare(*sides, arrays).verdict == "different"
    assert support.compare(*sides, arrays, check=["y"]).verdict == "equivalent"


def test_a_narrower_candidate_overflows_and_a_wider_one_is_not_blamed():
    square = "ld.global.f32 %f1, [%x]; {} st.global.f32 [%y], %f1;"
    narrow = "cvt.rn.f16.f32 %h1, %f1; mul.f16 %h1, %h1, %h1; cvt.f32.f16 %f1, %h1;"
    sides = square.format("mul.f32 %f1, %f1, %f1;"), square.format(narrow)
    assert support.compare(*sides, XY).warnings == []
    assert support.compare(*sides, XY, mode="floats").witness.candidate == "inf"
    assert support.compare(*sides[::-1], XY, mode="floats").verdict == "equivalent"


def test_each_barrier_is_needed_or_not():
    body = """mov.u32 %r1, s; mad.lo.u32 %r2, %t, 4, %r1; st.shared.u32 [%r2], %t;
        bar.sync 0;
        ld.shared.u32 %r3, [s];
        bar.sync 0;
        st.global.u32 [%y_t], %r3;"""
    report = support.analyze(body, Y, ".shared .u32 s[4];", block=4, barriers=True)
    first, second = report.barriers
    assert (first.needed, first.finding.verdict, second.needed) == (True, "race", False)
    assert second.location.line == first.location.line + 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 1025}, "past the limit of 1,024"),
        ({"block": "4,x"}, "not an integer"),
        ({"grid": 0}, "from 1"),
        ({"kernel": "other"}, "no kernel is named `other`; there are: k"),
        ({"blocks": "3"}, "outside the grid"),
        ({"globals": {"N": 1}}, "no variable is named `N`"),
        ({"parameters": {".param .f32 a": "int:1"}}, r"write float:1; the kernel is k\("),
        ({"parameters": {".param .u32 a": "float:1"}}, "an integer, not a float"),
        ({"parameters": {".param .u32 a": "ptr:y"}}, "it has 4 bytes"),
        ({"parameters": {".param .u8 a": "int:256"}}, "does not fit"),
        ({"parameters": {".param .u64 a": "ptr:z"}}, "no array is named `z`"),
        ({"parameters": {".param .u64 a": "7"}}, "use ptr:NAME"),
        ({"arrays": {"y": "f32[4]"}}, "should read like"),
        ({"arrays": {"y": "f33[4]:in"}}, "unknown type"),
        ({"arrays": {"y": "f32[4]:in=1,2"}}, "4 elements but 2 values"),
        ({"arrays": {"y": "f32[1099511627776]:in"}}, "past the limit of 256 GiB"),
    ],
)
def test_a_bad_launch_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        support.analyze("", **{"arrays": Y} | options)
