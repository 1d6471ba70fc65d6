"""Tables, in Markdown or LaTeX, and a plot, from the newest results of each kind."""

import re
from collections.abc import Iterator
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path

from warpproof.bench.phases import NOISY, Record
from warpproof.bench.store import read_document
from warpproof.findings import InputError
from warpproof.runtime.atomic_write import written

Results = dict[str, dict[str, Record]]
"""By benchmark, then by `generate`, `full`, `sample` or `z3`."""
Table = tuple[str, list[str], list[list[str]]]
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}


def collect(folder: Path) -> Results:
    folder = folder / "results" if (folder / "results").is_dir() else folder
    documents, results = [read_document(path) for path in sorted(folder.glob("*.json"))], Results()
    try:
        for document in sorted(documents, key=itemgetter("timestamp_unix")):
            solving = "sample" if document["sample"] else "full"
            for record in document["benchmarks"]:
                kinds = {"vc_gen_median_secs": "generate", "solve_median_secs": solving, "z3": "z3"}
                found = {kind: record for field, kind in kinds.items() if field in record}
                results.setdefault(record["name"], {}).update(found)
    except (KeyError, TypeError) as error:
        raise InputError(f"{folder}: a results file is malformed: {error}") from None
    if not any(results.values()):
        raise InputError(f"{folder}: there are no results here; run `warpproof bench` first")
    return {name: runs for name, runs in results.items() if runs}


def _time(record: Record | None, prefix: str) -> str:
    if record is None:
        return "-"
    text = f"{record[f'{prefix}_median_secs']:.3f}" + "*" * ((record[f"{prefix}_cv"] or 0) > NOISY)
    return text if record.get("passed", True) else f"{text} ({record['status']})"


def _number(runs: dict[str, Record], field: str) -> str:
    return next((f"{it[field]:,}" for it in runs.values() if it.get(field) is not None), "-")


def _outcomes(z3: Record | None) -> str:
    return ", ".join(f"{n} {outcome}" for outcome, n in z3["counts"].items() if n) if z3 else "-"


def _row(name: str, runs: dict[str, Record]) -> list[str]:
    status = next(runs[it]["status"] for it in ("full", "sample", "generate", "z3") if it in runs)
    fields = ("ptx_lines", "instructions", "block_syncs", "elements_total")
    times = _time(runs.get("generate"), "vc_gen"), _time(runs.get("full"), "solve")
    return [name, status, *(_number(runs, it) for it in fields), *times]


def _tables(results: Results) -> Iterator[Table]:
    by_category: dict[str, Results] = {}
    for name, runs in results.items():
        by_category.setdefault(next(iter(runs.values()))["category"], {})[name] = runs
    heads = ["benchmark", "result", "PTX lines", "instructions", "barriers", "elements"]
    for category, group in by_category.items():
        rows = [_row(name, runs) for name, runs in group.items()]
        yield category or "benchmarks", [*heads, "generate (s)", "solve all (s)"], rows
    rows = [
        [name, _time(runs.get("sample"), "solve")]
        + [cell for it in (z3, z3.get("axiom")) for cell in (_time(it, "solve"), _outcomes(it))]
        for name, runs in results.items()
        if (z3 := runs.get("z3", {}).get("z3"))
    ]
    if rows:
        heads = ["benchmark", "solve sample (s)", "Z3 (s)", "outcome", "with axiom (s)", "outcome"]
        yield "against Z3", heads, rows


def _markdown(title: str, heads: list[str], rows: list[list[str]]) -> list[str]:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(re.sub(r"([\\|*_<\[`])", r"\\\1", it) for it in cells) + " |"

    rule = "| --- |" + " ---: |" * (len(heads) - 1)
    return ["## " + line([title])[2:-2], "", line(heads), rule, *map(line, rows), ""]


def _latex(title: str, heads: list[str], rows: list[list[str]]) -> list[str]:
    def text(cell: str) -> str:
        return re.sub(r"[\\~^&%$#_{}]", lambda sign: _LATEX.get(sign[0], "\\" + sign[0]), cell)

    def line(cells: list[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    columns = "l" + "r" * (len(heads) - 1)
    start = [r"\begin{table}", rf"\caption{{{text(title)}}}", rf"\begin{{tabular}}{{{columns}}}"]
    body = [r"\toprule", line(heads), r"\midrule", *map(line, rows), r"\bottomrule"]
    return [*start, *body, r"\end{tabular}", r"\end{table}", ""]


def render(results: Results, is_latex: bool) -> str:
    note = f"Times are medians. A star marks a standard deviation above {NOISY} of the mean."
    spell = _latex if is_latex else _markdown
    try:
        lines = [line for table in _tables(results) for line in spell(*table)]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"a results file is malformed: {error}") from None
    return "\n".join([*lines, "% Needs booktabs. " * is_latex + note, ""])


def can_plot() -> bool:
    return find_spec("matplotlib") is not None


def plot(results: Results, path: Path) -> None:
    from matplotlib.figure import Figure

    names = list(results)
    figure = Figure(figsize=(9, 1.5 + 0.25 * len(names)), layout="constrained")
    axes = figure.subplots()
    series = [
        ("generate", "generate", "vc_gen", "s"),
        ("solve all", "full", "solve", "o"),
        ("solve sample", "sample", "solve", "v"),
        ("Z3 on the sample", "z3", "solve", "x"),
    ]
    for label, kind, prefix, marker in series:
        if rows := [row for row, name in enumerate(names) if kind in results[name]]:
            records = [results[names[row]][kind] for row in rows]
            timed = [it["z3"] for it in records] if kind == "z3" else records
            seconds = [max(it[f"{prefix}_median_secs"], 1e-4) for it in timed]
            axes.plot(seconds, rows, marker, label=label, fillstyle="none")
    axes.set(xscale="log", xlabel="seconds", ylim=(len(names) - 0.5, -0.5))
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    try:
        with written(path) as file:
            figure.savefig(file, format=path.suffix[1:] or "png")
    except ValueError as error:
        raise InputError(f"{path}: cannot write the plot: {error}") from None
