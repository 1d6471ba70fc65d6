import json
import shutil

import pytest
from click.testing import CliRunner

from tests.support import EXAMPLES
from warpproof import InputError, cli
from warpproof.bench import phases


@pytest.fixture
def bench(tmp_path):
    """Runs the harness on the examples: a matmul, a softmax, a race and a difference."""
    cases = "\n".join(path.read_text() for path in sorted(EXAMPLES.glob("*.toml")))
    (tmp_path / "cases.toml").write_text(
        cases.replace("200", "64").replace("why =", "category = 'rows'\nwhy =")
    )

    def bench(*words, status=0):
        flags = ["--cases", tmp_path / "cases.toml", "--root", EXAMPLES, "--out-dir", tmp_path]
        flags += ["--iterations", 2, "--json", tmp_path / "last.json", "--no-log-file"]
        result = CliRunner().invoke(
            cli.commands, ["bench", *map(str, [*flags, *words])], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    bench.records = lambda: json.loads((tmp_path / "last.json").read_text())["benchmarks"]
    return bench


def test_the_papers_39_benchmarks_come_with_the_package():
    lines = CliRunner().invoke(cli.commands, ["bench", "list"]).stdout.splitlines()
    assert len(lines) == 39 and "attention    (Attention, FA1)" in lines


def test_the_four_commands_and_their_tables(bench, tmp_path):
    bench("generate", "all")
    assert [it["status"] for it in bench.records()] == ["GEN", "GEN", "RACE", "GEN"]
    assert len(bench.records()[0]["vc_gen_iters_secs"]) == 2
    matmul = "single", "matmul on tensor cores"
    bench("solve", *matmul)
    assert bench.records()[0]["elements_checked"] == 4096
    bench("solve", *matmul, "--sample", 1)
    assert bench.records()[0]["elements_checked"] == 1
    bench("solve", *matmul, "--sample", 2, "--backend", "z3")
    z3 = bench.records()[0]["z3"]
    assert (z3["counts"]["equivalent"], len(z3["solve_iters_secs"]), z3["axiom"]) == (2, 2, None)
    text = bench("tables").stdout
    assert "| matmul on tensor cores | EQUIV |" in text and "| 2 equivalent |" in text
    assert "without its barrier & RACE" in bench("tables", "--format", "latex").stdout
    assert "matmul on tensor cores" in (tmp_path / "times.svg").read_text()


def test_z3_without_an_answer_is_data_and_is_asked_once(bench):
    bench("single", "online softmax", "--z3", "--sample", 1, "--z3-timeout", 0.01)
    (record,) = bench.records()
    assert record["status"] == "EQUIV" and record["z3"]["axiom"]["solve_iters_secs"] == [0.01, 0.01]


def test_z3_fails_the_row_if_the_time_runs_out(bench):
    bench("generate", "single", "online softmax")
    bench("solve", "single", "online softmax", "--backend", "z3", "--timeout", 1e-6, status=2)
    assert bench.records()[0]["status"] == "ERROR"


def test_a_dump_must_be_the_one_in_the_manifest(bench, tmp_path):
    bench("generate", "category", "rows")
    shutil.copy(tmp_path / "vcs/without-rescaling.vcdump", tmp_path / "vcs/online-softmax.vcdump")
    assert (
        "not the dump that the manifest lists"
        in bench("solve", "single", "online softmax", status=2).stdout
    )
    (tmp_path / "vcs/manifest.json").unlink()
    result = bench("solve", "single", "online softmax", status=1)
    assert "may be stale" in result.stderr and bench.records()[0]["status"] == "DIFF"


def test_a_generation_that_does_not_repeat_fails_and_leaves_no_dump(bench, tmp_path, monkeypatch):
    bench("generate", "single", "online softmax")
    monkeypatch.setattr(phases, "_fingerprint", lambda _: object())
    assert "iteration 2" in bench("generate", "single", "online softmax", status=2).stdout
    assert [it.name for it in (tmp_path / "vcs").iterdir()] == ["manifest.json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("single online", "try online softmax"),
        ("generate", "choose benchmarks"),
        ("solve all --z3", "--backend with solve"),
        ("all --root nowhere", "as --root"),
        ("tables nowhere", "no results here"),
    ],
)
def test_bad_usage(bench, words, message):
    with pytest.raises(InputError, match=message):
        bench(*words.split())
