"""PTX tests as files: their two formats, bad input, and the commands."""

import json
from contextlib import suppress

import pytest
from click.testing import CliRunner

from tests.support import EXAMPLES
from tests.support.litmus_cases import CASES, table
from warpproof import InputError, check_litmus
from warpproof.cli import commands
from warpproof.litmus import reading
from warpproof.litmus.program import NoAnswer

SPIN = EXAMPLES / "litmus" / "spin_on_a_flag.litmus"
BLOCKS = """// A comment may come first.
.global data;
.global other physically aliases data;
.texref image virtually aliases data;
.global ready;
d0.b0.t0 { st [data], 5; red.add.release.gpu [ready], 1; }
d0.b1.t0 { ld.acquire.gpu r0, [ready] == 1; $0 $1 r1, [$2]; }
$3 (r1 $4 5 && not r0 == 0) as seen;
$$
                     | ld  | data  | assert | ==
                     | ld  | other | permit | !=
fence.alias;         | ld  | other | assert | ==
fence.proxy.texture; | tld | image | assert | ==
"""


@pytest.fixture
def check(tmp_path):
    def check(text):
        (tmp_path / "a.test").write_text(text)
        return check_litmus(tmp_path / "a.test")

    return check


def command(*words):
    return CliRunner().invoke(commands, ["litmus", *map(str, words), "--no-log-file"])


def test_each_row_of_a_table_is_a_test(check):
    result = check(BLOCKS)
    assert (result.summary, result.racy) == ("4 of 4 claims hold", True)
    answers = check(BLOCKS.replace("fence.alias;", "")).answers
    (failed,) = (it for it in answers if it.verdict == "fails")
    assert (failed.line, failed.claim) == (12, "line 12: assert (r1 == 5 && not r0 == 0) as seen")


def test_outcomes_are_final_registers_and_memory(check):
    result = check(table("st x, 1", "ld r0, x; beq r0, 0, OUT; st y, 2; OUT:"))
    assert [(it.values, it.races) for it in result.outcomes] == [
        ({"P1:r0": 0, "x": 1, "y": 0}, [("T0.1", "T1.1")]),
        ({"P1:r0": 1, "x": 1, "y": 2}, [("T0.1", "T1.1")]),
    ]
    assert [len(it.execution.operations) for it in result.outcomes] == [3, 4]


def test_a_location_that_nothing_touches_keeps_its_value(check):
    assert check(table("st x, 1", start="y = 3", claim="forall (y == 3)")).verdict == "holds"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table("ld.release.gpu r0, x"), ":4: this `ld` cannot have `.release`"),
        (table("st.relaxed x, 1"), ":4: `st.relaxed` needs a scope"),
        (table("st.weak.gpu x, 1"), ":4: this `st` cannot have `.gpu`"),
        (table("atom.gpu r0, x, 1"), ":4: `atom` needs an operation"),
        (table("atom.cas r0, x, 1"), ":4: expected `,`"),
        (table("fence.proxy.fast"), ":4: `fast` is no proxy"),
        (table("mov r0, 1"), ":4: `mov` is no instruction"),
        (table("st x, 1; goto OUT"), ":5: thread 0 has no label `OUT`"),
        (table("A:; st x, 1; A:"), ":6: thread 0 has the label `A` twice"),
        (table("bar.sync 0, 0, 0"), ":4: a barrier's count"),
        (table("bar.sync 0, 0, 1; bar.sync 0"), ":5: barrier 0 has two counts"),
        (table("st x, 1", "", places=["cta 0,gpu 0", "cta 0,cluster 1,gpu 0"]), ":3: CTA 0"),
        (table("st x, 1", start="y @ fast aliases x"), ":2: `fast` is no proxy"),
        (BLOCKS.replace("[ready] ==", "[flag] =="), ":7: there is no location `flag`"),
        (
            BLOCKS.replace("| tld |", "| xld |"),
            ":7: `xld` is no instruction, with the row on line 13",
        ),
        (BLOCKS.replace("| permit | !=", ""), ":11: this row has 3 cells, and so no `$3`"),
        (BLOCKS.replace("$1 r1", "$1 r0"), ":7: `r0` is written twice"),
        (BLOCKS.replace("(r1", "(r9"), ":8: nothing has written `r9`"),
        (BLOCKS.replace("b1.t0", "b0.t0"), ":7: there are two threads"),
        (BLOCKS.partition("$$")[0] + "$$", ":9: a table has from 1 to 100 rows"),
    ],
    ids=lambda text: text[-20:],
)
def test_bad_input_is_named(check, text, words):
    with pytest.raises(InputError) as error:
        check(text)
    assert f"a.test{words}" in str(error.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (table("atom.min r0, x, 1"), "line 4: `min` is not modelled"),
        (table("A:; ld r0, x" + "; beq r0, 0, A" * 8), "unrolls to more than"),
        (BLOCKS.replace(".global ready", ".shared ready"), "several CTAs use the shared `ready`"),
    ],
    ids=["operation", "loops", "shared"],
)
def test_what_is_not_modelled_is_unknown(check, text, words):
    result = check(text)
    assert result.verdict == "unknown" and words in result.summary


@pytest.mark.parametrize("text", [SPIN.read_text(), BLOCKS], ids=["Dat3M", "mixedproxy"])
def test_no_cut_gives_a_traceback(text):
    for at in range(len(text)):
        for damaged in (text[:at], text[:at] + text[at + 1 :]):
            with suppress(InputError, NoAnswer):
                reading.parse_all(damaged, "a")


def test_check_explains_and_draws(tmp_path):
    (file := tmp_path / "a.litmus").write_text(CASES["store buffering"].text)
    shown = command("check", file, "--explain", "--svg", tmp_path, "--dot", tmp_path)
    assert shown.exit_code == 0 and "cycle: T0.1 --causality order--> T1.3" in shown.stdout
    assert "cause: causality order" in "".join(it.read_text() for it in tmp_path.glob("*.svg"))
    (answer,) = json.loads(command("check", SPIN, "--json").stdout)["answers"]
    assert {it["axiom"] for it in answer["executions"]} == {"Causality"}


def test_run_refuses_a_ptx_test():
    refused = command("run", SPIN)
    assert refused.exit_code == 2 and "only Vulkan tests can run" in refused.stderr
