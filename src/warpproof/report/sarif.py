"""Reports as SARIF 2.1.0, which code review tools show beside the code."""

import json
import os
from collections.abc import Hashable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from warpproof.findings import PROVED, Finding, Location, Report, Verdict
from warpproof.report.source import place_on_disk

_Json = dict[str, Any]
_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_MOST_SETTINGS = 5
# Each verdict but those that pass: its level, its title and what it means.
_RULES: dict[Verdict, tuple[str, str, str]] = {
    "different": (
        "error",
        "Differs from the reference",
        "On some input, an output of the candidate differs from that of the reference.",
    ),
    "unstable": (
        "error",
        "Ruined by rounding",
        "On some input, the candidate gives NaN, an infinity or too large an error.",
    ),
    "bits-differ": ("error", "Other bits", "The two sides round or associate differently."),
    "race": (
        "error",
        "Data race",
        "Two threads access the same memory, at least one writes, and nothing orders them.",
    ),
    "deadlock": ("error", "Deadlock", "Some threads wait for something that never happens."),
    "out-of-bounds": (
        "error",
        "Out-of-bounds access",
        "A thread accesses memory outside the array that its address belongs to.",
    ),
    "misaligned": (
        "error",
        "Misaligned access",
        "An address lacks the alignment that its instruction requires.",
    ),
    "uninitialized": (
        "error",
        "Use of an uninitialized value",
        "The kernel depends on a value that nothing has written.",
    ),
    "contract-broken": ("error", "Broken contract", "A condition that the source states fails."),
    "no-kernel": ("error", "No kernel", "An output owes nothing to any kernel."),
    "trap": ("error", "Trap", "A thread reaches a trap or fails an assertion."),
    "watched": ("error", "Watched value", "A run made or stored a value that was being watched."),
    "unable-to-launch": ("error", "Unable to launch", "A GPU would refuse this launch."),
    "unknown": ("warning", "No answer", "The check ended with neither a proof nor a fault."),
    "unsupported": (
        "warning",
        "Not supported",
        "The kernel uses something that warpproof does not model, so nothing is proved.",
    ),
    "error": ("error", "Bad input", "The case could not be checked as it was given."),
}


def _rule(verdict: Verdict) -> _Json:
    level, title, meaning = _RULES[verdict]
    return {
        "id": verdict,
        "shortDescription": {"text": title},
        "fullDescription": {"text": meaning},
        "help": {"text": meaning},
        "defaultConfiguration": {"level": level},
    }


def _message(text: str) -> _Json:
    """SARIF reads `{0}` as a placeholder and `[text](target)` as a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _uri(path: Path) -> str:
    here = Path.cwd()
    # Links are followed only if need be: a linked folder in the project keeps its name there.
    for full in (Path(os.path.abspath(path)), Path(os.path.realpath(path))):
        if full.is_relative_to(here):
            return quote(os.fsencode(full.relative_to(here).as_posix()))
    return Path(os.path.abspath(path)).as_uri()


def _physical(path: Path, line: int) -> _Json:
    region = {"startLine": max(line, 1)}
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(path)}, "region": region}}


def _named(location: Location) -> tuple[str, int]:
    if location.source_file and location.source_line:
        return location.source_file, location.source_line
    return location.file, location.line


def _place(location: Location, fallback: Path | None) -> _Json:
    """A review shows nothing at a file that does not exist, such as PTX compiled in memory."""
    if found := place_on_disk(location):
        return _physical(*found)
    name, line = _named(location)
    return _physical(fallback, 1) if fallback else _physical(Path(name), line)


def _finding(report: Report) -> Finding:
    return report.finding or Finding(report.verdict, report.summary)


def _identity(report: Report) -> Hashable:
    """Configs and sizes change a fault's PTX lines, threads and values, but not its source."""
    finding = _finding(report)
    places = frozenset(_named(event.location) for event in finding.events)
    array = report.witness.array if report.witness else None
    return report.verdict, report.side, places or array or finding.message


def _failures(
    report: Report, sizes: Mapping[str, object], config: str | None
) -> Iterator[tuple[Report, str]]:
    """Each run that is not a proof, with the sizes and config that lead to it."""
    if report.expect is not None and report.status == PROVED:
        return
    sizes, config = {**sizes, **report.sizes}, report.config or config
    inner = [failure for run in report.runs for failure in _failures(run, sizes, config)]
    yield from inner
    # A report with runs usually just repeats the worst of them.
    if report.verdict in _RULES and all(run.verdict != report.verdict for run, _ in inner):
        settings = [f"{name}={size}" for name, size in sizes.items()]
        yield report, ", ".join(filter(None, [*settings, config]))


def _result(case: Report, run: Report, settings: list[str], fallback: Path | None) -> _Json:
    finding = _finding(run)
    side = f" in the {run.side}" if run.side else ""
    lines = [f"{case.name}: {run.verdict}{side}: {finding.message}"]
    if settings:
        rest = len(settings) - _MOST_SETTINGS
        more = f"; and {rest:,} more" if rest > 0 else ""
        lines.append(f"With {'; '.join(settings[:_MOST_SETTINGS])}{more}.")
    for event in finding.events:
        name, line = _named(event.location)
        lines.append(f"{Path(name).name}:{line}: {event.action}")
    lines += finding.advice.splitlines()
    if case.expect is not None and case.verdict not in case.expect:
        lines.append(f"Expected {' or '.join(case.expect)}.")
    places = [
        _place(event.location, fallback) | {"message": _message(event.action)}
        for event in finding.events
    ] or [_physical(fallback or Path(), 1)]
    result = {
        "ruleId": run.verdict,
        "ruleIndex": list(_RULES).index(run.verdict),
        "level": _RULES[run.verdict][0],
        "message": _message("\n".join(lines)),
        "locations": places[:1],
    }
    related = [{"id": number} | place for number, place in enumerate(places[1:], 1)]
    return result | ({"relatedLocations": related} if related else {})


def _results(case: Report, fallback: Path | None) -> Iterator[_Json]:
    groups: dict[Hashable, tuple[Report, list[str]]] = {}
    for run, setting in _failures(case, {}, None):
        settings = groups.setdefault(_identity(run), (run, []))[1]
        if setting and setting not in settings:
            settings.append(setting)
    return (_result(case, run, settings, fallback) for run, settings in groups.values())


def render(reports: list[Report], fallback: Path | None = None) -> str:
    """A SARIF log. Findings with no place on disk go to `fallback`, such as the case file."""
    driver = {
        "name": "warpproof",
        "version": version("warpproof"),
        "rules": [_rule(verdict) for verdict in _RULES],
    }
    results = [result for case in reports for result in _results(case, fallback)]
    run = {"tool": {"driver": driver}, "results": results}
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
