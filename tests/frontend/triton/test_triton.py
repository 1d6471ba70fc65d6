"""Triton host code, unedited. These run under two releases of Triton."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.tools.tensor_descriptor import TensorDescriptor

import warpproof as wp
from tests.support.scaling import X, double, scale, scale_kernel


def source_text(report):
    place = report.finding.events[0].location
    with open(place.source_file) as file:
        return file.readlines()[place.source_line - 1]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    "example", [X, torch.empty(300, dtype=torch.half)[3::3]], ids=["plain", "view"]
)
def test_a_kernel_is_proved_for_any_values(example, arch):
    report = wp.assert_equivalent(double, scale, example, arch=arch)
    assert (report.elements_checked, report.kernels) == (len(example), ["scale_kernel"])


def test_a_failed_assertion_shows_the_witness_and_the_line():
    with pytest.raises(
        AssertionError, match=r"(?s)`output\[0\]` is 2.0 in.*tl.store.*x\[0\] = 1.0"
    ):
        wp.assert_equivalent(double, lambda x: scale(x, 2.5), X)


def test_an_ignored_stride_is_a_difference():
    assert (
        wp.compare(double, lambda x: scale(x.as_strided([50], [1])), X[::2]).verdict == "different"
    )


def test_an_overrun_names_the_tensor_and_quotes_the_line():
    report = wp.analyze(lambda x: scale(x, count=101), X)
    assert report.verdict == "out-of-bounds" and "`x`" in report.summary
    assert "tl.load" in source_text(report)


def test_an_element_left_out_is_a_fault():
    assert wp.analyze(lambda x: scale(x, count=99), X).verdict == "uninitialized"
    report = wp.compare(double, lambda x: scale(x, count=99), X)
    assert (report.witness.element, report.witness.candidate) == ("output[99]", None)


def test_operators_come_before_between_and_after_launches():
    def candidate(x):
        return scale(scale(x + 1).exp(), 3.0).sum()

    report = wp.assert_equivalent(lambda x: 3 * (2 * x + 2).exp().sum(), candidate, X)
    assert report.operators == ["aten.add", "aten.exp", "aten.sum"]


class Shifted:
    def __init__(self, tensor, shift):
        self.base, self.dtype = tensor, tensor.dtype
        self.address = tensor.data_ptr() + shift

    def data_ptr(self):
        return self.address


@pytest.mark.parametrize(
    ("shift", "verdict"), [(4, "equivalent"), (0, "different"), (2, "unsupported")]
)
def test_an_argument_points_where_its_data_ptr_says(shift, verdict):
    def candidate(x):
        scale_kernel[(2,)](Shifted(x, shift), y := x.new_empty(99), 99, 2.0, 64)
        return y

    assert wp.compare(lambda x: double(x[1:]), candidate, X).verdict == verdict


def tuned(*blocks, heuristic=None):
    kernel = triton.heuristics(heuristic)(scale_kernel) if heuristic else scale_kernel
    return triton.autotune([triton.Config({"BLOCK": it}) for it in blocks], key=["n"])(kernel)


def test_every_config_is_checked_each_time():
    kernel = tuned(32, 64, 128)
    for _ in range(2):
        report = wp.assert_equivalent(double, lambda x: scale(x, kernel=kernel), X)
        assert ["BLOCK=128" in run.config for run in report.runs] == [False, False, True]


class Timing(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        config = self.configs[0]
        if len(self.configs) > 1:
            config = min(self.configs, key=lambda own: self._bench(*args, config=own, **kwargs))
        return self.fn.run(*args, **kwargs, **config.all_kwargs())


class Caching(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        config = self.cache.setdefault(args[2], self.configs[0])
        return self.fn.run(*args, **kwargs, **config.all_kwargs())


class Stubborn(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        config = vars(self).setdefault("chosen", self.configs[0])
        return self.fn.run(*args, **kwargs, **config.all_kwargs())


class Delegating(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)


class Remembering(triton.KernelInterface):
    def __init__(self, fn):
        self.fn, self.kept = fn, ({},)

    def run(self, *args, grid, warmup):
        if not (kept := self.kept[0]):
            kept["kernel"] = self.fn.run(*args, grid=grid, warmup=warmup)
        else:
            kept["kernel"][*grid, 1, 1](*args, self.fn.best_config.kwargs["BLOCK"], 1)


def in_two_blocks(launch):
    def candidate(x):
        launch(x, y := torch.zeros_like(x), 100, 2.0)
        return y

    return candidate


@pytest.mark.parametrize("kind", [Timing, Caching, Delegating, Remembering])
@pytest.mark.parametrize(("last", "verdict"), [(128, "equivalent"), (32, "different")])
def test_a_custom_autotuner_or_a_wrapper_hides_no_config(kind, last, verdict):
    kernel = tuned(64, last)
    if kind is Remembering:
        kernel = Remembering(kernel)
    else:
        kernel.__class__ = kind
    for _ in range(2):
        report = wp.compare(double, in_two_blocks(lambda *arguments: kernel[(2,)](*arguments)), X)
        assert [run.verdict for run in report.runs] == ["equivalent", verdict]


def test_a_config_that_an_autotuner_will_not_launch_is_not_proved():
    kernel = tuned(64, 32)
    kernel.__class__ = Stubborn
    report = wp.compare(double, in_two_blocks(lambda *arguments: kernel[(2,)](*arguments)), X)
    assert report.verdict == "unknown" and "did not launch BLOCK=32" in report.summary


def test_a_kernel_that_is_kept_from_an_autotuner_proves_no_other_config():
    kernel = Remembering(tuned(64, 32))
    candidate = in_two_blocks(lambda *arguments: kernel.run(*arguments, grid=(2,), warmup=False))
    for _ in range(2):
        report = wp.compare(double, candidate, X)
        assert report.verdict == "different" and "BLOCK=32" in report.summary


def test_a_fault_names_its_config():
    first, second = (
        tuned(32, 64),
        tuned(32, 128, 64, heuristic={"stride": lambda a: 1 - a["BLOCK"] // 128}),
    )

    def candidate(x):
        y, z = scale(x, kernel=first), torch.empty_like(x)
        second[(4,)](y, z, 100, 1.0)
        return z

    report = wp.compare(double, candidate, X)
    assert [run.verdict for run in report.runs] == ["equivalent", "different", "equivalent"]
    assert report.verdict == "different" and "BLOCK=128" in report.summary


@triton.jit
def matmul_kernel(a, b, c, length, N: tl.constexpr, K: tl.constexpr):
    rows, steps = tl.arange(0, N), tl.arange(0, K)
    total = tl.zeros((N, N), tl.float32)
    for start in range(0, length, K):
        inside = start + steps < length
        left = tl.load(a + rows[:, None] * length + start + steps, mask=inside[None], other=0.0)
        right = tl.load(b + (start + steps)[:, None] * N + rows, mask=inside[:, None], other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows[:, None] * N + rows, total)


@pytest.mark.parametrize(
    ("stages", "verdict"), [((2, 24), "equivalent"), ((24,), "unable-to-launch")]
)
def test_a_config_that_needs_too_much_shared_memory_is_unable_to_launch(stages, verdict):
    configs = [triton.Config({"K": 32}, num_stages=it) for it in stages]
    kernel = triton.autotune(configs, key=[])(matmul_kernel)

    def candidate(a, b):
        kernel[(1,)](a, b, c := a.new_empty(32, 32), 48, N=32)
        return c

    report = wp.compare(torch.mm, candidate, torch.empty(32, 48), torch.empty(48, 32))
    assert (report.verdict, (report.runs or [report])[-1].verdict) == (verdict, "unable-to-launch")
    assert "bytes of shared memory" in " ".join([report.summary, *report.warnings])


@triton.jit
def tile_kernel(source, y, rows, ON_DEVICE: tl.constexpr):
    if ON_DEVICE:
        source = tl.make_tensor_descriptor(source, [rows, 32], [32, 1], [16, 32])
    tile = source.load([tl.program_id(0) * 16, 0])
    tl.store(y + tl.program_id(0) * 32 + tl.arange(0, 32), tl.sum(tile, 0))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("on_device", [False, True])
def test_tensor_descriptors(arch, on_device):
    def candidate(x):
        triton.set_allocator(lambda size, *_: x.new_empty(size, dtype=torch.int8))
        source = x if on_device else TensorDescriptor.from_tensor(x, [16, 32])
        tile_kernel[(2,)](source, y := x.new_empty(2, 32), len(x), on_device)
        return y.sum(0)

    def verdict(rows):
        return wp.compare(
            lambda x: x[:rows].sum(0), candidate, torch.empty(21, 32), arch=arch
        ).verdict

    assert (verdict(21), verdict(20)) == ("equivalent", "different")


def wrapped(slope):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return scale(x)

        @staticmethod
        def backward(context, gradient):
            return scale(gradient, slope)

    return Double.apply


def test_gradients_are_compared_on_request():
    assert wp.compare(double, wrapped(2.0), X, backward=True).elements_checked == 200
    assert wp.compare(double, wrapped(3.0), X).verdict == "equivalent"
    assert wp.compare(double, wrapped(3.0), X, backward=True).witness.array == "grad_x"


@triton.jit
def pick_kernel(table, picks, y, AS_ADDRESS: tl.constexpr):
    at = tl.arange(0, 8)
    pick = tl.load(picks + at)
    if AS_ADDRESS:
        tl.store(y + at, tl.load(table + pick))
    else:
        tl.store(y + at, tl.where(pick > 0, tl.load(table + at), 0.0))


def picker(as_address):
    def candidate(table, picks):
        pick_kernel[(1,)](table, picks, y := torch.empty_like(table), as_address)
        return y

    return candidate


def test_an_index_keeps_its_values_only_if_it_is_asked_to():
    examples = torch.empty(8), torch.arange(8)
    sides = lambda table, picks: table.clone(), picker(True)
    assert wp.compare(*sides, *examples).verdict == "out-of-bounds"
    report = wp.assert_equivalent(*sides, *examples, keep=["picks"])
    assert "values of `picks` only" in report.summary


@pytest.mark.parametrize(
    ("dtype", "verdict"), [(torch.bool, "equivalent"), (torch.int32, "different")]
)
def test_other_integers_and_booleans_stay_symbolic(dtype, verdict):
    def reference(table, picks):
        return torch.where(picks != 0, table, 0)

    report = wp.compare(reference, picker(False), torch.empty(8), torch.ones(8, dtype=dtype))
    assert report.verdict == verdict and "only" not in report.summary


@triton.jit
def function_kernel(x, y, NAME: tl.constexpr):
    value = tl.load(x)
    if NAME == "sin":
        value = tl.sin(value)
    elif NAME == "cos":
        value = tl.cos(value)
    elif NAME == "log":
        value = tl.log(value)
    elif NAME == "log2":
        value = tl.log2(value)
    elif NAME == "erf":
        value = tl.erf(value)
    elif NAME == "tanh":
        value = libdevice.tanh(value)
    elif NAME == "exp":
        value = libdevice.exp(value)
    elif NAME == "expm1":
        value = libdevice.expm1(value)
    elif NAME == "log1p":
        value = libdevice.log1p(value)
    tl.store(y, value)


@pytest.mark.parametrize(
    "name", ["sin", "cos", "log", "log2", "erf", "tanh", "exp", "expm1", "log1p"]
)
def test_library_functions_meet_those_of_pytorch(name):
    def candidate(x):
        function_kernel[(1,)](x, y := torch.empty_like(x), name, num_warps=1)
        return y

    assert wp.compare(getattr(torch, name), candidate, torch.empty(1)).verdict == "equivalent"


def test_host_code_that_reads_a_value_is_unsupported_with_its_line():
    def candidate(x):
        try:
            return scale(x, x.max().item())
        except BaseException:
            return double(x)

    report = wp.compare(double, candidate, X)
    assert report.verdict == "unsupported" and ".item()" in source_text(report)


def test_an_input_that_only_the_candidate_changes_is_a_difference():
    def candidate(x):
        scale_kernel[(1,)](x, x, 100, 2.0, BLOCK=128)
        return x

    assert wp.compare(double, candidate, X).witness.array == "x"
    assert wp.compare(lambda x: x.mul_(2), candidate, X).verdict == "equivalent"


def test_a_custom_operator_is_followed_into_its_kernel():
    operator = torch.library.custom_op(
        "tests::scale", lambda x: scale(x), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    assert wp.assert_equivalent(double, lambda x: operator(x), X).kernels == ["scale_kernel"]


def test_a_launch_outside_a_check_leaves_its_result_or_nothing_to_rest_on():
    with wp.pretend_gpu():
        early, blank = (scale(it(100, device="cuda")) for it in (torch.ones, torch.empty))
        with pytest.warns(UserWarning, match="has no result"):
            broken = scale(torch.ones(100, device="cuda"), count=200)
    assert wp.compare(double, lambda x: x * early, X).verdict == "equivalent"
    assert wp.compare(double, lambda x: x * blank, X).status
    assert wp.compare(double, lambda x: x * broken, X).verdict == "unknown"


@triton.jit
def pointer_kernel(address, y):
    tl.store(y, tl.load(address.to(tl.pointer_type(tl.float32))))


def test_an_address_from_data_ptr_is_no_false_alarm():
    report = wp.analyze(lambda x: pointer_kernel[(1,)](x.data_ptr(), x.new_empty(1)) and None, X)
    assert report.verdict == "unsupported" and "data_ptr" in report.summary


def test_a_compiler_error_passes_through():
    with pytest.raises(wp.InputError, match=r"(?s)scaling.py:\d+: .*power of 2"):
        wp.analyze(lambda x: scale(x, BLOCK=48), X)


def test_the_pretence_ends_with_the_check():
    wp.analyze(scale, X)
    assert not torch.cuda.is_available() and not X.is_cuda
