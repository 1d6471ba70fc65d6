"""What the one pipeline gives to every kind of subject."""

import inspect

import pytest
import triton

import warpproof as wp
from tests.support import EXAMPLES
from tests.support.scaling import X, double, scale, scale_kernel
from warpproof.options import COMMANDS

MODEL = EXAMPLES / "rms_norm_model.py"


@pytest.mark.parametrize(("factor", "verdict"), [(2.0, "equivalent"), (3.0, "different")])
def test_functions_can_be_dumped(tmp_path, factor, verdict):
    first = wp.compare(double, lambda x: scale(x, factor), X, dump_vcs=tmp_path / "d")
    again = wp.compare(from_dump=tmp_path / "d", print_outputs=1)
    assert (again.verdict, again.summary) == (verdict, first.summary)
    assert again.outputs == {"output[0]": f"{factor:g} * x[0]"}


def test_a_dump_keeps_what_stands_in_the_way_of_a_proof(tmp_path):
    wp.compare(double, double, X, require_kernel=True, dump_vcs=tmp_path / "d")
    assert wp.compare(from_dump=tmp_path / "d").verdict == "no-kernel"


def test_one_config_of_several_is_never_dumped(tmp_path):
    kernel = triton.autotune([triton.Config({"BLOCK": it}) for it in (32, 64)], [])(scale_kernel)
    with pytest.raises(wp.InputError, match="one run"):
        wp.compare(double, lambda x: scale(x, kernel=kernel), X, dump_vcs=tmp_path / "d")
    assert not (tmp_path / "d").exists()


def test_a_model_file_can_be_dumped_and_its_solves_timed(tmp_path):
    first = wp.compare(MODEL, shrink=True, dump_vcs=tmp_path / "d", iterations=2)
    assert first.verdict == wp.compare(from_dump=tmp_path / "d").verdict != "unknown"
    assert len(first.solve_seconds) == 2


def test_blocks_can_be_picked_in_host_code():
    report = wp.compare(double, lambda x: scale(x) + 0, X, blocks="last")
    assert (report.verdict, report.elements_checked, report.elements_total) == (
        "equivalent",
        36,
        100,
    )
    assert report.coverage.blocks == "last" and "in the last block only" in report.summary
    assert wp.compare(double, lambda x: scale(x, 3.0), X, blocks="last").witness.index == 64
    assert (
        wp.compare(lambda x: double(x).sum(), lambda x: scale(x).sum(), X, blocks="first").status
        == 3
    )


def test_outputs_can_be_picked_in_host_code():
    def pair(factor):
        return lambda x: (x * 2, x * factor)

    assert wp.compare(pair(1), pair(2), X, check=["output.0"]).verdict == "equivalent"
    assert wp.compare(pair(1), pair(2), X, check=["output.1"]).verdict == "different"


def test_a_witness_of_host_code_is_run_with_rounding():
    report = wp.compare(double, lambda x: scale(x, 3.0), X)
    reference, candidate = report.witness.reference, report.witness.candidate
    assert f"With a GPU's rounding, it is {reference} and {candidate}." in report.notes


@pytest.mark.parametrize("command", COMMANDS)
def test_a_signature_spells_out_its_options_and_no_other_is_taken(command):
    function = getattr(wp, command)
    assert set(COMMANDS[command]) <= inspect.signature(function).parameters.keys()
    with pytest.raises(TypeError, match="colour"):
        function(*["kernel.ptx"] * (1 + (command == "grade")), colour=1)
