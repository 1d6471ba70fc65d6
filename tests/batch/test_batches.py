"""Folders, workers, journals and the files that a batch writes."""

import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from xml.etree import ElementTree

import psutil
import pytest

import warpproof
from tests.support import EXAMPLES, ROOT
from tests.support.batches import (
    COMMAND,
    MODEL,
    RACE,
    STORE,
    cases,
    is_gone,
    model,
    run,
    started,
    until,
    verdicts,
)
from warpproof.batch import journal, running
from warpproof.batch.work import local_task

FOREVER = "again: add.u64 %rd1, %rd1, 1; st.global.u32 [%y_t], %t; bra again;"


@pytest.fixture(autouse=True)
def own_folders(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture
def redone(monkeypatch):
    """Resumes a batch, and gives the names of the cases that went to a worker."""
    names = []

    def spy(work, *others):
        names.append(work.item.name)
        return local_task(work, *others)

    def resume(*files, **options):
        names.clear()
        warpproof.verify(*files, resume=True, **options)
        return names

    monkeypatch.setattr(running, "local_task", spy)
    return resume


def test_a_folder_is_searched_in_order_and_other_files_are_not_run(tmp_path):
    cases(tmp_path / "b" / "late.toml", third=RACE)
    cases(tmp_path / "a.toml", first=STORE, second=STORE)
    cases(tmp_path / ".hidden" / "a.toml", hidden=STORE)
    (tmp_path / "broken.toml").write_text("[[case]]\nname = ")
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 'mine'")
    (tmp_path / "__init__.py").touch()
    (tmp_path / "helper.py").write_text("open('ran', 'w')\nfrom other import Model, ModelNew")
    reports = warpproof.verify(".", "absent.py", jobs=2)
    assert [(it.file, it.name, it.verdict) for it in reports] == [
        ("a.toml", "first", "clean"),
        ("a.toml", "second", "clean"),
        ("broken.toml", "broken.toml", "error"),
        ("b/late.toml", "third", "race"),
        ("absent.py", "absent.py", "error"),
    ]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("empty", {}, "no case file and no model file"),
        ("absent.py", {}, "cannot read it"),
        ("a.toml", {"jobs": 0}, "from 1"),
        ("a.toml", {"shrink": True}, "only to model files"),
        ("a.toml", {"junit": "a.toml"}, "reads that file"),
        ("a.toml", {"output": "notes"}, "add --resume"),
        ("a.toml", {"output": "notes", "resume": True}, "not a file that --output wrote"),
        ("a.toml", {"output": "newer", "resume": True}, "a newer warpproof"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_destroyed(tmp_path, file, options, message):
    cases(tmp_path / "a.toml", only=STORE)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes").write_text("precious")
    (tmp_path / "newer").write_text('{"resume":{"format":2}}\n')
    with pytest.raises(warpproof.InputError, match=message):
        warpproof.verify(file, **options)
    assert (tmp_path / "notes").read_text() == "precious"


@pytest.mark.parametrize(("error", "verdict"), [(KeyError, "error"), (MemoryError, "unknown")])
def test_one_case_runs_in_process_and_its_exception_is_its_result(
    tmp_path, monkeypatch, error, verdict
):
    def fail(*_):
        raise error

    cases(tmp_path / "a.toml", only=STORE)
    monkeypatch.setattr("warpproof.subjects.selection.check_case", fail)
    assert [it.verdict for it in warpproof.verify("a.toml", jobs=2)] == [verdict]


def test_no_model_file_can_harm_another(tmp_path):
    tops = {
        "a_segfault": ("ctypes.string_at(0)", "error"),
        "b_exit": ("os._exit(0)", "error"),
        "c_killed": ("os.kill(os.getpid(), signal.SIGKILL)", "unknown"),
        "d_hang": ("signal.signal(signal.SIGALRM, signal.SIG_IGN); time.sleep(500)", "unknown"),
        "e_hog": ("hog = b'x' * (1 << 30); time.sleep(500)", "unknown"),
        "f_litter": ("sys.litter = 1; print('noise'); os.write(1, b'noise')", "equivalent"),
        "g_after": ("assert not hasattr(sys, 'litter')", "equivalent"),
    }
    for name, (top, _) in tops.items():
        model(tmp_path / f"{name}.py", top)
    (tmp_path / "h_lacks.py").write_text(MODEL.format(top="", result="x").replace("size", "n"))
    done = run(". --json --timeout 3 --max-memory 800 --set size=3")
    expected = {f"{name}.py": it for name, (_, it) in tops.items()} | {"h_lacks.py": "error"}
    assert (verdicts(done.stdout), done.returncode) == (expected, 2)
    for words in ("SIGSEGV", "time limit of 3 s", "memory limit of 800", "no constant is named"):
        assert words in done.stdout


@pytest.mark.parametrize("depth", [1, 2])
def test_the_rest_go_on_after_a_worker_dies(tmp_path, depth):
    cases(tmp_path / "a.toml", first=STORE, doomed=FOREVER, last=RACE)
    with started("a.toml --json") as command:
        first, victim = command.stdout.readline(), psutil.Process(command.pid)
        *_, runner = family = victim.children(recursive=True)
        spent = runner.cpu_times().user
        until(lambda: runner.cpu_times().user > spent + 0.1)
        family[depth - 1].send_signal(signal.SIGSEGV)
        found = verdicts(first + command.stdout.read())
    assert found == {"first": "clean", "doomed": "error", "last": "race"}
    assert until(lambda: all(map(is_gone, family)))


@pytest.mark.parametrize(
    ("how", "flags"), [(signal.SIGKILL, "--output out.jsonl"), (signal.SIGINT, "")]
)
def test_a_stopped_batch_leaves_no_process_and_resumes(tmp_path, how, flags):
    cases(tmp_path / "a.toml", first=RACE, stuck=FOREVER, last=STORE)
    with started(f"a.toml --json {flags}") as command:
        first = command.stdout.readline()
        family = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(how)
        errors = command.communicate(timeout=60)[1]
    assert family and until(lambda: all(map(is_gone, family)))
    if how == signal.SIGINT:
        assert (command.returncode, errors.count("\n"), "--resume" in errors) == (130, 1, True)
    else:
        with open("out.jsonl", "a") as file:
            file.write('{"resume":{"form')
    cases(tmp_path / "a.toml", first=RACE, stuck=STORE, last=STORE)
    done = run(f"a.toml --json --resume {flags}")
    expected = {"first": "race", "stuck": "clean", "last": "clean"}
    assert (verdicts(done.stdout), done.returncode) == (expected, 1)
    assert done.stdout.startswith(first) and "3 cases: 1 race, 2 clean" in done.stderr
    assert not flags or verdicts((tmp_path / "out.jsonl").read_text()) == expected


def test_only_cases_whose_inputs_changed_are_redone(tmp_path, redone, monkeypatch):
    (tmp_path / "k.cu").write_text('#include "at.h"\n__global__ void k(int* y) { y[AT] = 1; }')
    (tmp_path / "at.h").write_text("#define AT threadIdx.x")
    cases(tmp_path / "a.toml", plain=STORE, source="k.cu")
    options = {"output": "out.jsonl"}
    assert redone("a.toml", **options) == ["plain", "source"]
    assert redone("a.toml", jobs=2, **options) == redone("a.toml") == []
    (tmp_path / "at.h").write_text("#define AT 7")
    assert redone("a.toml", **options) == ["source"]
    cases(tmp_path / "a.toml", new=STORE, plain=RACE, source="k.cu")
    assert redone("a.toml", **options) == ["new", "plain"]
    lines = (tmp_path / "out.jsonl").read_text()
    assert verdicts(lines) == {"new": "clean", "plain": "race", "source": "out-of-bounds"}
    assert lines.count("\n") == 3
    assert len(redone("a.toml", blocks="first")) == 3
    monkeypatch.setattr(running, "version", lambda _: "99")
    assert len(redone("a.toml", **options)) == 3


def test_a_model_file_is_redone_when_a_module_that_it_imports_changes(tmp_path, redone):
    model(tmp_path / "a.py", "from plain import two", "x * two")
    model(tmp_path / "b.py", "two = __import__('hid' + 'den').two", "x * two")
    model(tmp_path / "c.py")
    for name in ("plain", "hidden"):
        (tmp_path / f"{name}.py").write_text("two = 2")
    assert {it.verdict for it in warpproof.verify(".")} == {"equivalent"}
    for name in ("plain", "hidden"):
        (tmp_path / f"{name}.py").write_text("two = 3")
    assert redone(".") == ["a.py", "b.py"]
    found = [it.verdict for it in warpproof.verify(".", resume=True)]
    assert found == ["different", "different", "equivalent"]


def test_journals_are_pruned_and_never_fail_a_run(tmp_path, monkeypatch):
    cases(tmp_path / "a.toml", first=STORE, second=STORE)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "a.toml"))
    assert len(warpproof.verify("a.toml", resume=True)) == 2
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for number in range(journal.MOST_JOURNALS + 5):
        journal.own_journal(str(number), False).close()
    assert len(list(tmp_path.glob("warpproof/batches/*"))) == journal.MOST_JOURNALS


def test_two_runs_cannot_share_an_output(tmp_path):
    cases(tmp_path / "a.toml", only=STORE)
    options = {"output": "out.jsonl", "resume": True}
    with pytest.raises(warpproof.InputError, match="another run"):
        warpproof.verify(
            "a.toml", on_start=lambda _: warpproof.verify("a.toml", **options), **options
        )


def test_the_table_and_junit_hold_any_text(tmp_path):
    cases(tmp_path / "a.toml", good=STORE, bad=RACE)
    with open("a.toml", "a") as file:
        file.write('[[case]]\nname = "<&\\u0000\\uffff\\u001b]]>"')
    done = run("a.toml --junit out.xml")
    assert "race             a.toml: bad" in done.stdout and "\x1b" not in done.stdout
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert [suite.get(it) for it in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert [(it.get("name"), it[0].tag) for it in suite][1:] == [
        ("bad", "failure"),
        ("<&???]]>", "error"),
    ]


def test_a_terminal_gets_a_bar_and_standard_output_only_results(tmp_path):
    cases(tmp_path / "a.toml", first=STORE, second=STORE)
    ours, theirs = pty.openpty()
    environment, drawn = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        [*COMMAND, "a.toml", "--json"], stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as command:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while more := terminal.read(4096):
                drawn += more
        assert len(verdicts(command.stdout.read())) == 2 and b"2/2" in drawn


def test_a_script_needs_no_main_guard(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    script = "import warpproof\nprint(len(warpproof.verify('examples/softmax.toml', jobs=2)))"
    (tmp_path / "script.py").write_text(script)
    assert subprocess.check_output([sys.executable, "script.py"], timeout=100) == b"3\n"


def test_the_speed_script_runs():
    script = [sys.executable, ROOT / "scripts" / "batch_speed.py", "--cases", "10"]
    assert b"cases a minute" in subprocess.check_output(script, timeout=100)
