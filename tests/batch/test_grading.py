"""Folders of generated solutions, as KernelBench lays them out."""

import pytest
from click.testing import CliRunner

import warpproof as wp
from tests.support.models import problem, solution
from warpproof.cli import commands
from warpproof.findings import InputError

FILES = {
    "problems/level1/1_Twice.py": problem(),
    "problems/level2/1_Square.py": problem("return x * x") + "\nPOWER = 2\n",
    "run/level_1_problem_1_sample_0_kernel.py": solution("return x + x"),
    "run/level_2_problem_1_sample_0_kernel.py": solution("return x + x"),
    "run/level_2_problem_1_sample_1_kernel.py": solution("return x ** POWER"),
    "run/level_1_problem_9_sample_0_kernel.py": solution(),
    "run/1_Twice.py": solution("return x + x"),
    "run/1_Which.py": solution(),
    "run/notes.py": "",
}


@pytest.fixture
def folders(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "problems", tmp_path / "run"


def test_each_solution_gets_a_row(folders):
    result = CliRunner().invoke(commands, ["grade", *map(str, folders)])
    assert dict(line.split()[:2] for line in result.stdout.splitlines()[:6]) == {
        "1_Twice.py": "equivalent",
        "1_Which.py": "error",
        "level_1_problem_1_sample_0_kernel.py": "equivalent",
        "level_1_problem_9_sample_0_kernel.py": "error",
        "level_2_problem_1_sample_0_kernel.py": "different",
        "level_2_problem_1_sample_1_kernel.py": "equivalent",
    }
    assert "fits no problem" in result.stdout


def test_a_changed_problem_is_checked_again(folders, tmp_path):
    options = {"only": "1_problem_1_", "output": tmp_path / "results.jsonl", "resume": True}
    assert wp.grade(*folders, **options)[0].verdict == "equivalent"
    (folders[0] / "level1/1_Twice.py").write_text(problem("return 3 * x"))
    assert wp.grade(*folders, **options)[0].verdict == "different"


def test_folders_with_nothing_to_grade(folders, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    for pair, message in (
        ((empty, folders[1]), "no problem"),
        ((folders[0], empty), "no solution"),
        ((folders[0], tmp_path / "absent"), "no such folder"),
    ):
        with pytest.raises(InputError, match=message):
            wp.grade(*pair)
