"""Reports as one HTML page that needs no network and no script."""

import html
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import groupby, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from warpproof.findings import (
    PASSING,
    BarrierUse,
    ElementMap,
    Event,
    Finding,
    Location,
    Number,
    Passage,
    Report,
    Tree,
    Witness,
    count,
)
from warpproof.report import floats
from warpproof.report.source import file_lines, place_on_disk, ptx_place
from warpproof.report.text import tally

_MOST_INPUTS, _MOST_LISTED = 12, 6
_CONTEXT, _LONG_FILE, _MOST_LINES = 4, 60, 5000
_MOST_COLUMNS, _MOST_ROWS, _MOST_PANELS = 64, 40, 8
_CELL = 10
# PTX may name any file as its source, and pages get passed around: only code is copied whole.
_CODE_SUFFIXES = {".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inl"}
# Controls, marks that reorder text, and surrogates, which UTF-8 cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# From best to worst, each with a class, a meaning, and a mark so that colour is not the only sign.
_STATES = {
    "=": ("proved", "proved", ""),
    ".": ("skipped", "not compared", "M4.5 5h1"),
    "?": ("open", "no answer", "M2.5 5h5"),
    "~": ("similar", "same form as one that differs", "M2.5 7.5l5-5"),
    "x": ("differs", "differing", "M2.5 2.5l5 5m0-5l-5 5"),
}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _text(value: object) -> str:
    return html.escape(_UNPRINTABLE.sub("\ufffd", str(value)))


def _code(value: object) -> str:
    return f"<code>{_text(value)}</code>"


def _prose(message: str) -> str:
    """Messages put names between backticks."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", _text(message))


def _list(items: Iterable[str], style: str = "") -> str:
    inside = "".join(f"<li>{item}</li>" for item in items)
    return inside and f'<ul class="{style}">{inside}</ul>'


def _facts(*rows: tuple[str, str]) -> str:
    inside = "".join(f"<dt>{name}</dt><dd>{value}</dd>" for name, value in rows if value)
    return inside and f"<dl>{inside}</dl>"


def _row(*cells: str) -> str:
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _table(style: str, columns: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f'<th scope="col">{column}</th>' for column in columns)
    return f'<table class="{style}"><thead><tr>{head}</tr></thead>{"".join(rows)}</table>'


def _part(title: str, body: str, level: int) -> str:
    return body and f"<h{min(level, 6)}>{title}</h{min(level, 6)}>{body}\n"


def _badge(verdict: str) -> str:
    style, sign = "fault", "\u2717"
    if verdict in PASSING:
        style, sign = "proof", "\u2713"
    elif verdict in ("unknown", "unsupported"):
        style, sign = "doubt", "?"
    sign = f'<span aria-hidden="true">{sign}</span>'
    return f'<span class="badge {style}">{sign} {_text(verdict)}</span>'


def _element(name: str, index: int, shape: Sequence[int]) -> str:
    if not 0 <= index < math.prod(shape) or (index and not shape):
        return f"{name}[{index}]"
    coordinates = []
    for extent in reversed(shape):
        index, coordinate = divmod(index, extent)
        coordinates.append(str(coordinate))
    return f"{name}[{','.join(reversed(coordinates))}]" if shape else name


def _input(name: str, values: dict[int, Number], spelling: str) -> str:
    shape = [int(extent) for extent in re.findall(r"\d+", spelling.partition("[")[2])]
    if not shape and set(values) != {0}:
        shape = [max(values, default=0) + 1]
    # The sign of a zero may be the very thing that shows the fault.
    shown = sorted(index for index, value in values.items() if str(value) not in ("0", "0.0"))
    if not shown:
        return f"{count(len(values), 'value')} set to zero"
    items = (_code(f"{_element(name, at, shape)} = {values[at]}") for at in shown[:_MOST_INPUTS])
    more, zeros = len(shown) - _MOST_INPUTS, len(values) - len(shown)
    rest = [f"{more:,} more non-zero (see <code>--json</code>)"] * (more > 0)
    rest += [f"{zeros:,} set to zero"] * (zeros > 0)
    return _list(items, "values") + f'<p class="quiet">and {", and ".join(rest)}</p>' * bool(rest)


def _witness(witness: Witness) -> str:
    rows = []
    if witness.element is not None:
        rows.append(("Element", _code(witness.element)))
        for side, value in (("Reference", witness.reference), ("Candidate", witness.candidate)):
            rows.append((side, "not written" if value is None else _code(value)))
    for name, values in witness.inputs.items():
        spelling = witness.arrays.get(name, "")
        label = _code(f"{name} {spelling}".strip())
        rows.append((f"Input {label}", _input(name, values, spelling)))
    others = "Other input elements" if witness.inputs else "The inputs"
    return f'{_facts(*rows)}<p class="quiet">{others} may hold anything.</p>'


def _rounding(report: Report) -> str:
    limits = report.coverage.limits if report.coverage else {}
    parts = (floats.accuracy(*item, limits) for item in report.floats.items() if report.coverage)
    return _list(_prose(head) + _list(map(_prose, rest)) for head, *rest in parts)


def _tree(tree: Tree) -> str:
    return _code(tree.label) + _list(map(_tree, tree.branches))


def _trees(trees: dict[str, Tree]) -> str:
    figures = (
        f"<figure><figcaption>{_text(n)}</figcaption>{_tree(tree)}</figure>"
        for n, tree in trees.items()
    )
    return f'<div class="trees">{"".join(figures)}</div>' if trees else ""


def _patterns() -> str:
    tiles = "".join(
        f'<pattern id="{style}" class="{style}" width="{_CELL}" height="{_CELL}" '
        f'patternUnits="userSpaceOnUse"><rect x=".4" y=".4" width="9.2" height="9.2"/>'
        f'<path d="{mark}"/></pattern>'
        for style, _, mark in _STATES.values()
    )
    return f'<svg class="patterns" aria-hidden="true"><defs>{tiles}</defs></svg>'


def _picture(cells: NDArray[np.uint8], pixels: int, label: str = "") -> str:
    """One path for each state, with a rectangle for each stretch of it in a row."""
    paths: dict[int, str] = {}
    for row, ranks in enumerate(cells.tolist()):
        left = 0
        for rank, stretch in groupby(ranks):
            width = len(list(stretch)) * _CELL
            paths[rank] = f"{paths.get(rank, '')}M{left} {row * _CELL}h{width}v{_CELL}h-{width}z"
            left += width
    styles = [style for style, _, _ in _STATES.values()]
    shapes = "".join(f'<path fill="url(#{styles[rank]})" d="{d}"/>' for rank, d in paths.items())
    rows, columns = cells.shape
    role = f'role="img" aria-label="{_text(label)}"' if label else 'aria-hidden="true"'
    box = f'viewBox="0 0 {columns * _CELL} {rows * _CELL}" width="{columns * pixels}"'
    return f"<svg {role} {box}>{shapes}</svg>"


def _panels(name: str, shape: tuple[int, ...], ranks: NDArray[np.uint8]) -> tuple[str, str]:
    """The pictures of an output, and how to read them."""
    panels = math.prod(shape[:-2])
    is_split = 1 < panels <= _MOST_PANELS
    grid = ranks.reshape(panels if is_split else 1, -1, shape[-1] if shape else 1)
    _, rows, columns = grid.shape
    down = math.ceil(rows / _MOST_ROWS)
    across = math.ceil(columns / (_MOST_COLUMNS // 2 if is_split else _MOST_COLUMNS))
    # The maximum, unlike an average or a sample, cannot lose a lone differing element.
    cells = np.maximum.reduceat(grid, np.arange(0, columns, across), axis=2)
    cells = np.maximum.reduceat(cells, np.arange(0, rows, down), axis=1)
    pixels = 20 if max(cells.shape) <= 16 else 7 if is_split else 10
    pictures = []
    for number, panel in enumerate(cells):
        title = f"{_element(name, number, shape[:-2])[:-1]},:,:]" if is_split else name
        pictures.append(
            f'<div class="panel">{_code(title) if is_split else ""}'
            f'<span class="across">{columns:,} &rarr;</span>'
            f'<span class="down">{f"{rows:,} &darr;" if len(shape) > 1 else ""}</span>'
            f"{_picture(panel, pixels, f'Map of {title}; its counts follow')}</div>"
        )
    guide = "The last axis runs across. " * (len(shape) > 1)
    if panels > _MOST_PANELS:
        others = " \u00d7 ".join(map(str, shape[:-1]))
        guide += f"The others ({others}) run down, in row order. "
    if down * across > 1:
        guide += f"A cell shows the worst of up to {down:,} \u00d7 {across:,} elements."
    return f'<div class="panels">{"".join(pictures)}</div>', guide


def _map(name: str, elements: ElementMap) -> str:
    shape, states = elements.shape, elements.states
    extents = f" ({' &times; '.join(map(str, shape))})" if len(shape) > 1 else ""
    caption = f"<figcaption>{_code(name)}: {count(len(states), 'element')}{extents}"
    if not states:
        return f"<figure>{caption}</figcaption></figure>"
    table = bytes.maketrans("".join(_STATES).encode(), bytes(range(len(_STATES))))
    ranks = np.frombuffer(states.encode().translate(table), np.uint8)
    pictures, guide = _panels(name, shape, ranks)
    keys = (
        f"{_picture(np.full((1, 1), rank, np.uint8), 16)} {states.count(state):,} {meaning}"
        for rank, (state, (_, meaning, _)) in enumerate(_STATES.items())
        if state in states
    )
    firsts = islice(re.finditer("x", states), _MOST_LISTED)
    if differing := [_code(_element(name, match.start(), shape)) for match in firsts]:
        rest = states.count("x") - len(differing)
        guide += f" Differing: {', '.join(differing)}{f' and {rest:,} more' if rest else ''}."
    guide = guide and f'<p class="quiet">{guide}</p>'
    return f"<figure>{caption}</figcaption>{pictures}{_list(keys, 'legend')}{guide}</figure>"


@dataclass
class _Listing:
    """A file on the page, and the remarks at its lines."""

    anchor: str
    path: Path
    is_whole: bool
    remarks: dict[int, list[str]] = field(default_factory=dict)

    def _line(self, number: int, code: str) -> str:
        inside = f'<span class="number">{number}</span>{_code(code)}'
        if number not in self.remarks:
            return f'<div class="line">{inside}</div>\n'
        remarks = self.remarks[number][:_MOST_LISTED]
        if rest := len(self.remarks[number]) - len(remarks):
            remarks.append(f"and {rest:,} more")
        line = f'<div class="line marked" id="{self.anchor}-{number}">{inside}</div>'
        return f"{line}{_list(remarks, 'remarks')}\n"

    def render(self) -> str:
        lines = file_lines(self.path)
        near = {line + step for line in self.remarks for step in range(-_CONTEXT, _CONTEXT + 1)}
        is_short = self.is_whole and len(lines) <= _LONG_FILE
        parts = [] if lines else ['<p class="gap">This file cannot be read as text.</p>']
        for is_open, group in groupby(range(1, len(lines) + 1), lambda n: is_short or n in near):
            numbers = list(group)
            span = f"Lines {numbers[0]:,} to {numbers[-1]:,}"
            if not is_open and (not self.is_whole or len(numbers) > _MOST_LINES):
                parts.append(f'<p class="gap">{span} are left out</p>')
                continue
            code = "".join(self._line(number, lines[number - 1]) for number in numbers)
            is_folded = not is_open and len(numbers) > _CONTEXT
            folded = f"<details><summary>{span}</summary>{code}</details>"
            parts.append(folded if is_folded else code)
        full, here = Path(os.path.abspath(self.path)), Path.cwd()
        name = full.relative_to(here) if full.is_relative_to(here) else full
        title = f'<h3 id="{self.anchor}">{_code(name)}</h3>'
        return f'{title}<div class="listing">{"".join(parts)}</div>'


def _settings(report: Report) -> tuple[str, str]:
    sizes = ", ".join(f"{name}={size}" for name, size in report.sizes.items())
    return sizes and _code(sizes), _code(report.config) if report.config else ""


def _headline(report: Report) -> str:
    side = f"In the {_text(report.side)}: " if report.side else ""
    return f"{side}{_prose(report.summary)}"


def _advice(finding: Finding) -> str:
    if finding.formulas:
        return "".join(
            _facts((side.capitalize(), _code(it))) for side, it in finding.formulas.items()
        )
    return "".join(f"<p>{_prose(line)}</p>" for line in finding.advice.splitlines())


def _expectation(report: Report) -> str:
    if report.expect is None:
        return ""
    if report.verdict in report.expect:
        return ' <span class="quiet expectation">as expected</span>'
    return f' <strong class="surprise">but expected {_text(" or ".join(report.expect))}</strong>'


def _scope(report: Report) -> str:
    checked, total = report.elements_checked, report.elements_total
    elements = "" if checked is None else f"{checked:,}"
    if elements and total is not None:
        elements += f" of {total:,}"
    return _facts(
        *zip(("Sizes", "Config"), _settings(report)),
        ("Blocks", _text(report.blocks)),
        ("Elements checked", elements),
        ("Kernels", ", ".join(map(_code, report.kernels))),
        ("PyTorch operators", ", ".join(map(_code, report.operators))),
        ("Assumptions", _list(map(_prose, report.assumptions))),
        ("Notes", _list(map(_prose, report.notes))),
        ("Time", f"{report.seconds:,.2f} s" if report.seconds else ""),
    )


class _Page:
    """Gathers the lines that reports point at, so that each file is listed once, after them."""

    def __init__(self, sources: Sequence[Path]) -> None:
        self.listings: dict[str, _Listing] = {}
        self.link_to_case = ""
        for path in sources:
            self.listing(path).is_whole = True

    def listing(self, path: Path) -> _Listing:
        is_code = path.suffix.lower() in _CODE_SUFFIXES
        new = _Listing(f"file-{len(self.listings) + 1}", path, is_code)
        return self.listings.setdefault(os.path.realpath(path), new)

    def place(self, location: Location, remark: str) -> str:
        """Where it is and the code there, with a link to the line, which gets the remark."""
        ptx = ptx_place(location)
        instruction = f'<span class="quiet">{_text(ptx)}</span> {_code(location.text)}'
        source = ""
        if location.source_file and location.source_line:
            source = _text(f"{Path(location.source_file).name}:{location.source_line}")
        if found := place_on_disk(location):
            path, line = found
            listing = self.listing(path)
            remarks = listing.remarks.setdefault(line, [])
            if (remark := f"{_prose(remark)}{self.link_to_case}") not in remarks:
                remarks.append(remark)
            link = f'<a href="#{listing.anchor}-{line}">{_text(path.name)}:{line}</a>'
            if path == Path(location.file):
                instruction = f"{link} {_code(location.text)}"
            else:
                source = f"{link} {_code(file_lines(path)[line - 1].strip())}"
        return "".join(f'<div class="place">{row}</div>' for row in (source, instruction) if row)

    def event(self, event: Event) -> str:
        return f"<b>{_prose(event.action)}</b>{self.place(event.location, event.action)}"

    def step(self, passage: Passage) -> str:
        style = "access" if passage.is_access else "barrier"
        inside = self.event(passage.event)
        if passage.who == "both":
            return f'<tr><td colspan="2" class="{style} both">Both threads: {inside}</td></tr>'
        cells = [f'<td class="{style}">{inside}</td>', "<td></td>"]
        return f"<tr>{''.join(cells if passage.who == 'first' else reversed(cells))}</tr>"

    def finding(self, finding: Finding, said: str) -> str:
        """`said` is what stands above it already."""
        parts = [f"<p>{_prose(finding.message)}</p>"] if finding.message != said else []
        events, timeline = finding.events, finding.timeline
        if not timeline and finding.verdict == "race" and len(events) >= 2:
            timeline = Passage("first", events[0], True), Passage("second", events[1], True)
        if timeline:
            steps = map(self.step, timeline)
            parts.append(_table("threads", ("First thread", "Second thread"), steps))
            drawn = {passage.event.location for passage in timeline}
            events = tuple(event for event in events if event.location not in drawn)
        parts.append(_list(map(self.event, events), "events"))
        parts.append(_advice(finding))
        return "".join(parts)

    def barrier(self, use: BarrierUse) -> str:
        status = {True: "needed", False: "not needed for this launch", None: "no answer"}
        place = self.place(use.location, f"barrier: {status[use.needed]}")
        inside = f"<b>{status[use.needed].capitalize()}</b>{place}"
        if use.finding is None:
            return inside
        # These events happen only without the barrier, so the listing must not show them as facts.
        link, self.link_to_case = self.link_to_case, f", without a barrier{self.link_to_case}"
        details = self.finding(use.finding, use.finding.message)
        self.link_to_case = link
        head = f"Without it, {_text(use.finding.verdict)}: {_prose(use.finding.message)}"
        if not details:
            return f"{inside}<p>{head}</p>"
        return f"{inside}<details><summary>{head}</summary>{details}</details>"

    def runs(self, runs: list[Report], level: int) -> Iterator[str]:
        for run in runs:
            label = ", ".join(filter(None, _settings(run))) or _text(run.name)
            details = f"<details><summary>Details</summary>{self.body(run, level)}</details>"
            yield (
                f"<tbody>{_row(label, _badge(run.verdict), _headline(run))}"
                f'<tr><td colspan="3">{details}</td></tr></tbody>'
            )

    def body(self, report: Report, level: int) -> str:
        barriers = _list(map(self.barrier, report.barriers or ()), "events")
        if report.barriers == []:
            barriers = "<p>The kernel has no barrier.</p>"
        outputs = (_code(f"{element} = {value}") for element, value in report.outputs.items())
        runs = self.runs(report.runs, level + 1)
        parts = {
            "Warnings": _list(map(_prose, report.warnings), "warnings"),
            "Finding": self.finding(report.finding, report.summary) if report.finding else "",
            "Sums": _trees(report.finding.trees) if report.finding else "",
            "Witness": _witness(report.witness) if report.witness else "",
            "Output elements": "".join(_map(*item) for item in report.maps.items()),
            "Rounding": _rounding(report),
            "Formulas": _list(outputs),
            "Barriers": barriers,
            "Runs": _table("runs", ("Run", "Verdict", "Summary"), runs) if report.runs else "",
            "Scope": _scope(report),
        }
        return "".join(_part(title, inside, level) for title, inside in parts.items())

    def case(self, number: int, report: Report) -> str:
        self.link_to_case = f' (<a href="#case-{number}">{_text(report.name)}</a>)'
        return (
            f'<section id="case-{number}"><h2>{_text(report.name)}</h2>'
            f'<p class="verdict">{_badge(report.verdict)}{_expectation(report)}</p>'
            f'<p class="headline">{_headline(report)}</p>{self.body(report, 3)}</section>\n'
        )


def _contents(reports: list[Report]) -> str:
    rows = []
    for number, report in enumerate(reports, 1):
        link = f'<a href="#case-{number}">{_text(report.name)}</a>'
        rows.append(_row(link, _badge(report.verdict) + _expectation(report)))
    table = _table("cases", ("Case", "Verdict"), rows)
    return f'<nav aria-label="Cases"><p>{_text(tally(reports))}</p>{table}</nav>'


def render(reports: list[Report], sources: Sequence[Path] = ()) -> str:
    """The page. It lists `sources`, and the files that findings point into."""
    page = _Page(sources)
    cases = "".join(page.case(number, report) for number, report in enumerate(reports, 1))
    listings = _part("Source", "".join(it.render() for it in page.listings.values()), 2)
    title = count(len(reports), "case")
    if len(reports) == 1:
        title = f"{reports[0].name}: {reports[0].verdict}"
    style = files("warpproof.report").joinpath("page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{_text(title)} - warpproof</title><style>\n{style}</style></head>\n"
        f"<body>{_patterns()}<main><h1>warpproof report</h1>"
        f"{_contents(reports) if len(reports) > 1 else ''}"
        f"{cases or '<p>No cases were checked.</p>'}"
        f"{listings and f'<section>{listings}</section>'}</main></body></html>\n"
    )
