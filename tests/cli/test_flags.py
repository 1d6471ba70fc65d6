"""Sampling, numeric checks, iterations, the profile and logs."""

import pytest
from click.testing import CliRunner

from tests import support
from tests.support import EXAMPLES, formulas
from warpproof import cli
from warpproof.cli import logs
from warpproof.prove.normal import Normaliser


def test_a_sample_narrows_the_scope_and_says_so():
    pair = "x, y, z", "x, y + 0.0, -z"
    report = formulas.compare(*pair, sample=2)
    assert report.status == 0 and report.summary.startswith("2 of 3 elements proved")
    assert formulas.compare(*pair, sample=3).verdict == "different"


def test_verify_numeric_says_that_evaluation_agrees():
    report = formulas.compare("x / 3.0", "x * 0.3333333333", verify_numeric=True, audit=False)
    assert "agrees" in report.notes[-1] and report.coverage.audited == 1


@pytest.mark.parametrize(("last", "verdict"), [("s * z", "equivalent"), ("s * y", "different")])
def test_recycling_terms_changes_no_verdict(last, verdict):
    sides = "s = x + y; s * s, s / z, z * s", f"s = y + x; s * s, s * rcp(z), {last}"
    assert formulas.compare(*sides, recycle_terms=1).verdict == verdict


def test_iterations_are_timed_and_must_agree(monkeypatch):
    assert len(formulas.compare("x + y", "y + x", iterations=3).solve_seconds) == 3
    answers = iter([True])
    monkeypatch.setattr(Normaliser, "are_equal", lambda *_: next(answers, False))
    assert "iteration 2" in formulas.compare("x", "-x", iterations=2).summary


def test_the_profile_counts_what_threads_execute():
    body = """mov.u32 %r1, 0;
        L: add.u32 %r1, %r1, 1;
        bar.sync 0;
        setp.lt.u32 %p1, %r1, 3;
        @%p1 bra L;
        setp.lt.u32 %p2, %t, 2;
        @%p2 st.global.u32 [%y_t], %r1;"""
    (counts,) = support.analyze(body, {"y": "u32[2]:out"}, block=8, profile=True).profile.values()
    assert [counts[kind] for kind in ("add", "bar", "setp", "bra", "st.global")] == [
        24,
        24,
        32,
        24,
        2,
    ]


@pytest.fixture
def invoke(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "k.ptx").write_text(support.module("bar.sync 0;", {}))

    def invoke(*words):
        logs.LOG.__init__()
        result = CliRunner().invoke(
            cli.commands, [str(it).replace("KERNEL", f"{tmp_path}/k.ptx") for it in words]
        )
        logs.LOG.close()
        assert result.exit_code == 0, result.output
        return result

    return invoke


def test_the_profile_is_shown_unless_it_is_turned_off(invoke):
    assert "kernel executed" in invoke("analyze", "KERNEL").stdout
    assert "executed" not in invoke("analyze", "KERNEL", "--no-profile").stdout


def test_a_run_is_logged_in_the_state_folder_and_old_logs_go(invoke, tmp_path):
    folder = tmp_path / "warpproof" / "logs"
    folder.mkdir(parents=True)
    for name in ["notes.log", *(f"{1000000000 + n}-1-parse.log" for n in range(logs.MOST_LOGS))]:
        (folder / name).touch()
    invoke("analyze", "KERNEL")
    names = sorted(it.name for it in folder.iterdir())
    assert (len(names), names[0], names[-1]) == (
        logs.MOST_LOGS + 1,
        "1000000001-1-parse.log",
        "notes.log",
    )
    assert "k.ptx: clean: " in (folder / names[-2]).read_text()


def test_the_log_flags_go_before_or_after_the_command(invoke, tmp_path):
    result = invoke(
        "--log-dir", tmp_path / "a", "analyze", "KERNEL", "--log-level", "debug", "--json"
    )
    (path,) = (tmp_path / "a").iterdir()
    assert (
        "debug: {" in path.read_text()
        and "debug: {" in result.stderr
        and "debug" not in result.stdout
    )
    invoke("--no-log-file", "parse", EXAMPLES / "matmul.ptx")
    assert not (tmp_path / "warpproof").exists()


def test_a_log_that_cannot_be_written_fails_nothing(invoke):
    assert invoke("analyze", "KERNEL", "--log-dir", "KERNEL/logs").stdout.startswith("clean")
