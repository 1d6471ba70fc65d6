"""Host code at sizes where one block and one tile of each class stand for the rest."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from tests.support import models
from tests.support.classes import by_classes, whole
from warpproof.subjects import models as model_subject
from warpproof.subjects import traced

BILLIONS = torch.empty(3_000_000_001, device="meta")
X = torch.empty(37, 24)


@triton.jit
def scale_kernel(x, y, n, BLOCK: tl.constexpr, SLIP: tl.constexpr):
    block = tl.program_id(0)
    start = block * BLOCK if SLIP == "32 bits" else block.to(tl.int64) * BLOCK
    at = start + tl.arange(0, BLOCK)
    source = at
    if SLIP == "one block":
        source = tl.where(block == 1_234_567, at ^ 1, at)
    if SLIP == "mirrored":
        source = start + tl.arange(0, BLOCK) // 2 * 2 + 1 - tl.arange(0, BLOCK) % 2
    if SLIP == "neighbour":
        source = tl.where(block == 9, at + BLOCK, at)
    target = tl.where(block == 11, at - 1, at) if SLIP == "overlap" else at
    inside = (at < n) & (block != 5) if SLIP == "gap" else at < n
    tl.store(y + target, 2 * tl.load(x + source, inside), inside)


def scale(x, slip="", block=16, out=None):
    y = torch.empty_like(x) if out is None else out
    scale_kernel[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), block, slip)
    return y


@triton.jit
def sum_kernel(x, y, width, BLOCK: tl.constexpr, IS_ATOMIC: tl.constexpr):
    at = tl.arange(0, BLOCK)
    total = tl.sum(tl.load(x + tl.program_id(0) * width + at, at < width, 0.0))
    if IS_ATOMIC:
        tl.atomic_add(y, total)
    else:
        tl.store(y + tl.program_id(0), total)


def sums(x, is_atomic=False):
    y = x.new_zeros(() if is_atomic else len(x))
    sum_kernel[(len(x),)](x, y, x.shape[1], 32, is_atomic)
    return y


@triton.jit
def flagged_kernel(y, flags, BLOCK: tl.constexpr):
    if tl.load(flags + tl.program_id(0)):
        tl.store(y + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 0.0)


def flagged(x, block=5, blocks=40):
    y = x * 2
    flagged_kernel[(blocks,)](y, (torch.arange(blocks, device=x.device) == block).int(), 16)
    return y


@triton.jit(debug=True)
def checking_kernel(a, b):
    tl.device_assert(tl.load(a + tl.program_id(0)) == tl.load(b))


def checked(x):
    checking_kernel[(9,)](x, x.clone())
    return x * 2


def double(x):
    return x * 2


def test_billions_of_elements_are_proved():
    report = wp.compare(double, lambda x: scale(x, block=4096), BILLIONS)
    assert report.summary.startswith("all 3,000,000,001 elements proved equal")
    assert (report.coverage.classes, report.reach.safe_blocks) == (2, 732_422)


def test_an_offset_that_wraps_is_a_fault():
    report = wp.analyze(lambda x: scale(x, "32 bits", 4096), BILLIONS)
    assert report.verdict == "out-of-bounds"


def test_a_fault_in_one_block_of_millions_has_a_witness_in_that_block():
    report = wp.compare(double, lambda x: scale(x, "one block"), BILLIONS[:1].new_empty(1 << 25))
    assert report.verdict == "different"
    assert report.witness.index // 16 == 1_234_567


def in_place(x, slip=""):
    return scale(x, slip, out=x)


def by_halves(x, middle=20):
    y = torch.empty_like(x)
    scale(x[:20], out=y[:20])
    scale(x[middle:], out=y[middle:])
    return y


def zeroed_gap(x):
    return scale(x, "gap", out=torch.zeros_like(x))


def with_gap(x, start=80):
    y = x * 2
    y.view(-1)[start : start + 16] = 0
    return y


def but_one(x):
    return scale(x) * (torch.arange(888) != 500).view(37, 24)


CASES = {
    "blocks that store to one element": ("race", double, lambda x: scale(x, "overlap")),
    "a read of another block's store": ("race", in_place, lambda x: in_place(x, "neighbour")),
    "in place": ("equivalent", lambda x: x.mul_(2), in_place),
    "an input that is overwritten": ("different", double, in_place),
    "a block that stores nothing": ("different", double, lambda x: scale(x, "gap")),
    "a gap that flows on": ("uninitialized", lambda x: x * 4, lambda x: scale(scale(x, "gap"))),
    "a gap that keeps its zeros": ("equivalent", with_gap, zeroed_gap),
    "a gap in another place": ("different", lambda x: with_gap(x, 96), zeroed_gap),
    "a launch for each half": ("equivalent", double, by_halves),
    "a row between the halves": ("different", double, lambda x: by_halves(x, 21)),
    "one kernel after another": ("equivalent", lambda x: (x * 2).sum(1), lambda x: sums(scale(x))),
    "a slip in the first kernel": (
        "different",
        lambda x: (x * 2).sum(1),
        lambda x: sums(scale(x, "neighbour")),
    ),
    "operators on both sides": (
        "equivalent",
        lambda x: (x.T.exp() * 2).amax(0),
        lambda x: scale(x.T.exp().contiguous()).amax(0),
    ),
    "strides that are ignored": (
        "different",
        lambda x: x.T.contiguous() * 2,
        lambda x: scale(x.T, out=x.new_empty(24, 37)),
    ),
    "a store that a constant decides": ("different", double, flagged),
    "the same, against its reference": ("equivalent", with_gap, flagged),
    "a bad store that a constant decides": ("out-of-bounds", double, lambda x: flagged(x, 58, 60)),
    "a fault between two arrays that hold the same": ("trap", double, checked),
    "a kernel as the reference": ("equivalent", lambda x: scale(x, block=64), scale),
    "a constant that differs in one place": ("different", double, but_one),
}


@pytest.mark.parametrize("case", CASES)
def test_classes_give_the_verdict_of_every_block(case):
    verdict, *sides = CASES[case]
    assert (by_classes(sides, X).verdict, whole(sides, X).verdict) == (verdict, verdict)


def test_a_view_as_an_input_keeps_what_lies_beside_it():
    view = torch.empty(40, 24)[2:38]
    assert by_classes([double, scale], view).verdict == "equivalent"

    def overruns(x):
        scale(wider := x.as_strided((37, 24), (24, 1)), out=wider)
        return x

    assert by_classes([lambda x: x.mul_(2), overruns], view).verdict == "different"


@pytest.mark.parametrize(
    "refused",
    [lambda x: (x > 0).argmax(1), lambda x: x.long().var(1), lambda x: x[:1].clone().clamp_(min=x)],
)
def test_what_pytorch_refuses_is_refused_at_any_size(refused):
    with pytest.raises(wp.InputError, match="raised RuntimeError"):
        wp.analyze(refused, torch.empty(4096, 4096, device="meta"))


@triton.jit
def position_kernel(y, n, BLOCK: tl.constexpr, LATE: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at + tl.where(at // BLOCK == LATE, n, 0), at.to(tl.float32), at < n)


@pytest.mark.parametrize(("late", "verdict"), [(-1, "unknown"), (777_777, "out-of-bounds")])
def test_where_each_block_is_a_class_the_whole_launch_is_still_proved_in_bounds(late, verdict):
    def positions(x):
        position_kernel[(1 << 21,)](y := torch.empty_like(x), len(x), 256, late)
        return y

    report = wp.analyze(positions, torch.empty(1 << 29, device="meta"), timeout=60)
    assert report.verdict == verdict
    assert late > 0 or report.summary.endswith("memory safety is proved for every block")


@triton.jit
def late_kernel(x, y, z, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(z + at, at.to(tl.float32))
    if tl.program_id(0) == 777_777:
        tl.store(y + tl.arange(0, BLOCK), 2 * tl.load(x + tl.arange(0, BLOCK)))


def test_an_array_that_only_a_block_with_no_class_writes_is_not_called_unwritten():
    def late(x):
        late_kernel[(1 << 21,)](x, y := torch.empty_like(x), x.new_empty(1 << 29), 256)
        return y

    assert by_classes([double, late], torch.empty(256)).verdict == "unknown"


def test_a_kernel_after_one_with_larger_blocks_takes_its_tiles():
    report = by_classes([lambda x: x * 4, lambda x: scale(scale(x, block=256))], X.new_empty(4096))
    assert (report.verdict, report.coverage.classes, report.coverage.calls) == ("equivalent", 1, 1)


def test_only_the_arrays_that_are_asked_for_are_counted():
    sides = [lambda x: (x * 2, x), lambda x: (scale(x), -x)]
    report = by_classes(sides, X, check=["output.0"])
    assert (report.verdict, report.elements_checked, report.elements_total) == (
        "equivalent",
        888,
        888,
    )


def test_a_run_by_classes_can_be_dumped_and_solved(tmp_path):
    examples, dump = [torch.empty(1 << 24, device="meta")], tmp_path / "run.vc"
    report = wp.compare(double, lambda x: scale(x, block=1024), *examples, dump_vcs=dump)
    assert wp.compare(from_dump=dump).summary == report.summary


def test_an_amd_kernel_has_no_classes():
    assert by_classes([double, scale], X, arch="gfx942").verdict == "unknown"


def test_gradients_go_by_classes_too():
    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda _, x: scale(x))
        backward = staticmethod(lambda _, gradient: scale(gradient, slip))

    for slip, verdict in (("", "equivalent"), ("neighbour", "different")):  # noqa: B007
        assert by_classes([double, lambda x: Scale.apply(x)], X, backward=True).verdict == verdict


def test_blocks_that_share_an_element_are_only_memory_safe():
    sides = [torch.sum, lambda x: sums(x, is_atomic=True)]
    report = by_classes(sides, X)
    assert report.verdict == "unknown"
    assert "share elements of `y`" in report.summary
    assert report.summary.endswith("memory safety is proved for every block")


def test_what_classes_cannot_decide_is_built_whole_if_it_can_be(monkeypatch):
    monkeypatch.setattr(traced, "Task", partial(traced.Task, most_built=0))
    assert wp.compare(double, scale, X).coverage.classes == 2
    report = wp.compare(lambda x: x.sum(), lambda x: sums(x, is_atomic=True), X)
    assert (report.verdict, report.coverage.classes) == ("equivalent", 0)


def test_the_class_of_a_config_goes_by_every_element_and_not_by_its_tiles():
    configs = [{"block": 64}, {"block": 256, "slip": "32 bits"}, {"block": 64, "slip": "neighbour"}]
    configs.append({"block": 64, "slip": "mirrored"})
    found = wp.classes(scale, configs, torch.empty(3_000_002, device="meta"))
    assert [list(it) for it in found.classes] == [[0, 1], [2], [3]]


SIZES = "rows, columns = 64, 8192\ndef get_inputs(): return [torch.rand(rows, columns)]\n"
SIZES += "def get_init_inputs(): return [columns]\n"


@pytest.mark.parametrize(
    ("forward", "verdict", "own_size"),
    [
        ("return x + x", "equivalent", "checked"),
        ("return x + x * (x.shape[1] < 5000)", "different", "checked"),
        ("return x + x * (x.shape[1] > 5000)", "equivalent", "checked"),
        ("return x * 3", "different", "same"),
    ],
)
def test_shrinking_gives_the_verdict_at_the_files_own_size(tmp_path, forward, verdict, own_size):
    (problem := tmp_path / "problem.py").write_text(models.problem(makers=SIZES))
    (solution := tmp_path / "solution.py").write_text(models.solution(forward))
    report = wp.compare(problem, solution, shrink=True)
    assert (report.verdict, report.own_size) == (verdict, own_size)
    assert bool(report.warnings) == (">" in forward)


SUM = """
import torch, triton, triton.language as tl

@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + at, at < n, 0.0)))

class ModelNew(torch.nn.Module):
    def forward(self, x):
        n, out = x.numel(), x.new_zeros(())
        {first}
        total[({blocks},)](x, out, {count}, BLOCK=1024)
        return out
"""
SUMMED = """
import torch
length = 3 << 19
class Model(torch.nn.Module):
    def forward(self, x): return x.sum()
def get_inputs(): return [torch.rand(length)]
def get_init_inputs(): return []
"""


def shrunk_sum(folder, first="pass", blocks="triton.cdiv(n, 1024)", count="n", **options):
    (problem := folder / "problem.py").write_text(SUMMED)
    solution = folder / "solution.py"
    solution.write_text(SUM.format(first=first, blocks=blocks, count=count))
    return wp.compare(problem, solution, shrink=True, **options)


def test_what_has_no_tiles_at_its_own_size_is_run_there(tmp_path):
    report = shrunk_sum(tmp_path)
    assert (report.verdict, report.own_size) == ("equivalent", "tested")
    half = "x = x[: n // 2] * 2 if n > 1 << 20 else x; n = x.numel()"
    report = shrunk_sum(tmp_path, first=half)  # uniform inputs would hide that
    assert (report.verdict, report.own_size) == ("unknown", "tested")
    assert report.summary.startswith("on ordinary inputs, `output")


def test_a_file_that_cannot_be_checked_at_its_own_size_does_not_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(model_subject, "_MOST_MADE", 1 << 20)
    report = shrunk_sum(tmp_path)
    assert (report.verdict, report.own_size) == ("unknown", "unchecked")


@pytest.mark.parametrize(
    "needs", [{"first": "assert n % 1024 == 0"}, {"blocks": "n // 1024"}, {"count": "n + 1023"}]
)
def test_shrinking_keeps_the_divisibility_that_the_candidate_needs(tmp_path, needs):
    report = shrunk_sum(tmp_path, **needs)
    assert (report.verdict, report.sizes["length"] % 1024) == ("equivalent", 0)
    assert report.warnings[-1].startswith("At length=")


def test_a_fault_at_other_sizes_alone_is_not_the_verdict(tmp_path):
    report = shrunk_sum(tmp_path, count="n - 512 * (n != 3 << 19)")
    assert report.verdict == "unknown"
    assert report.summary.startswith("a fault appears only at other sizes")


@triton.jit
def paged(pool, pages, out, stride, WIDE: tl.constexpr):
    page = tl.load(pages + tl.program_id(0))
    columns, row = tl.arange(0, 64), (page.to(tl.int64) if WIDE else page) * stride
    tl.store(out + tl.program_id(0).to(tl.int64) * 64 + columns, tl.load(pool + row + columns))


@pytest.mark.parametrize("is_wide", [False, True])
def test_a_proof_says_from_which_size_of_a_pool_an_offset_would_wrap(is_wide):
    def gather(pool, pages):
        paged[(3,)](pool, pages, out := pool.new_empty(3, 64), 64, is_wide)
        return out

    examples = torch.rand(5, 64), torch.tensor([4, 0, 2], dtype=torch.int32)
    report = wp.compare(lambda pool, pages: pool[pages], gather, *examples)
    assert report.verdict == "equivalent"
    assert [(it.array, it.shape) for it in report.wraps] == [("pool", (2**25 + 1, 64))] * (
        not is_wide
    )


def test_a_fallback_for_awkward_sizes_is_no_missing_kernel(tmp_path):
    report = shrunk_sum(tmp_path, first="if n % 1024: return x.sum()", require_kernel=True)
    assert report.verdict == "equivalent"
    assert "`no-kernel`" in report.warnings[-1]


def test_an_instability_of_awkward_sizes_alone_is_a_warning(tmp_path):
    (problem := tmp_path / "problem.py").write_text(models.problem(makers=SIZES))
    forward = "return x + x + 2.0**20 - 2.0**20 if x.shape[1] % 64 else x + x"
    (solution := tmp_path / "solution.py").write_text(models.solution(forward))
    report = wp.compare(problem, solution, shrink=True)
    assert (report.verdict, report.own_size) == ("equivalent", "checked")
    assert "`unstable`" in report.warnings[-1]
