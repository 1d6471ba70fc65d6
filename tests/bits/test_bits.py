"""`mode="bits"`: each rule that can say "the same bits", with a near miss."""

import json

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

import warpproof as wp
from examples import tunable
from tests.support import command, compare, module

BLAS, CUDNN = torch.backends.cuda.matmul, torch.backends.cudnn
ARRAYS = {"x": "f32[4]:in", "y": "f32[1]:out"}
LOAD = "ld.global.v4.f32 {%f1, %f2, %f3, %f4}, [%x];"


def bits(first, second, **options):
    bodies = (f"{LOAD} {body}; st.global.f32 [%y], %f9;" for body in (first, second))
    return compare(*bodies, ARRAYS, mode="bits", **options)


def twice(name, a, b, c):
    return f"{name}.f32 %f5, {a}, {b}; {name}.f32 %f9, %f5, {c}"


ZERO, MINUS_ZERO, THIRD = "0f00000000", "0f80000000", "0f3EAAAAAB"
SUM = twice("add.rn", "%f1", "%f2", "%f3")


@pytest.mark.parametrize(
    ("original", "same", "near_miss"),
    [
        (SUM, twice("add", "%f2", "%f1", "%f3"), twice("add.rn", "%f1", "%f3", "%f2")),
        ("sub.f32 %f9, %f1, %f2", "sub.rn.f32 %f9, %f1, %f2", "sub.f32 %f9, %f2, %f1"),
        ("add.f32 %f9, %f1, %f2", "add.rn.f32 %f9, %f1, %f2", "add.rz.f32 %f9, %f1, %f2"),
        ("add.f32 %f9, %f1, %f2", "add.f32 %f9, %f2, %f1", "add.ftz.f32 %f9, %f1, %f2"),
        ("fma.rn.f32 %f9, %f1, %f2, %f3", "fma.rn.f32 %f9, %f2, %f1, %f3", "fma.rn.f32 %f9, %f1, %f3, %f2"),
        (twice("max", "%f1", "%f2", "%f3"), twice("max", "%f3", "%f1", "%f2"), "max.f32 %f5, %f1, %f2; max.NaN.f32 %f9, %f5, %f3"),
        (twice("min", "%f1", "%f2", "%f1"), "min.f32 %f9, %f2, %f1", "max.f32 %f5, %f1, %f2; min.f32 %f9, %f5, %f1"),
        (twice("add.rn", "%f1", ZERO, "%f2"), twice("add.rn", "%f1", "%f2", ZERO), "add.rn.f32 %f9, %f1, %f2"),
        (twice("add.rn", "%f1", ZERO, "%f2"), twice("add.rn", ZERO, "%f2", "%f1"), twice("add.rn", "%f1", "%f2", MINUS_ZERO)),
        (f"add.rn.f32 %f9, %f1, {THIRD}", "div.rn.f32 %f5, 1.0, 3.0; add.rn.f32 %f9, %f1, %f5", "rcp.approx.f32 %f5, 3.0; add.rn.f32 %f9, %f1, %f5"),
        ("mul.rn.f32 %f5, %f1, %f2; add.rn.f32 %f9, %f5, %f3", "mul.rn.f32 %f5, %f1, %f2; add.f32 %f9, %f3, %f5", "fma.rn.f32 %f9, %f1, %f2, %f3"),
        ("mov.f32 %f9, %f1", "mov.b32 {%h1, %h2}, %f1; mov.b32 %f9, {%h1, %h2}", "cvt.rn.f16.f32 %h1, %f1; cvt.f32.f16 %f9, %h1"),
        (f"fma.rn.f32 %f9, {ZERO}, {ZERO}, %f1", f"fma.rn.f32 %f5, {ZERO}, {ZERO}, %f1; fma.rn.f32 %f9, {ZERO}, {ZERO}, %f5", "mov.f32 %f9, %f1"),
    ],
)  # fmt: skip
def test_rules_and_near_misses(original, same, near_miss):
    assert bits(original, same).verdict == "bit-identical"
    assert bits(original, near_miss).verdict == "bits-differ"


def test_another_order_has_trees_and_a_witness():
    report = bits(SUM, twice("add.rn", "%f1", "%f3", "%f2"))
    assert "another order of summation" in report.summary
    assert set(report.finding.trees) == {"reference", "candidate"}
    a, b, c = (torch.tensor(report.witness.inputs["x"][n]) for n in range(3))
    assert (report.witness.reference, report.witness.candidate) == ((a + b) + c, (a + c) + b)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ("fma.rn.f32 %f9, %f1, %f2, %f3", "a fused multiply-add in the candidate"),
        ("mul.rn.f32 %f5, %f1, %f2; cvt.rn.f16.f32 %h1, %f5; cvt.rn.f16.f32 %h2, %f3; add.rn.f16 %h1, %h1, %h2; cvt.f32.f16 %f9, %h1", "f16"),
    ],
)  # fmt: skip
def test_the_reason_in_words(other, words):
    assert words in bits("mul.rn.f32 %f5, %f1, %f2; add.rn.f32 %f9, %f5, %f3", other).summary


@pytest.mark.parametrize(
    ("name", "verdict"), [("sqrt.rn", "bit-identical"), ("ex2.approx", "bits-differ")]
)
def test_approximations_carry_their_architecture(tmp_path, name, verdict):
    text = module(f"{LOAD} {name}.f32 %f9, %f1; st.global.f32 [%y], %f9;", ARRAYS)
    for target in ("sm_80", "sm_90a"):
        (tmp_path / f"{target}.ptx").write_text(text.replace("sm_90a", target))
    launch = {"arrays": [f"{k}={v}" for k, v in ARRAYS.items()], "params": ["ptr:x", "ptr:y"]}
    assert wp.compare(*sorted(tmp_path.iterdir()), mode="bits", **launch).verdict == verdict


@pytest.mark.parametrize(("type", "verdict"), [("u32", "bit-identical"), ("f32", "bits-differ")])
def test_unordered_float_atomics_do_not_even_match_themselves(type, verdict):
    body = f"ld.global.{type} %r1, [%x_t]; red.global.add.{type} [%y], %r1;"
    arrays = {"x": f"{type}[4]:in", "y": f"{type}[1]:zeros"}
    assert compare(body, body, arrays, mode="bits", block=4).verdict == verdict


def test_one_element_of_many_is_not_proved_by_the_others():
    def body(odd):
        return f"""mov.f32 %f2, 1.0; ld.global.f32 %f1, [%x_t]; setp.eq.u32 %p1, %g, {odd};
            {"fma.rn.f32 %f2, %f2, %f1, %f1;" * 30} @%p1 add.rn.f32 %f2, %f2, {ZERO};
            st.global.f32 [%y_t], %f2;"""

    arrays, launch = {"x": "f32[2048]:in", "y": "f32[2048]:out"}, {"block": 256, "grid": 8}
    assert compare(body(5000), body(6000), arrays, mode="bits", **launch).elements_checked == 2048
    assert "`y[1777]`" in compare(body(5000), body(1777), arrays, mode="bits", **launch).summary


@pytest.mark.parametrize("arch", ["sm_80", "gfx942"])
def test_tiles_keep_a_products_bits_and_a_split_does_not(arch):
    def matmul(**config):
        return lambda a, b: tunable.matmul(a, b, **config)

    examples = torch.empty(32, 64).half(), torch.empty(64, 32).half()
    wp.assert_equivalent(
        matmul(), matmul(BLOCK_K=16, num_warps=2), *examples, mode="bits", arch=arch
    )
    report = wp.compare(matmul(), matmul(SPLIT_K=2), *examples, mode="bits", arch=arch)
    assert report.verdict == "bits-differ" and report.witness
    assert "tensor core" in str(report.finding.trees["candidate"])


@triton.jit
def divided_kernel(x, y, n, MASK: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(y + at, tl.load(x + at // (n & MASK)))


@pytest.mark.parametrize("mask", [255, -1])
def test_amds_division_of_integers_has_a_known_result(mask):
    def divided(x):
        divided_kernel[(1,)](x, y := torch.empty_like(x), 7, mask, num_warps=1)
        return y

    sides = lambda x: x[torch.arange(64) // 7], divided
    assert (
        wp.compare(*sides, torch.empty(64), mode="bits", arch="gfx942").verdict == "bit-identical"
    )


def test_a_pytorch_operator_matches_only_itself():
    x = torch.empty(2, 64)
    assert (
        wp.compare(lambda x: x.sum(1), lambda x: x.sum(1), x, mode="bits").verdict
        == "bit-identical"
    )
    assert (
        wp.compare(lambda x: x.sum(1), lambda x: x[None].sum(2)[0], x, mode="bits").verdict
        == "unknown"
    )
    assert wp.compare(lambda x: x.sum(1), tunable.row_sum, x, mode="bits").verdict == "unknown"


def with_setting(owner, name, value, function):
    def changed(*arguments):
        before = getattr(owner, name)
        setattr(owner, name, value)
        try:
            return function(*arguments)
        finally:
            setattr(owner, name, before)

    return changed


def convolved(a, b):
    return F.conv1d(a[None], b[..., None])


@pytest.mark.parametrize(
    ("owner", "name", "value", "function"),
    [
        (BLAS, "allow_tf32", True, torch.mm),
        (BLAS, "allow_tf32", True, lambda a, b: torch.addmm(a, a, b)),
        (BLAS, "allow_tf32", True, lambda a, b: torch.mv(a, b[0])),
        (BLAS, "allow_fp16_reduced_precision_reduction", False, lambda a, b: a.half() @ b.half()),
        (BLAS, "allow_fp16_accumulation", True, lambda a, b: a.half() @ b.half()),
        (CUDNN, "allow_tf32", False, convolved),
        (CUDNN, "benchmark", True, convolved),
        (CUDNN, "deterministic", True, convolved),
        (CUDNN, "enabled", False, lambda a, b: F.batch_norm(a, None, None, training=True)),
    ],
)
def test_an_operator_matches_only_under_the_same_settings(owner, name, value, function):
    changed = with_setting(owner, name, value, function)
    examples = torch.empty(4, 4), torch.empty(4, 4)
    assert wp.compare(changed, changed, *examples, mode="bits").verdict == "bit-identical"
    assert wp.compare(function, changed, *examples, mode="bits").verdict == "unknown"
    sides = torch.add, with_setting(owner, name, value, torch.add)
    assert wp.compare(*sides, *examples, mode="bits").verdict == "bit-identical"


def under_autocast(x):
    with torch.autocast("cuda", torch.float16):
        return (x.view(4, 4) @ x.view(4, 4)).float()


def into_a_transpose(x):
    return torch.mm(x.view(4, 4), x.view(4, 4), out=x.new_empty(4, 4).T)


def angles(x):
    return torch.arange(16, device=x.device) * 0.37


COSINES = torch.cos(torch.arange(16) * 0.37).tolist()


@pytest.mark.parametrize(
    ("original", "near_miss"),
    [
        (lambda x: x[1:].sum(), lambda x: x[1:].clone().sum()),
        (lambda x: x[1:].softmax(0), lambda x: x[1:].clone().softmax(0)),
        (lambda x: x.view(4, 4) @ x.view(4, 4), under_autocast),
        (lambda x: x.view(4, 4) @ x.view(4, 4), into_a_transpose),
        (lambda x: x / 3, lambda x: x / torch.full_like(x, 3)),
        (lambda x: x * angles(x).cos(), lambda x: x * x.new_tensor(COSINES)),
        (lambda x: x * angles(x).cos_(), lambda x: x * x.new_tensor(COSINES)),
    ],
)
def test_what_else_picks_an_operators_kernel(original, near_miss):
    x = torch.empty(16)
    assert wp.compare(original, original, x, mode="bits").verdict == "bit-identical"
    assert wp.compare(original, near_miss, x, mode="bits").verdict in ("unknown", "unsupported")


def test_a_sum_on_the_cpu_is_not_the_gpus():
    def on(device):
        return lambda x: x.to(device).sum().cuda()

    x = torch.empty(16)
    assert wp.compare(on("cpu"), on("cpu"), x, mode="bits").verdict == "bit-identical"
    report = wp.compare(on("cpu"), on("cuda"), x, mode="bits")
    assert report.verdict == "unknown" and "devices=['cpu'] in the reference" in report.summary


def test_exact_operators_on_constants_give_constants():
    values = (torch.arange(16) * 0.37).tolist()
    sides = lambda x: x * torch.cat([angles(x)]), lambda x: x * x.new_tensor(values)
    assert wp.compare(*sides, torch.empty(16), mode="bits").verdict == "bit-identical"


@pytest.mark.parametrize(
    ("function", "backward"),
    [
        (lambda x: x.cumsum(-1), False),
        (lambda x: x.clone().index_add_(-1, torch.tensor([0, 0, 1, 1]), x), False),
        (lambda x: F.conv_transpose2d(x, x), False),
        (lambda x: F.conv2d(x, x), True),
        (lambda x: F.adaptive_avg_pool2d(x, 3), True),
        (lambda x: F.pad(x, (1, 1, 1, 1), "reflect"), True),
        (lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"), True),
    ],
)
def test_an_operator_that_adds_by_atomics_does_not_match_itself(function, backward):
    report = wp.compare(function, function, torch.empty(1, 1, 4, 4), mode="bits", backward=backward)
    assert report.verdict == "unsupported" and "an order that varies" in report.summary


def test_cudnn_has_a_fixed_order_when_it_is_asked_to():
    function = with_setting(CUDNN, "deterministic", True, lambda x: F.conv_transpose2d(x, x))
    report = wp.compare(function, function, torch.empty(1, 1, 4, 4), mode="bits")
    assert report.verdict == "bit-identical"


def test_ptxas_works_out_the_reciprocal_of_a_literal():
    literal, divide = "div.full.f32 %f9, %f1, 7.0", "div.full.f32 %f9, %f1, %f5"
    given = {"parameters": {".param .f32 n": "float:7"}}
    assert bits(literal, f"mov.f32 %f5, 7.0; {divide}", **given).verdict == "bit-identical"
    report = bits(literal, f"ld.param.f32 %f5, [n]; {divide}", **given)
    assert report.verdict == "unknown" and "on a constant" in report.summary


@pytest.mark.parametrize(("name", "verdict"), [("rn", "bit-identical"), ("approx", "bits-differ")])
def test_an_approximation_of_constants_is_no_known_integer(name, verdict):
    whole = f"div.{name}.f32 %f5, 49.0, 49.0; cvt.rzi.s32.f32 %r1, %f5"
    assert bits(f"{whole}; cvt.rn.f32.s32 %f9, %r1", "mov.f32 %f9, 1.0").verdict == verdict
    indexed = f"{whole}; mad.wide.s32 %rd1, %r1, 4, %x; ld.global.f32 %f9, [%rd1]"
    assert bits(indexed, "mov.f32 %f9, %f2").verdict == verdict
    counted = (
        f"{whole}; mad.wide.s32 %rd1, %r1, 4, %y; st.global.f32 [%rd1+-4], %f1; mov.f32 %f9, %f1"
    )
    assert bits(counted, "mov.f32 %f9, %f1").verdict == verdict.replace("bits-differ", "unknown")


@pytest.mark.parametrize(
    ("test", "verdict"),
    [
        ("lt.f32 %p1, %f5, 8.001", "bit-identical"),
        ("le.f32 %p1, %f5, 8.0", "bits-differ"),
        ("ne.f32 %p1, %f5, 9.0", "bit-identical"),
        ("ne.f32 %p1, %f5, 8.000001", "bits-differ"),
    ],
)
def test_a_test_of_an_approximation_is_decided_only_beyond_its_error(test, verdict):
    chosen = f"ex2.approx.f32 %f5, 3.0; setp.{test}; selp.f32 %f9, %f1, %f2, %p1"
    assert bits(chosen, "mov.f32 %f9, %f1").verdict == verdict


def test_wmma_on_tf32_is_not_one_step_of_mma():
    def listed(register, count):
        return "{" + ", ".join([register] * count) + "}"

    start, results = "ld.global.b32 %r1, [%x]; mov.f32 %f1, 0.0;", "%f9, %f10, %f11, %f12"
    a, types = listed("%r1", 4), "f32.tf32.tf32.f32"
    mma = f"mma.sync.aligned.m16n8k8.row.col.{types} {{{results}}}, {a}, {listed('%r1', 2)}, {listed('%f1', 4)}"
    wmma = f"wmma.mma.sync.aligned.row.col.m16n16k8.{types} {{{results}, %f13, %f14, %f15, %f16}}, {a}, {a}, {listed('%f1', 8)}"
    bodies = (f"{start} {it}; st.global.f32 [%y_t], %f9;" for it in (mma, wmma))
    report = compare(*bodies, ARRAYS | {"y": "f32[32]:out"}, mode="bits", block=32)
    assert report.verdict == "bits-differ" and "other tensor cores" in report.summary


def test_the_command_draws_both_trees(tmp_path):
    launch = (
        "compare tests/kernels/waves.amdgcn tests/kernels/waves.amdgcn --kernel2 sum_permutes"
        " --block2 64 -a x=f32[100]:in -a y=f32[1]:out -p ptr:x -p ptr:y -p int:100 --mode bits"
    )
    done = command(launch, "--html", tmp_path / "page.html")
    assert done.returncode == 1 and done.stdout.startswith("bits-differ")
    trees = json.loads(command(launch, "--json").stdout)["finding"]["trees"]
    for tree in trees.values():
        assert (
            tree["label"] in done.stdout and tree["label"] in (tmp_path / "page.html").read_text()
        )
    assert len(trees) == 2


@pytest.mark.parametrize(
    ("add", "verdict"), [("add.rn.ftz", "bit-identical"), ("add.rn", "bits-differ")]
)
def test_an_atomic_sum_in_global_memory_flushes(add, verdict):
    plain = f"{LOAD} ld.global.f32 %f5, [%y]; {add}.f32 %f5, %f5, %f1; st.global.f32 [%y], %f5;"
    atomic, arrays = f"{LOAD} red.global.add.f32 [%y], %f1;", ARRAYS | {"y": "f32[1]:inout"}
    assert compare(plain, atomic, arrays, mode="bits").verdict == verdict
