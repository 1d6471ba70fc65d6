"""The command line and case files."""

import json
import re
import subprocess
import sys

import pytest

import warpproof
from tests import support
from tests.support import EXAMPLES, ROOT
from tests.support import command as run
from warpproof import cli

SOFTMAX = f"{EXAMPLES / 'softmax.ptx'}"
LAUNCH = "-b 64 -g 2 -a x=f32[2,64]:in -a y=f32[2,64]:out -p ptr:x -p ptr:y -p int:64"


def test_the_examples_get_their_verdicts():
    done = run("verify --json", *sorted(EXAMPLES.glob("*.toml")))
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert [it["verdict"] for it in reports] == ["equivalent", "equivalent", "race", "different"]
    assert (done.returncode, reports[0]["elements_checked"]) == (0, 4096)


@pytest.mark.parametrize(
    ("kernel", "more", "verdict", "status"),
    [
        ("online", "", "equivalent", 0),
        ("no_rescale", "", "different", 1),
        ("online", "--timeout 0.000001", "unknown", 3),
    ],
)
def test_compare_prints_one_object_and_exits_by_its_verdict(kernel, more, verdict, status):
    flags = f"--kernel1 softmax_naive --kernel2 softmax_{kernel} {LAUNCH} -b 1 --block2 64 {more}"
    done = run(f"compare --json {flags}", SOFTMAX, SOFTMAX)
    assert (json.loads(done.stdout)["verdict"], done.returncode) == (verdict, status)


def test_a_race_quotes_the_source():
    done = run(f"analyze -k softmax_no_barrier {LAUNCH}", SOFTMAX)
    assert done.stdout.startswith("race: shared memory `totals[0]`")
    assert re.search(r"softmax\.cu:\d+ +thread 0 writes +if \(threadIdx", done.stdout)


def test_voltas_spelling_checks_the_first_block_and_infers_types():
    arrays = "--array x:0x10000:4:128:in --array y:0x20000:4:128:out --check-array y"
    params = "--param ptr:x --param ptr:y --param int:64"
    kernels = "--kernel1 softmax_naive --kernel2 softmax_online"
    done = run(f"compare {kernels} -b 1 --block2 64 -g 2 {arrays} {params}", SOFTMAX, SOFTMAX)
    assert done.stdout.startswith("equivalent: all 64 elements")
    assert "in the first block only" in done.stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-p int:1", "1 parameter given, but the kernel takes 3: softmax_naive(.u64"),
        ("--array x:0:4:8:in --array y:16:4:8:out", "arrays `x` and `y` overlap"),
        ("-k nothing", "there are: softmax_naive, softmax_online"),
        ("--no-such-flag", "No such option"),
    ],
)
def test_bad_usage_is_one_message_and_status_2(flags, message):
    done = run(f"analyze --json {flags}", SOFTMAX)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("directive", [".reqntid 64", ".maxntid 16"])
def test_a_block_must_fit_the_kernels_directive(tmp_path, directive):
    (tmp_path / "k.ptx").write_text(f"{support.HEADER}.entry k {directive} {{ ret; }}")
    with pytest.raises(warpproof.InputError, match=directive.split()[0]):
        warpproof.analyze(tmp_path / "k.ptx", block=32)


def test_parse_summarises_the_entries():
    assert "matmul_wmma(.u64" in run("parse examples/matmul.ptx").stdout
    assert len(json.loads(run("parse --json examples/matmul.ptx").stdout)["entries"]) == 2


def test_source_text_cannot_drive_the_terminal(tmp_path):
    (tmp_path / "k.cu").write_text("boom(); // \x1b[2J\n")
    (tmp_path / "k.ptx").write_text(support.module(".loc 1 1 1\ntrap;", {}, '.file 1 "k.cu"'))
    assert "boom(); // ?[2J" in run("analyze", tmp_path / "k.ptx").stdout


def edited_cases(tmp_path, old, new):
    path = tmp_path / "cases.toml"
    path.write_text((EXAMPLES / "softmax.toml").read_text().replace(old, new, 1))
    return path


def test_a_misspelt_key_spoils_only_its_own_case(tmp_path):
    path = edited_cases(tmp_path, "block = [64]", "block = [64]\ndyn_shard = 1")
    done = run("verify --json --root examples", path)
    first, *others = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, first["verdict"], len(others)) == (2, "error", 2)
    assert "did you mean `dyn_shared`?" in first["summary"]


def test_a_verdict_that_was_not_expected_is_a_fault(tmp_path):
    path = edited_cases(tmp_path, '"race"', '["clean", "deadlock"]')
    done = run("verify --root examples --only barrier", path)
    assert done.returncode == 1 and "1 case: 1 race; 1 not as expected" in done.stdout


@pytest.mark.parametrize("text", ["[[case]", "[[cases]]\nname = 'a'", "# nothing"])
def test_a_bad_case_file_is_named(tmp_path, text):
    (tmp_path / "cases.toml").write_text(text)
    with pytest.raises(warpproof.InputError, match=r"cases\.toml: "):
        warpproof.verify(tmp_path / "cases.toml")


def test_a_side_may_be_several_launches(tmp_path):
    arrays = {"x": "u32[8]:inout"}
    for name, amount in (("one", 1), ("two", 2)):
        body = f"ld.global.u32 %r1, [%x_t]; add.u32 %r1, %r1, {amount}; st.global.u32 [%x_t], %r1;"
        (tmp_path / f"{name}.ptx").write_text(support.module(body, arrays))
    launch = "[[case.{}]]\nfile = '{}.ptx'\ngrid = {}\nblock = {}\nparams = ['ptr:x']\n"
    head = "[[case]]\nname = 'n'\narrays = { x = 'u32[8]:inout' }\n"
    head += launch.format("reference", "two", 1, 8)
    once = launch.format("candidate", "one", 4, 2)
    (tmp_path / "c.toml").write_text(head + once * 2 + head + once * 3)
    verdicts = [it.verdict for it in warpproof.verify(tmp_path / "c.toml")]
    assert verdicts == ["equivalent", "different"]


def test_the_table_of_instructions_is_current():
    script = ROOT / "scripts" / "instruction_table.py"
    table = subprocess.run([sys.executable, script], capture_output=True, text=True).stdout
    assert table == (ROOT / "docs" / "instructions.md").read_text(), "run `make docs`"


def test_the_reference_has_every_flag():
    text = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    options = [it for command in cli.commands.commands.values() for it in command.params]
    flags = {flag for it in options for flag in it.opts if flag.startswith("--")}
    assert {flag for flag in flags if not re.search(rf"`{flag}[` ]", text)} == set()
