"""SARIF logs: which reports give results, and where those point."""

import json
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import replace

import warpproof
from tests.support import EXAMPLES, ROOT
from warpproof import Event, Finding, Location, Report, Witness
from warpproof.findings import Verdict
from warpproof.report import sarif
from warpproof.report.source import source_lines, source_path


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "k.cu").write_text("code\n" * 20)
    monkeypatch.chdir(folder)
    return folder


def results(*reports, fallback=None):
    log = json.loads(sarif.render(list(reports), fallback))
    assert log["version"] == "2.1.0"
    [run] = log["runs"]
    for result in run["results"]:
        rule = run["tool"]["driver"]["rules"][result["ruleIndex"]]
        assert rule["id"] == result["ruleId"]
        assert rule["shortDescription"]["text"] and rule["help"]["text"]
        [location] = result["locations"]
        uri, line = place(location)
        assert uri and line >= 1 and result["message"]["text"]
    return run["results"]


def place(location):
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


def race(*lines, file="k.ptx", source="k.cu", ptx_line=2, **fields):
    events = tuple(Event("a write", Location(file, ptx_line, "st", source, line)) for line in lines)
    finding = Finding("race", "on `x[0]`", events)
    return Report(name="case", verdict="race", summary="on `x[0]`", finding=finding, **fields)


def test_real_reports_point_at_both_accesses_in_the_source(monkeypatch):
    monkeypatch.chdir(ROOT)
    reports = warpproof.verify(EXAMPLES / "softmax.toml")
    assert results(*reports) == []
    reports = [replace(report, expect=None) for report in reports]
    racing, differing = results(*reports, fallback=EXAMPLES / "softmax.toml")
    lines = (EXAMPLES / "softmax.cu").read_text().split("\n")
    first, second = place(racing["locations"][0]), place(racing["relatedLocations"][0])
    assert first[0] == second[0] == "examples/softmax.cu"
    assert "] = total" in lines[first[1] - 1] and "totals[warp]" in lines[second[1] - 1]
    assert differing["ruleId"] == "different"


@pytest.mark.parametrize("verdict", get_args(Verdict))
def test_each_verdict_has_its_level(verdict):
    levels = {"clean": [], "equivalent": [], "unknown": ["warning"], "unsupported": ["warning"]}
    levels |= {"ran": [], "bit-identical": [], "in-bounds": []}
    found = results(Report(name="case", verdict=verdict, summary="why"))
    assert [result["level"] for result in found] == levels.get(verdict, ["error"])


def test_a_met_expectation_silences_its_runs_and_an_unmet_one_is_named():
    assert results(race(1, 2, expect=["race"], runs=[race(1, 2)])) == []
    [result] = results(race(1, 2, expect=["clean"]))
    assert "Expected clean." in result["message"]["text"]


def test_nested_runs_give_one_result_for_each_distinct_finding():
    proof = Report(name="case", verdict="clean", summary="", config="B=16")
    configs = [proof, race(1, 2, config="B=32"), race(2, 1, ptx_line=9, config="B=64")]
    points = [race(1, 2, sizes={"n": 5}, runs=configs), race(3, 4, sizes={"n": 7})]
    first, second = (result["message"]["text"] for result in results(race(1, 2, runs=points)))
    assert "With n=5, B=32; n=5, B=64." in first
    assert "With n=7." in second


def test_one_output_that_differs_at_many_sizes_is_one_result():
    runs = [
        Report(
            name="case",
            verdict="different",
            summary=f"y[{size}] differs",
            witness=Witness({}, array="y"),
            sizes={"n": size},
        )
        for size in range(8)
    ]
    [result] = results(replace(runs[0], sizes={}, runs=runs))
    assert "n=4; and 3 more." in result["message"]["text"]


def test_paths_become_uris(project):
    inside, outside = project / "a b#\u00e9.cu", project.parent / "other.cu"
    for path in (inside, outside):
        path.write_text("code\n")
    found = results(race(1, source=str(inside)), race(1, source="../other.cu"))
    uris = [place(result["locations"][0])[0] for result in found]
    assert uris == ["a%20b%23%C3%A9.cu", outside.as_uri()]


def test_a_location_is_the_best_one_that_exists(project):
    (project / "real.ptx").write_text("ret;\n" * 3)
    reports = [
        race(7),
        race(7, file="real.ptx", source="gone.cu"),
        race(0, file="real.ptx"),
        race(7, source="gone.cu"),
        race(),
    ]
    found = results(*reports, fallback=project / "cases.toml")
    assert [place(result["locations"][0]) for result in found] == [
        ("k.cu", 7),
        *[("real.ptx", 2)] * 2,
        *[("cases.toml", 1)] * 2,
    ]
    assert place(results(reports[3])[0]["locations"][0]) == ("gone.cu", 7)


def test_messages_hold_no_placeholders_or_links():
    [result] = results(Report(name="[a](b)", verdict="unknown", summary="{0}"))
    assert result["message"]["text"] == "[a] (b): unknown: {{0}}"


def test_a_source_is_found_beside_its_ptx_and_read_again_once_edited(project):
    location = Location(str(project / "k.ptx"), 1, "", "/built/elsewhere/k.cu", 1)
    assert source_path(location) == project / "k.cu"
    assert source_lines(location) == ["code"] * 20
    Path("k.cu").write_text("edited\n")
    assert source_lines(location) == ["edited"]
    Path("k.cu").write_bytes(b"bin\0ary")
    assert (source_path(location), source_lines(location)) == (None, [])
