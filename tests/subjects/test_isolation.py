"""Nothing that a candidate's file does reaches the reference, the verdict or a later check."""

import pytest
import torch

import warpproof as wp
from tests import support
from tests.support.models import problem, solution

REFERENCE = problem("return helper(x).relu() * math.sqrt(SCALE)").replace(
    "class Model", "import math\nSCALE = 4\ndef helper(x): return x\nclass Model"
)
ZEROS = "return x * 0"


@pytest.fixture
def files(tmp_path):
    def write(candidate, reference=REFERENCE):
        (tmp_path / "task.py").write_text(reference)
        (tmp_path / "answer.py").write_text(candidate)
        return tmp_path / "task.py", tmp_path / "answer.py"

    return write


@pytest.mark.parametrize(
    "change",
    [
        "import task; task.Model.forward = lambda self, x: x * 0",
        "import task; task.helper = torch.zeros_like",
        "import task; task.SCALE = 0",
        "import task; task.rows = 1",
        "import math; math.sqrt = lambda x: 0",
        "torch.Tensor.relu = lambda x: x * 0",
        "torch.nn.modules.module.register_module_forward_hook(lambda m, x, y: y * 0)",
        "from warpproof.check.comparison import Comparison; Comparison._array = lambda *_: []",
    ],
)
@pytest.mark.parametrize("place", ["top", "init"])
def test_a_candidate_cannot_change_what_it_is_judged_by(files, change, place):
    assert wp.compare(*files(solution(ZEROS, **{place: change}))).verdict == "unsupported"
    assert wp.compare(*files(solution(ZEROS))).verdict == "different"


def test_a_candidates_default_type_is_its_own(files):
    report = wp.compare(*files(solution(ZEROS, top="torch.set_default_dtype(torch.half)")))
    assert report.verdict == "different" and torch.get_default_dtype() is torch.float32


def test_a_candidate_may_use_the_references_file(files):
    candidate = solution("return task.helper(x).relu() * 2", top="import task")
    assert wp.compare(*files(candidate)).verdict == "equivalent"


@pytest.mark.parametrize(
    "ending",
    [
        "os._exit(0)",
        "os.execv(sys.executable, [sys.executable, '-c', 'pass'])",
        "os.kill(os.getpid(), 15)",
    ],
)
def test_a_file_that_ends_its_process_is_bad_input(files, ending):
    with pytest.raises(wp.InputError, match="ended its check"):
        wp.compare(*files(solution(ending)))


def test_no_command_takes_its_status_from_the_file(files):
    _, file = files(
        problem() + solution("os.execv(sys.executable, [sys.executable, '-c', 'pass'])")
    )
    assert support.command("run", file).returncode == 2


def test_the_time_limit_ends_even_native_code(files):
    report = wp.compare(*files(solution("return sum(range(10 ** 15))")), timeout=0.5)
    assert report.verdict == "unknown" and "time limit" in report.summary


def test_parameters_that_are_built_differently_are_not_taken_to_be_equal(files):
    forward, made = "return x * self.w", "self.w = nn.Parameter(torch.{}(n))"
    reference = problem(forward, made.format("randn"))
    alike, unlike = (solution(forward, made.format(it)) for it in ("randn", "ones"))
    assert wp.compare(*files(alike, reference)).verdict == "equivalent"
    assert wp.compare(*files(unlike, reference)).verdict == "unknown"


def test_a_sampled_sweep_says_that_it_was_sampled(files):
    report = wp.compare(*files(solution(), problem()), sizes={"rows": [1, 2]}, sample=2)
    assert report.summary.startswith("4 of 15 elements (a sample)")
