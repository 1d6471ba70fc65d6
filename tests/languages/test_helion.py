"""Helion kernels, called as on a GPU."""

import helion
import helion.language as hl
import torch

import warpproof as wp
from tests.support.languages import ROWS, softmax, source_lines

A, B = torch.empty(20, 48, dtype=torch.half), torch.empty(48, 24, dtype=torch.half)


def row_softmax(x, slack: hl.constexpr = 0.0):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :]
        weights = torch.exp(values - values.amax(1, keepdim=True))
        out[rows, :] = weights / (weights.sum(1, keepdim=True) + slack)
    return out


def tiled_product(a, b, accumulates: hl.constexpr = True):
    out = a.new_empty(a.size(0), b.size(1))
    for rows, columns in hl.tile(out.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(a.size(1)):
            if not accumulates:
                total = torch.zeros_like(total)
            total = torch.addmm(total, a[rows, inner], b[inner, columns])
        out[rows, columns] = total
    return out


def tiles(*sizes, **settings):
    return helion.Config(block_sizes=list(sizes), **settings)


def test_a_softmax_is_proved_and_a_near_miss_is_not():
    kernel = helion.kernel(row_softmax, config=tiles(2))
    report = wp.assert_equivalent(softmax, kernel, ROWS)
    assert report.kernels == ["_helion_row_softmax"] and "default" not in report.summary
    report = wp.compare(softmax, lambda x: kernel(x, 0.01), ROWS)
    assert report.verdict == "different"
    assert source_lines(report)[0].startswith("out[rows, :] = weights")


def test_a_product_is_proved_and_a_near_miss_is_not():
    kernel = helion.kernel(tiled_product, config=tiles(16, 16, 16))
    wp.assert_equivalent(torch.matmul, kernel, A, B)
    assert wp.compare(torch.matmul, lambda a, b: kernel(a, b, False), A, B).verdict == "different"


def test_descriptors_have_their_allocator_in_a_later_check_for_another_gpu():
    kernel = helion.kernel(tiled_product, config=tiles(16, 16, 16, indexing="tensor_descriptor"))
    for arch in ("sm_80", "sm_90"):
        wp.assert_equivalent(torch.matmul, kernel, A, B, arch=arch)


def test_each_config_is_checked():
    kernel = helion.kernel(tiled_product, configs=[tiles(16, 16, 64), tiles(16, 16, 32)])
    assert "in each of 2 configs" in wp.assert_equivalent(torch.matmul, kernel, A, B).summary
    report = wp.compare(torch.matmul, lambda a, b: kernel(a, b, False), A, B)
    assert [it.verdict for it in report.runs] == ["equivalent", "different"]
    assert "block_sizes=[16, 16, 32]" in report.summary


def test_two_tuned_kernels_run_in_every_combination_even_if_each_call_makes_them():
    def twice(x):
        for _ in range(2):
            x = helion.kernel(row_softmax, configs=[tiles(1), tiles(2)])(x)
        return x

    report = wp.assert_equivalent(lambda x: softmax(softmax(x)), twice, torch.empty(2, 4))
    assert "in each of 4 configs" in report.summary


def test_an_invalid_config_is_passed_over():
    report = wp.assert_equivalent(
        softmax, helion.kernel(row_softmax, configs=[tiles(3), tiles(2)]), ROWS
    )
    assert "block_sizes=[3]" in report.warnings[0]


def test_with_no_config_the_report_says_that_the_default_ran():
    kernel = helion.kernel(row_softmax)
    for _ in range(2):
        report = wp.assert_equivalent(softmax, kernel, ROWS)
        assert report.summary.endswith("with only the default config of `row_softmax`")
        assert report.config.startswith("row_softmax(config=default")


def test_an_explicit_search_is_unsupported():
    report = wp.analyze(lambda x: helion.kernel(row_softmax).autotune((x,)), ROWS)
    assert report.verdict == "unsupported" and "search" in report.summary


def test_an_overrun_names_the_users_line():
    @helion.kernel(config=tiles(16))
    def differences(x):
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0)):
            following = x[tile.index + 1]
            out[tile] = following - x[tile]
        return out

    report = wp.analyze(differences, torch.empty(40))
    assert report.verdict == "out-of-bounds"
    assert source_lines(report) == ["following = x[tile.index + 1]"]


def test_host_code_keeps_its_lines_too():
    @helion.kernel(config=tiles(16))
    def all_but_last(x):
        out = torch.empty_like(x)
        for tile in hl.tile(x.size(0) - 1):
            out[tile] = x[tile]
        return out

    report = wp.analyze(all_but_last, torch.empty(40))
    made_at = all_but_last.fn.__code__.co_firstlineno + 2
    assert report.verdict == "uninitialized" and f"test_helion.py:{made_at}" in str(report)


def test_a_concrete_run_gives_pytorchs_values():
    x = torch.randn(5, 50)
    run = wp.run(helion.kernel(row_softmax, static_shapes=False), x)
    torch.testing.assert_close(run.value, softmax(x))
