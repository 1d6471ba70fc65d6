"""Runs on concrete values: data-dependent kernels, schedules, faults, inputs and outputs."""

import json

import numpy as np
import pytest

import warpproof as wp
from tests import support
from tests.support import EXAMPLES, KERNELS, command

CONCRETE = KERNELS / "concrete.ptx"
SCHEDULES = ["lockstep", "run-until-blocked", "sequential", "random"]
every_schedule = pytest.mark.parametrize("schedule", SCHEDULES)


def launch(kernel, arrays, *more, **options):
    params = [f"ptr:{it.partition('=')[0]}" for it in arrays.split()] + list(more)
    return wp.run(CONCRETE, kernel=kernel, arrays=arrays.split(), params=params, **options)


@every_schedule
def test_a_histogram(schedule):
    arrays = "x=i32[300]:in bins=i32[16]:zeros"
    result = launch("histogram", arrays, "int:300", grid=2, block=40, schedule=schedule)
    assert result.report.verdict == "ran"
    assert result.arrays["bins"].tolist() == np.bincount(result.arrays["x"] % 16).tolist()


@every_schedule
def test_a_sort(schedule):
    x = np.random.default_rng(0).normal(size=64).astype(np.float32)
    result = launch("bitonic_sort", "x=f32[64]:inout", block=64, load={"x": x}, schedule=schedule)
    assert (result.report.verdict, result.arrays["x"].tolist()) == ("ran", sorted(x))


def compacted(**options):
    result = launch(
        "compact", "x=f32[96]:in kept=f32[96]:out n=i32[1]:zeros", grid=2, block=48, **options
    )
    assert result.report.verdict == "ran"
    return result.arrays["kept"][: result.arrays["n"][0]].tolist(), result.arrays["x"]


@every_schedule
def test_compaction_is_right_and_repeatable(schedule):
    kept, x = compacted(schedule=schedule, seed=3)
    assert sorted(kept) == sorted(x[x > 0])
    assert compacted(schedule=schedule, seed=3)[0] == kept


def test_the_random_schedule_follows_its_seed():
    load = {"x": np.arange(1.0, 97)}
    orders = {tuple(compacted(schedule="random", seed=seed, load=load)[0]) for seed in range(3)}
    assert len(orders) == 3


@every_schedule
@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [("locked", "ran"), ("unlocked", "race"), ("never_unlocked", "deadlock")],
)
def test_spin_locks(kernel, verdict, schedule):
    result = launch(
        kernel, "lock=i32[1]:zeros total=i32[1]:zeros", grid=2, block=6, schedule=schedule
    )
    assert result.report.verdict == verdict
    assert verdict != "ran" or result.arrays["total"][0] == 30


@every_schedule
def test_a_block_may_wait_for_a_later_one(schedule):
    result = launch("hand_over", "flag=i32[1]:zeros data=i32[2]:out", grid=3, schedule=schedule)
    assert (result.report.verdict, result.arrays["data"].tolist()) == ("ran", [42, 42])


SHARED = ".shared .align 4 .b32 s[32], next[32];"


@every_schedule
@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ("st.global.u32 [%y], %t;", "race", "`y[0]`"),
        ("st.global.u32 [%y_t+4], %t;", "out-of-bounds", "`y` has 128 bytes"),
        ("ld.global.u32 %r1, [%y+2];", "misaligned", "not aligned to 4"),
        ("ld.shared.u32 %r1, [s+128]; ld.shared.u32 %r1, [next];", "out-of-bounds", "`s` has"),
        ("mov.u64 %rd1, s; ld.global.u32 %r1, [%rd1];", "out-of-bounds", "pointer to shared"),
        ("ld.shared.u32 %r1, [s]; st.global.u32 [%y_t], %r1;", "uninitialized", "`s[0]`"),
        ("setp.eq.u32 %p1, %t, 3; @%p1 trap;", "trap", "trap"),
        ("setp.lt.u32 %p1, %t, 3; @%p1 bar.sync 0; bar.sync 1;", "deadlock", ""),
    ],
)
def test_faults_are_those_of_analyze(body, verdict, words, schedule):
    given = {"arrays": {"y": "u32[32]:out"}, "top": SHARED, "block": 32}
    report = support.run(body, **given, schedule=schedule).report
    assert report.verdict == support.analyze(body, **given).verdict == verdict
    assert words in report.summary


def test_inputs_follow_the_seed_and_a_huge_array_costs_nothing():
    def first(seed, length):
        body = "ld.global.f32 %f1, [%x_t]; st.global.f32 [%y_t], %f1;"
        arrays = {"x": f"f32[{length}]:in", "y": "f32[8]:out"}
        return support.run(body, arrays, block=8, seed=seed).arrays["y"].tolist()

    assert first(1, 8) == first(1, 1 << 31) != first(2, 8)
    assert len(set(first(1, 8))) == 8 and max(map(abs, first(1, 8))) <= 1


def test_what_nothing_wrote_is_nan_and_is_counted():
    result = support.run("st.global.f32 [%y], 1.5;", {"y": "f32[3]:out"})
    assert str(result.arrays["y"].tolist()) == "[1.5, nan, nan]"
    assert result.report.notes == ["Nothing wrote 2 of the 3 elements of `y`."]


def test_a_symbolic_parameter_gets_a_value():
    body = "ld.param.f32 %f1, [a]; st.global.f32 [%y], %f1;"
    given = body, {"y": "f32[1]:out"}, "", {".param .b32 a": "sym:a"}
    assert support.run(*given, load={"a": 2.5}).arrays["y"][0] == 2.5
    assert 0 < abs(support.run(*given).arrays["y"][0]) <= 1


def test_an_array_with_only_a_width_takes_the_kernels_type():
    arrays, params = ["x:0:4:8:in", "y:64:4:8:out"], ["ptr:x", "ptr:y", "int:8"]
    result = wp.run(EXAMPLES / "softmax.ptx", kernel="softmax_naive", arrays=arrays, params=params)
    assert result.arrays["y"].sum() == pytest.approx(1)


def test_a_saved_witness_shows_its_difference(tmp_path):
    case, witness = "examples/softmax.toml --case rescaling --json", tmp_path / "w.npz"
    found = json.loads(command(f"diff {case} --witness", witness).stdout)["witness"]
    for side in ("reference", "candidate"):
        done = command(
            f"run {case} --side {side} --replay", witness, "--save", f"y={tmp_path}/y.npy"
        )
        assert (done.returncode, json.loads(done.stdout)["verdict"]) == (0, "ran")
        assert np.load(tmp_path / "y.npy").flat[found["index"]] == pytest.approx(found[side], 1e-5)


def test_a_report_says_whether_rounding_hides_its_witness():
    arrays = {"x": "f32[1]:in", "y": "f32[1]:out"}
    body = "ld.global.f32 %f1, [%x]; {} st.global.f32 [%y], %f1;"
    shown = support.compare(body.format(""), body.format("add.f32 %f1, %f1, 1.0;"), arrays)
    assert shown.notes == ["With a GPU's rounding, it is 1.0 and 2.0."]
    tiny = "mul.f32 %f1, %f1, 0f20000000; mul.ftz.f32 %f1, %f1, 0f1E000000;"
    hidden = support.compare(
        body.format(tiny), body.format(tiny + "add.f32 %f1, %f1, %f1;"), arrays
    )
    assert hidden.verdict == "different"
    assert hidden.warnings[0].startswith("Rounding hides the difference")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--load x={}/missing.npy", "cannot read it"),
        ("--load x={}/text.npy", "not a whole .npy file"),
        ("--load x={}/short.npy", "has 800 elements, but 3 were given"),
        ("--load z={}/short.npy", "the inputs are: x, y"),
        ("--load x", "write NAME=FILE.npy"),
        ("--replay {}/short.npy", "not a whole .npz file"),
        ("--save z={}/z.npy", "no array or variable is named `z`"),
        ("--load x={0}/short.npy --save y={0}/short.npy", "this run reads that file"),
        ("--schedule fair", "use lockstep"),
        ("--watch y[9,0]", "outside `y[4,200]`"),
        ("--filter thread=1", "needs --trace"),
        ("--trace {}/short.npy --filter colour=red", "KEY=VALUE"),
        ("--trace {}/short.npy --filter line=1", "no instruction is at"),
        ("--case without", "pick one case"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(flags, words, tmp_path):
    np.save(tmp_path / "short.npy", np.ones(3))
    (tmp_path / "text.npy").write_text("1 2 3")
    done = command(f"run examples/softmax.toml --case online {flags.format(tmp_path)}")
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
    assert np.load(tmp_path / "short.npy").tolist() == [1, 1, 1]


def test_a_device_keeps_its_memory_and_variables_between_launches():
    device = wp.Device()
    x, bins, seen = (device.allocate(n, "i32") for n in (50, 16, 1))
    device.write(x, np.arange(50))
    assert device.launch(CONCRETE, "histogram", 1, 32, x, bins, 50).verdict == "ran"
    device.write(bins, 0)
    for _ in range(2):
        assert device.launch(CONCRETE, "histogram", 2, 32, x, bins, 50).verdict == "ran"
    assert device.read(bins).tolist() == [8, 8] + [6] * 14
    device.launch(CONCRETE, "count_launches", 1, 1, seen, globals={"stride": 5})
    device.launch(CONCRETE, "count_launches", 1, 1, seen)
    assert device.read(seen).tolist() == [10]
    assert device.launch(CONCRETE, "histogram", 1, 32, x, bins, 51).verdict == "out-of-bounds"
    unwritten = device.allocate(50, "i32")
    assert (
        device.launch(CONCRETE, "histogram", 1, 32, unwritten, bins, 50).verdict == "uninitialized"
    )
    with pytest.raises(wp.InputError, match="not all integers"):
        device.write(seen, 0.5)
