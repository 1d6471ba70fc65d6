"""`warpproof litmus check`: both formats, explanations, and bad input."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from tests.support import ROOT
from warpproof import InputError, check_litmus, cli
from warpproof.litmus import executions, reading, solver
from warpproof.litmus.vulkan import khronos

EXAMPLES = ROOT / "examples" / "litmus"
TESTS = ROOT / "tests" / "litmus" / "vulkan"
PASSING = EXAMPLES / "message_passing.test"


@pytest.fixture
def check(tmp_path):
    def check(text, **options):
        (tmp_path / "a.test").write_bytes(text if isinstance(text, bytes) else text.encode())
        return check_litmus(tmp_path / "a.test", **options)

    return check


def command(*words):
    return CliRunner().invoke(cli.commands, ["litmus", "check", "--no-log-file", *map(str, words)])


def columns(rows, ending="", start="x = 0;", second="wg 1"):
    threads = f"P0@sg 0, wg 0, qf 0 | P1@sg 1, {second}, qf 0 ;"
    return f"Vulkan t\n{{ {start} }}\n{threads}\n{rows}\n{ending}"


COUNTER = "rmw.atom.dv.sc0.add r0, x, 1 | rmw.atom.dv.sc0.add r0, x, 2 ;"


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("forall (x == 8)", "holds"),
        ("exists (x == 7)", "fails"),
        ("~exists (P0:r0 == P1:r0)", "holds"),
        ("forall (P0:r0 == 5)", "fails"),
        ("filter (P1:r0 != 5) forall (P0:r0 == 5 /\\ P1:r0 == 6)", "holds"),
        ("forall (P0:r0 == 5 \\/ P0:r0 == 7 /\\ ~(P1:r0 > 5))", "holds"),
        ("locations [x; P0:r0] exists (false \\/ 1:r0 = 6)", "holds"),
    ],
)
def test_dat3m_conditions(check, ending, verdict):
    assert check(columns(COUNTER, ending, "x = 5;")).verdict == verdict


def test_registers_carry_values(check):
    rows = "ld.atom.dv.sc0 r0, x | st.atom.dv.sc0 x, 6 ; sub r1, r0, r2 | ; xor r1, r1, 1 | ;"
    rows += "mul r1, r1, 3 | ; or r1, r1, 16 | ; and r1, r1, 63 | ; st.sc0 z, r1 | ;"
    start = "P0:r2 = 2; y aliases z;"
    wanted = [(((it - 2) ^ 1) * 3 | 16) & 63 for it in (0, 6)]
    result = check(columns(rows, "locations [y]", start))
    assert [list(it.values.values()) for it in result.outcomes] == [[0, wanted[0]], [6, wanted[1]]]


def test_a_dat3m_barrier_joins_only_its_workgroup(check):
    rows = "st.av.dv.sc0 x, 1 | cbar.acq_rel.dv.semsc0 1 ;"
    rows += "cbar.acq_rel.dv.semsc0 1 | ld.vis.dv.sc0 r0, x ;"
    results = [check(columns(rows, "forall (P1:r0 == 1)", second=it)) for it in ("wg 0", "wg 1")]
    assert [(it.verdict, it.racy) for it in results] == [("holds", False), ("fails", True)]


def test_thin_air_is_never_called_forbidden(check):
    rows = "ld.atom.dv.sc0 r0, x | ld.atom.dv.sc0 r0, y ;"
    rows += "st.atom.dv.sc0 y, r0 | st.atom.dv.sc0 x, r0 ;"
    endings = ("exists (P0:r0 == 42)", "~exists (P0:r0 > 42)", "")
    assert [check(columns(rows, it)).verdict for it in endings] == ["holds", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("LC0: | ; goto LC0 | ;", "line 4: branches and loops"),
        ("cbar.wg 1, 1, 2 | ;", "quorum"),
        ("div r0, 1, 0 | ;", "division"),
        ("mul r0, 65536, 65536 | ;", "32 bits"),
    ],
)
def test_what_is_not_modelled_gets_no_answer(check, rows, words):
    result = check(columns(rows))
    assert result.status == 3 and words in result.summary


def test_too_much_work_gets_no_answer(check, monkeypatch):
    monkeypatch.setattr(executions, "MAX_OUTCOMES", 1)
    assert check_litmus(EXAMPLES / "narrow_scope.test").status == 3
    monkeypatch.setattr(solver, "MAX_CONFLICTS", 1)
    updates = "".join(f"NEWTHREAD\nrmw.rel.scopedev.sc0.semsc0 x = 99 {n}\n" for n in range(1, 6))
    assert check(updates + "NOSOLUTION consistent[X] && #rs=14").status == 3


def test_outcomes_come_with_their_races(check):
    text = PASSING.read_text().replace("flag = 1\nld", "flag\nld").replace("data = 0", "data")
    result = check(text.partition("NOSOLUTION")[0])
    race = [("T0.1", "T1.2")]
    assert (result.verdict, result.status, result.racy) == ("listed", 0, True)
    assert [(*it.values.values(), it.races) for it in result.outcomes] == [
        (0, 0, race),
        (0, 1, race),
        (1, 1, []),
    ]


@pytest.mark.parametrize("name", ["one_order_for_all", "updates_are_atomic", "own_write_hidden"])
def test_a_forbidden_outcome_gets_its_cycles(name):
    answer = check_litmus(TESTS / f"{name}.test").answers[0]
    assert "Acyclicity" in answer.reason and answer.executions
    for execution in answer.executions:
        assert [own.target for own in execution.cycle] == [
            own.source for own in execution.cycle[1:] + execution.cycle[:1]
        ]
        assert execution.cycle and {*execution.cycle} <= {*execution.edges}


def test_chains_can_be_turned_off():
    assert [check_litmus(TESTS / "chains.test", chains=it).racy for it in (True, False)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("NEWTHREAD\nst.sc0 x = 1\nld.sc0 x = 2", "line 3: nothing stores 2"),
        ("NEWTHREAD\nst.sc0 x = 0\nld.sc0 x = 0", "line 3: 0 means the initial value"),
        (columns("st.sc0 x, 1 | st.sc0 y, 1 ;", start="x = 0; yy aliases x;"), "alias `yy`"),
        (columns(COUNTER, "filter (P0:r0 == 9) forall (x == 9)"), "passes the filter"),
    ],
    ids=lambda text: text[-12:],
)
def test_a_likely_slip_is_pointed_out(check, text, words):
    (warning,) = check(text).warnings
    assert words in warning


@pytest.mark.parametrize("file", [PASSING, EXAMPLES / "store_buffering.litmus"])
def test_line_ends_and_marks_change_nothing(check, file):
    plain = file.read_bytes()
    assert check(plain.decode().encode("utf-16")) == check(plain)
    assert check(b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n") + b"\0") == check(plain)


def test_what_is_written_reads_back():
    for test in map(reading.read, TESTS.glob("*.test")):
        text = khronos.write(test)
        assert khronos.write(reading.parse(text, "")) == text
        assert text.count("NEWWG") == Path(test.name).read_text().count("NEWWG")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("st.sc0 x = 1", ":1: an instruction needs a NEWTHREAD"),
        ("NEWTHREAD\nNEWWG\nst.sc0 x = 1", ":3: an instruction needs a NEWTHREAD"),
        ("NEWTHREAD\nst.sc0.fast x = 1", ":2: `fast` is no instruction"),
        ("NEWTHREAD\nst x = 1", "needs a storage class"),
        ("NEWTHREAD\nst.atom.sc0 x = 1", "needs a scope"),
        ("NEWTHREAD\nst.sc0 x", "`x = 1`"),
        ("NEWTHREAD\nst.sc0 x = 99999999999", "32 bits"),
        ("NEWTHREAD\nld.sc0 x\nSATISFIABLE #races=0", ":3: `#races=0`"),
        ("NEWTHREAD 0\nld.sc0 x\nNEWTHREAD\nSSW 0 1", "thread 1"),
        ("NEWTHREAD\nld.sc0 x\nSLOC x y", "alias `y`"),
        ("NEWTHREAD 1\nld.sc0 x\nNEWTHREAD 1", "two threads"),
        ("NEWTHREAD 0\nld.sc0 x\nSSW 0 0", "for ever"),
        (
            "NEWTHREAD\ncbar.scopewg 0\ncbar.scopewg 1\nNEWTHREAD\ncbar.scopewg 1\ncbar.scopewg 0",
            "for ever",
        ),
        ("NEWTHREAD\n" + "ld.sc0 x\n" * 41, "limit of 40"),
        ("NEWTHREAD\n" * 9000, "limit of 50,000"),
        ("// nothing", "no instructions"),
        (columns("ld.sc0 r0, x ;"), ":4: expected `|`"),
        (columns(COUNTER, "exists (P0:r7 == 0)"), ":5: thread 0 has no register `r7`"),
        (columns(COUNTER, "(* open\nexists (x == 9)"), ":5: this comment is never closed"),
        (columns(COUNTER, start="x = 1; x = 2;"), ":2: `x` has two initial values"),
        (columns(COUNTER, "exists (q == 0)"), "no location `q`"),
        (columns(COUNTER, "exists " + "(" * 5000), "nested"),
        (columns(COUNTER, start="x = 1; y = 2; y aliases x;"), "different initial values"),
    ],
    ids=lambda text: text[-20:],
)
def test_bad_input_is_named(check, text, words):
    with pytest.raises(InputError) as error:
        check(text)
    assert words in str(error.value) and "a.test" in str(error.value)


@pytest.mark.parametrize("file", [PASSING, EXAMPLES / "store_buffering.litmus"])
def test_no_truncation_gives_a_traceback(file):
    text, refused = file.read_text(), 0
    for end in range(len(text)):
        try:
            reading.parse(text[:end], "a")
        except InputError:
            refused += 1
    assert 0 < refused < len(text)


def test_statuses_and_json(tmp_path):
    wrong = tmp_path / "wrong.test"
    wrong.write_text(PASSING.read_text().replace("NOSOLUTION", "SATISFIABLE"))
    assert command(PASSING).exit_code == 0
    failed = command(PASSING, wrong)
    assert failed.exit_code == 1 and "cycle: T1.2 --from-reads--> T0.1" in failed.stdout
    mixed = command("--json", tmp_path / "missing.test", wrong, PASSING)
    assert mixed.exit_code == 2 and "missing.test: cannot read it" in mixed.stderr
    assert [json.loads(it)["verdict"] for it in mixed.stdout.splitlines()] == ["fails", "holds"]


def test_drawings_keep_names_as_text(tmp_path):
    file = tmp_path / '<b>&"\\N\x1b.test'
    file.write_text(PASSING.read_text())
    assert command(file, file, "--svg", tmp_path / "out", "--dot", tmp_path / "out").exit_code == 0
    first, _ = sorted((tmp_path / "out").glob("*.svg"))
    texts = [it.text for it in ElementTree.parse(first).findall(".//{*}text")]
    assert '<b>&"\\N?.test: NOSOLUTION consistent[X]: holds' in texts
    assert {"lo", "fr", "sw"} <= {*texts}
    dot = first.with_suffix(".dot").read_text()
    assert r'label="<b>&amp;\"\\N?.test' in dot and '"T1.2" -> "T0.1" [label=fr' in dot


def test_a_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "clingo", None)
    with pytest.raises(InputError, match=r"pip install 'warpproof\[litmus\]'"):
        check_litmus(PASSING)


def test_the_command_line_starts_without_the_extras():
    code = "import sys, warpproof.cli; print([m for m in sys.modules if m in ('clingo', 'vulkan')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_page_shows_real_output(tmp_path):
    command(PASSING, "--svg", tmp_path)
    picture = EXAMPLES.parents[1] / "docs" / "litmus.svg"
    assert (tmp_path / "message_passing.1.svg").read_text() == picture.read_text()


def test_the_page_has_every_flag():
    page = (EXAMPLES.parents[1] / "docs" / "litmus.md").read_text()
    options = [it for own in cli.litmus.litmus.commands.values() for it in own.params]
    flags = {
        flag for it in options for flag in it.opts if flag.startswith("--") and "log" not in flag
    }
    assert {it for it in flags if f"`{it}" not in page} == set()
