"""Events, filters, trace files and watches."""

import json
from collections import Counter

import numpy as np
import pytest

import warpproof as wp
from tests import support
from tests.support import ROOT, command
from tests.support.reversal import ARRAYS, REVERSE, TOP


def run(x=None, **options):
    load = {"x": np.arange(1.0, 65) if x is None else x}
    return support.run(REVERSE, ARRAYS, TOP, block=64, load=load, **options)


def events(*filters, **options):
    seen = []
    assert run(hooks=[seen.append], filters=filters, **options).report.verdict == "ran"
    return seen


def test_a_threads_events_tell_its_story():
    own = events("thread=62")
    story = [(it.kind, it.name, it.value) for it in own if it.name not in ("%r1", "%r2")]
    assert story[-9:] == [
        ("write", "s", 63.0),
        ("wait", None, None),
        ("release", None, None),
        ("read", "s", 2.0),
        ("register", "%f2", 2.0),
        ("register", "%p1", 0),
        ("branch", None, 0),
        ("write", "y", 2.0),
        ("exit", None, None),
    ]
    assert [it.step for it in own] == sorted(it.step for it in own)


@pytest.mark.parametrize("schedule", ["lockstep", "run-until-blocked", "sequential", "random"])
def test_each_wait_is_released_by_the_last_to_arrive(schedule):
    seen = events("kind=wait,release", schedule=schedule)
    assert [it.kind for it in seen] == ["wait"] * 64 + ["release"] * 64
    assert {(it.by_thread, it.by_location.text) for it in seen[64:]} == {
        (seen[63].thread, "bar.sync 0;")
    }


def test_schedules_order_threads_as_their_names_say():
    def order(schedule):
        return [it.thread for it in events("thread=0-1", "kind=register", schedule=schedule)][:4]

    assert order("run-until-blocked") == [0, 0, 0, 0]
    assert order("sequential") == order("lockstep") == [0, 1, 0, 1]


def test_filters():
    assert {it.thread for it in events("warp=1")} == set(range(32, 64))
    assert [(it.kind, it.thread) for it in events("address=s[3]")] == [("write", 3), ("read", 60)]
    assert [(it.offset, it.value) for it in events("address=y+249")] == [(248, 2.0)]
    line = events("kind=branch")[0].location.line
    assert Counter(it.kind for it in events(f"line={line}")) == {"branch": 64, "register": 60}
    assert events("block=1") == []


def test_a_file_has_the_hooks_events_and_converts_for_perfetto(tmp_path):
    trace, direct, converted = (tmp_path / it for it in ("t.jsonl", "a.json", "b.json"))
    seen = events("thread=0,63", trace=trace, perfetto=direct)
    assert list(wp.read_trace(trace)) == seen
    assert command("trace", trace, "--perfetto", converted).returncode == 0
    assert converted.read_text() == direct.read_text()
    phases = Counter(it["ph"] for it in json.loads(direct.read_text())["traceEvents"])
    assert phases == {"M": 3, "B": 2, "E": 2, "i": len(seen) - 4}
    assert "released by thread 63" in command("trace", trace).stdout


def test_a_trace_of_the_first_version_opens():
    stored = list(wp.read_trace(ROOT / "tests" / "stored" / "softmax-1.jsonl"))
    assert {it.kind for it in stored} == {"write", "wait", "release", "read", "exit"}


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-20], "damaged or cut off"),
        (lambda data: data.replace(b'"version":1', b'"version":2'), "a newer warpproof"),
        (lambda data: b"", "not a trace"),
        (lambda data: b"\xff\xfe" + data, "not a trace"),
    ],
)
def test_a_bad_trace_is_refused(damage, words, tmp_path):
    seen = events("thread=0", trace=(trace := tmp_path / "t.jsonl"))
    trace.write_bytes(
        b"\xef\xbb\xbf" + (data := trace.read_bytes()).replace(b"\n", b"\r\n") + b"\0"
    )
    assert list(wp.read_trace(trace)) == seen
    trace.write_bytes(damage(data))
    with pytest.raises(wp.InputError, match=words):
        list(wp.read_trace(trace))


@pytest.mark.parametrize(
    ("what", "index", "value", "summary", "operands"),
    [
        ("nan", 10, -2, "thread 53 of block (0,0,0) makes NaN", "%f2 = -2.0"),
        ("inf", 10, 0, "thread 53 of block (0,0,0) makes an infinity", "%f2 = 0.0"),
        ("nan", 1, np.nan, "thread 62 of block (0,0,0) stores nan to `y[62]`", "%y_t = &y[62]"),
        ("y[7]", 56, 8, "thread 7 of block (0,0,0) stores 3.0 to `y[7]`", "%f2 = 3.0"),
    ],
)
def test_a_watch_stops_with_the_operands(what, index, value, summary, operands):
    x = np.ones(64)
    assert run(x, watch=["nan", "inf"]).report.verdict == "ran"
    x[index] = value
    report = run(x, watch=[what]).report
    assert (report.verdict, report.summary) == ("watched", summary)
    assert operands in report.finding.advice


def test_a_watch_sees_into_packed_halves_and_tensor_cores():
    a = np.ones((64, 96))
    a[17, 3], b = np.inf, np.zeros((96, 64))
    report = wp.run(support.EXAMPLES / "matmul.toml", load={"a": a, "b": b}, watch=["nan"]).report
    assert report.summary.endswith("of block (1,0,0) makes NaN")
    assert report.finding.events[0].location.text.startswith("wmma.mma")
    body = "ld.global.b32 %r1, [%x]; st.global.b32 [%y], %r1;"
    arrays = {"x": "f16[2]:in", "y": "f16[2]:out"}
    report = support.run(body, arrays, load={"x": [1, np.inf]}, watch=["inf"]).report
    assert report.summary.endswith("stores inf to `y[1]`")
