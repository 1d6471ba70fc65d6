"""The debugger, as an object and from a script."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest

import warpproof as wp
from tests import support
from tests.support import KERNELS, ROOT, command
from tests.support.reversal import ARRAYS, REVERSE, TOP


def start(body=REVERSE, **options):
    return support.debug(body, ARRAYS, TOP, block=64, load={"x": np.arange(1.0, 65)}, **options)


def line_of(text, body=REVERSE):
    lines = support.module(body, ARRAYS, TOP).splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def at(answer):
    return answer["location"]["text"].split()[0]


@pytest.mark.parametrize("schedule", ["lockstep", "run-until-blocked", "sequential", "random"])
def test_it_stops_before_a_line_for_the_thread_asked(schedule):
    debugger = start(schedule=schedule)
    debugger.break_at(line_of("ld.shared"), thread=5)
    answer = debugger.resume()
    assert (answer["stopped"], answer["thread"], at(answer)) == ("breakpoint", 5, "ld.shared.f32")
    assert debugger.registers("%f1", "%f2")["registers"] == {"%f1": 6.0, "%f2": "undefined"}
    debugger.step()
    assert debugger.registers("%f2", "%tid.x")["registers"] == {"%f2": 59.0, "%tid.x": 5}
    assert debugger.resume()["stopped"] == "finished"
    assert debugger.report.verdict == "ran"


def test_a_condition_stops_when_it_becomes_true():
    debugger = start()
    debugger.do("break if %f2 == 40 and %tid.x % 2 == 0")
    answer = debugger.resume()
    assert (answer["thread"], at(answer)) == (24, "setp.lt.u32")
    assert debugger.resume()["stopped"] == "finished"


def test_stepping_moves_only_the_unit_and_why_names_the_rest():
    debugger = start()
    debugger.break_at(line_of("st.shared"))
    debugger.resume()
    assert debugger.why()["blocked"] is False
    debugger.step("thread")
    assert [len(group["threads"]) for group in debugger.threads()["groups"]] == [1, 63]
    answer = debugger.step("warp", 9)
    assert (answer["stopped"], answer["why"]["on"]) == ("blocked", "barrier")
    assert [group["threads"] for group in answer["why"]["others"]] == [list(range(32, 64))]
    assert debugger.memory("s[31]", 2)["values"] == [32.0, "undefined"]
    assert at(debugger.step("block", 3)) == "mad.lo.s32"


def test_going_back_restores_registers_and_memory():
    debugger = start(schedule="random", seed=4)
    debugger.focus(9)
    debugger.step("thread", 3)
    debugger.break_at(line_of("st.global"), thread=9)
    debugger.resume()
    before = debugger.registers(), debugger.memory("y", 64), debugger.threads()
    debugger.step()
    assert debugger.memory("y[9]")["values"] == [pytest.approx(np.log2(55))]
    assert at(debugger.back()) == "st.global.f32"
    assert (debugger.registers(), debugger.memory("y", 64), debugger.threads()) == before
    assert at(debugger.back(4)) == "ld.shared.f32"
    assert debugger.registers("%f2")["registers"] == {"%f2": "undefined"}


def test_who_wrote_a_byte_and_where_a_value_came_from():
    debugger = start()
    assert debugger.writer("s[3]")["source"] is None
    debugger.resume()
    writer = debugger.writer("s+13")["source"]
    assert (writer["thread"], writer["value"], at(writer)) == (3, 4.0, "st.shared.f32")
    chain, source = [], debugger.origin("y[0]")["source"]
    while source:
        chain.append((source["name"], source["value"], source.get("thread")))
        source = source.get("sources", [None])[0]
    assert chain == [
        ("y[0]", 6.0, 0),
        ("%f2", 6.0, 0),
        ("%f2", 64.0, 0),
        ("s[63]", 64.0, 63),
        ("%f1", 64.0, 63),
        ("x[63]", 64.0, None),
    ]


def test_a_value_is_followed_through_a_shuffle_and_a_copy():
    body = """mov.u32 %r1, s;
        mad.lo.u32 %r2, %t, 4, %r1;
        cp.async.ca.shared.global [%r2], [%x_t], 4;
        cp.async.wait_all;
        ld.shared.f32 %f1, [%r2];
        shfl.sync.bfly.b32 %f2, %f1, 5, 31, -1;
        st.global.f32 [%y_t], %f2;"""
    debugger = start(body)
    debugger.resume()
    assert debugger.origin("y[0]")["text"].splitlines()[-1].strip() == "x[5] = 6.0  (an input)"


def test_a_fault_stops_at_its_thread_and_can_be_undone():
    debugger = start(body := "mov.u32 %r1, 7;\nld.global.f32 %f1, [%x_t+8];")
    answer = debugger.resume()
    assert (answer["stopped"], answer["finding"]["verdict"]) == ("fault", "out-of-bounds")
    assert (answer["thread"], answer["location"]["line"]) == (62, line_of("ld.global", body))
    with pytest.raises(wp.InputError, match="has ended"):
        debugger.step()
    assert at(debugger.back(2)) == "mov.u32"
    assert debugger.report is None


def test_why_explains_each_kind_of_wait():
    debugger = start("setp.lt.u32 %p1, %t, 8;\n@%p1 bar.warp.sync -1;\nbarrier.sync 0;")
    assert debugger.resume()["finding"]["verdict"] == "deadlock"
    debugger.focus(2)
    assert (debugger.why()["on"], debugger.why()["others"][0]["threads"]) == (
        "collective",
        list(range(8, 32)),
    )
    debugger = start(
        """setp.eq.u32 %p1, %t, 0; @%p1 mbarrier.init.shared.b64 [b], 65; bar.sync 0;
        mbarrier.arrive.shared.b64 %rd1, [b];
        L: mbarrier.try_wait.parity.shared.b64 %p2, [b], 0; @!%p2 bra L;""".replace(
            "setp", ".shared .align 8 .b64 b; setp"
        )
    )
    debugger.resume()
    assert "still awaits 1 arrival" in debugger.why()["text"]
    arrays, params = ["lock=i32[1]:zeros"], ["ptr:lock", "ptr:lock"]
    debugger = wp.debug(
        KERNELS / "concrete.ptx", kernel="never_unlocked", block=2, arrays=arrays, params=params
    )
    debugger.resume()
    debugger.focus(1)
    assert debugger.why()["on"] == "loop"


def test_a_run_that_never_ends_is_interrupted():
    debugger = start("mov.u32 %r1, 0;\nL: add.u32 %r1, %r1, 1;\nbra L;", timeout=0.05)
    assert debugger.resume()["stopped"] == "interrupted"
    assert debugger.registers("%r1")["registers"]["%r1"] > 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("brake 3", "did you mean `break`"),
        ("break 1", "no instruction is at line 1"),
        ("break", "break on a line"),
        ("break if %nope > 1", "no register is named `%nope`"),
        ("break if __import__('os')", "is not a condition"),
        ("step sideways", "write: step"),
        ("thread 64", "threads 0 to 63"),
        ("thread 0 block 5", "is not running now"),
        ("print x[64]", "outside `x[64]`"),
        ("print x 1 f7", "unknown type"),
        ("who z", "no array or variable is named `z`"),
        ("delete 7", "no breakpoint 7"),
        ("back", "nothing to go back over"),
    ],
)
def test_a_bad_command_is_explained(text, words):
    with pytest.raises(wp.InputError) as caught:
        start().do(text)
    assert words in str(caught.value)


SOFTMAX = "debug examples/softmax.toml --case online"


def test_a_script_gets_one_json_answer_a_line():
    typed = "# a comment\nbreak softmax.cu:26 thread 32 block 2\nc\nnext\nnonsense\n"
    typed += "watch y[3,0]\nc\nquit\nwhere\n"
    done = command(f"{SOFTMAX} --json", typed=typed)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert [it.get("stopped") for it in answers] == [
        None,
        "breakpoint",
        "step",
        None,
        None,
        "watched",
    ]
    assert (answers[1]["block"], answers[2]["location"]["source_line"]) == ([2, 0, 0], 27)
    assert (done.returncode, "error" in answers[3]) == (2, True)


def test_a_terminal_gets_a_prompt_and_line_editing():
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "warpproof", *SOFTMAX.split()]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs, cwd=ROOT) as child:
        seen = b""
        for count, keys in enumerate([b"hel\t why\n", b"quit\n"], 1):
            while seen.count(b"(warpproof) ") < count:
                seen += os.read(ours, 4096)
            os.write(ours, keys)
        assert child.wait(30) == 0
    os.close(ours)
    os.close(theirs)
    assert b"Why is the thread in focus blocked?" in seen
