"""Classes of configs, batch invariance, and the autotuner's hook."""

import json
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import warpproof as wp
from examples import tunable
from tests.support import command
from warpproof.tune import pruning

X = torch.empty(2, 500)
CONFIGS = [
    triton.Config({"BLOCK": block}, num_warps=warps, num_stages=stages)
    for block, warps, stages in [(128, 1, 1), (128, 1, 3), (128, 2, 1), (256, 2, 1), (100, 1, 1)]
]


def test_classes_of_a_host_function():
    found = wp.classes(tunable.row_sum, CONFIGS, X)
    assert found.classes == [[0, 1], [2], [3]]
    assert (
        found.knobs.items()
        >= {"BLOCK": "changes", "num_warps": "changes", "num_stages": "keeps"}.items()
    )
    assert found.configs[4].report.verdict == "error" and found.status == 3
    assert found.scope["inputs"] == "x=f32[2,500]" and triton.__version__ in found.scope["compiler"]


def test_classes_of_a_kernel_see_what_it_writes():
    examples = X, torch.empty(2), 500
    assert wp.classes(tunable.row_sum_kernel, CONFIGS[:3], *examples, grid=(2,)).classes == [
        [0, 1],
        [2],
    ]
    found = wp.classes(tunable.row_sum_kernel, CONFIGS[:1], *examples, grid=(3,))
    assert found.classes == [] and found.configs[0].report.verdict == "out-of-bounds"
    by_block = wp.classes(
        tunable.swish_kernel,
        [{"BLOCK": 64}, {"BLOCK": 128}],
        *[X[0].clone() for _ in "xyz"],
        500,
        grid=(4,),
    )
    assert len(by_block.classes) == 2  # the first leaves half unwritten


@triton.jit
def copy_kernel(x, out, FACTOR: tl.constexpr):
    out.store([0, 0], tl.load(x + tl.arange(0, 16))[None, :] * FACTOR)


def test_what_goes_through_a_descriptor_counts():
    out, configs = (
        TensorDescriptor.from_tensor(torch.empty(1, 16), [1, 16]),
        [{"FACTOR": it} for it in (3.0, 5.0, 3)],
    )
    assert wp.classes(copy_kernel, configs, torch.empty(16), out, grid=(1,)).classes == [
        [0, 2],
        [1],
    ]


def tuned(configs, **options):
    kernel = triton.autotune(configs, key=["columns"], **options)(tunable.row_sum_kernel)

    def row_sum(x):
        kernel[(len(x),)](x, out := x.new_empty(len(x)), x.shape[1])
        return out

    return kernel, row_sum


def test_an_autotuner_gives_its_own_configs():
    found = wp.classes(tuned(CONFIGS[:3])[1], None, X)
    assert found.classes == [[0, 1], [2]] and found.knobs["num_stages"] == "keeps"


def pruned(x, reference=0):
    """Triton's own `Autotuner.prune_configs`, called as its `run` does."""
    kernel, _ = tuned(CONFIGS, prune_configs_by={"early_config_prune": wp.same_bits(reference)})
    kernel.nargs = {"x": x, "out": torch.empty(len(x)), "columns": x.shape[1]}
    with wp.pretend_gpu():
        return [
            CONFIGS.index(it) for it in kernel.prune_configs({"grid": (len(x),), "warmup": False})
        ]


def test_the_hook_keeps_one_class_and_remembers_it(monkeypatch):
    assert pruned(X) == [0, 1]
    with pytest.warns(UserWarning, match="keeps only its reference"):
        assert pruned(X, 4) == [4]
    monkeypatch.setattr(
        pruning.Reader,
        "of_task",
        lambda *_: [({}, None, wp.Report(name="", verdict="unknown", summary=""))],
    )
    assert pruned(X) == [0, 1] and pruned(X, 2) == [2]
    with pytest.warns(UserWarning, match="keeps only its reference"):
        assert pruned(torch.empty(2, 501)) == [0]


def test_the_hook_does_not_reuse_forms_by_other_rules(monkeypatch):
    assert pruned(X) == [0, 1]
    no_class = [({}, None, wp.Report(name="", verdict="unknown", summary=""))]
    monkeypatch.setattr(pruning.Reader, "of_task", lambda *_: no_class)
    monkeypatch.setattr(pruning, "_RULES", "later")
    with pytest.warns(UserWarning, match="keeps only its reference"):
        assert pruned(X) == [0]


def test_triton_times_only_what_the_hook_keeps():
    original_run, timed = triton.runtime.Autotuner.run, []
    hook = {"early_config_prune": wp.same_bits()}
    kernel, _ = tuned(
        CONFIGS[:4],
        prune_configs_by=hook,
        do_bench=lambda *_, **__: timed.append(0) or [-len(timed)] * 3,
    )
    with wp.pretend_gpu():
        original_run(kernel, X.cuda(), X.new_empty(2), 500, grid=(2,), warmup=False)
    assert list(kernel.configs_timings) == CONFIGS[:2] and kernel.best_config is CONFIGS[1]


def test_a_pruned_kernel_is_proved_to_have_one_result():
    _, free = tuned(CONFIGS[:4])
    _, fixed = tuned(CONFIGS[:4], prune_configs_by={"early_config_prune": wp.same_bits()})

    def reference(x):
        return tunable.row_sum(x, BLOCK=128, num_warps=1)

    assert wp.compare(reference, free, X, mode="bits").verdict == "bits-differ"
    assert len(wp.assert_equivalent(reference, fixed, X, mode="bits").runs) == 2


def test_batch_invariance():
    report = wp.batch_invariant(tunable.layer_norm, X, torch.empty(500), sizes=[1, 2, 5])
    assert (report.verdict, report.elements_checked) == ("bit-identical", 8 * 500)

    def adaptive(x):
        return tunable.row_sum(x, num_warps=4 if len(x) < 4 else 1)

    assert wp.batch_invariant(adaptive, X, sizes=[1, 3]).verdict == "bit-identical"
    report = wp.batch_invariant(adaptive, X, sizes=[1, 3, 4])
    assert report.verdict == "bits-differ" and report.finding.events
    assert "batch of 4" in report.summary and "another order of summation" in report.summary


@pytest.mark.parametrize(
    ("function", "verdict"),
    [
        (lambda x: tunable.row_sum(x).flip(0), "bits-differ"),
        (lambda x: tunable.row_sum(x * (1 + torch.arange(len(x)).cuda()[:, None])), "bits-differ"),
        (lambda x: x.sum(1), "unknown"),
        (lambda x: x.mul_(2)[:, 0], "bit-identical"),
        (lambda x: x.mul_(len(x) + 1).new_zeros(len(x)), "bits-differ"),
        (tuned(CONFIGS[:2])[1], "bit-identical"),
        (tuned(CONFIGS[:3])[1], "bits-differ"),
    ],
)
def test_what_breaks_batch_invariance(function, verdict):
    assert wp.batch_invariant(function, X, sizes=[1, 2]).verdict == verdict


def test_outputs_in_an_object_and_captured_ones_count():
    def centred(x):
        return SimpleNamespace(rows=x - x[0])

    assert wp.batch_invariant(centred, X, sizes=[1, 2]).verdict == "bits-differ"
    out = torch.zeros(len(X))

    def stored(x, **options):
        out.copy_(tunable.row_sum(x, **options))

    assert len(wp.classes(stored, [{"num_warps": 1}, {"num_warps": 4}], X).classes) == 2


def test_bad_requests():
    with pytest.raises(wp.InputError, match="one row for each"):
        wp.batch_invariant(lambda x: x.sum(), X)
    with pytest.raises(wp.InputError, match="argument 1 is not"):
        wp.batch_invariant(tunable.row_sum, X, batched=[1])
    with pytest.raises(wp.InputError, match="needs its `grid`"):
        wp.classes(tunable.row_sum_kernel, CONFIGS, X)
    with pytest.raises(wp.InputError, match="WIDTH"):
        wp.classes(tunable.row_sum, [{"WIDTH": 1}], X)


def test_the_command():
    done = command(
        "classes examples/tunable.py:row_sum --input f32[2,500] --knob num_warps=1,2"
        " --knob num_stages=1,2 --arch gfx942"
    )
    assert done.returncode == 0 and "4 configs in 2 classes" in done.stdout
    assert "keep the bits: num_stages" in done.stdout and "gfx942" in done.stdout
    done = command("classes examples/softmax.toml --json")
    assert done.returncode == 1 and "race" in [
        it["report"]["verdict"] for it in json.loads(done.stdout)["configs"]
    ]
    assert command("classes examples/tunable.py:row_sum --knob BLOCK").returncode == 2
