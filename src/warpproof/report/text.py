"""Reports as text for people."""

import math
import re
from pathlib import Path

from warpproof.findings import (
    PASSING,
    BarrierUse,
    Divergence,
    Finding,
    Location,
    ModuleSummary,
    Report,
    Tree,
    Witness,
    count,
)
from warpproof.launch.model import Array
from warpproof.observations import Mutants, TraceEvent
from warpproof.report.source import source_lines

_MOST_INPUTS = _MOST_KINDS = 8
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Names and source lines come from users' files, and must not drive the terminal."""
    return _CONTROL.sub("?", text)


def _place(location: Location) -> tuple[str, str]:
    """Where it is, and the code there: the user's own source if that can be found."""
    ptx = f"{Path(location.file).name}:{location.line}"
    if location.source_file is None or location.source_line is None:
        return ptx, location.text
    lines, source = (
        source_lines(location),
        f"{Path(location.source_file).name}:{location.source_line}",
    )
    if not 0 < location.source_line <= len(lines):
        return source + f" ({ptx})" * (ptx != source), location.text
    return source, " ".join(lines[location.source_line - 1].split())


def _details(finding: Finding) -> list[str]:
    rows = [(*_place(event.location), event.action) for event in finding.events]
    where, who = (max((len(row[column]) for row in rows), default=0) for column in (0, 2))
    return [
        f"{place:{where}}  {action:{who}}  {code[:100]}".rstrip() for place, code, action in rows
    ] + finding.advice.splitlines()


def tree_lines(tree: Tree) -> list[str]:
    lines = [tree.label]
    for branch in tree.branches:
        first, *rest = tree_lines(branch)
        is_last = branch is tree.branches[-1]
        lines += [("`- " if is_last else "|- ") + first]
        lines += [("   " if is_last else "|  ") + line for line in rest]
    return lines


def _inputs(witness: Witness) -> list[str]:
    lines, zeros = [], []
    for name, values in witness.inputs.items():
        extents = witness.arrays.get(name, "").rstrip("]").partition("[")[2]
        array = Array(name, None, 1, tuple(int(it) for it in extents.split(",") if it), "in")
        nonzero = [index for index, value in values.items() if value != 0]
        if not nonzero:
            zeros.append(name)
            continue
        listed = [
            f"{array.element(index) if name in witness.arrays else name} = {values[index]}"
            for index in nonzero[:_MOST_INPUTS]
        ]
        if len(nonzero) > _MOST_INPUTS:
            listed.append(f"{len(nonzero) - _MOST_INPUTS:,} more (see --witness)")
        lines.append("with " + ", ".join(listed + ["the rest 0"] * (len(nonzero) < len(values))))
    return lines + [f"with {', '.join(zeros)} all 0"] * bool(zeros)


def _runs(it: Report) -> list[str]:
    lines = []
    for run in it.runs:
        sizes = ", ".join(f"{name}={value}" for name, value in run.sizes.items())
        lines += [f"{run.verdict:16} {sizes or run.config}", *(f"  {line}" for line in _runs(run))]
    return lines


def _measurements(it: Report) -> list[str]:
    lines = []
    for side, kinds in it.profile.items():
        listed = [f"{kind} {number:,}" for kind, number in list(kinds.items())[:_MOST_KINDS]]
        total, more = (
            count(sum(kinds.values()), "instruction"),
            ["..."] * (len(kinds) > _MOST_KINDS),
        )
        lines.append(f"{side} executed {total}: {', '.join(listed + more)}")
    if it.outcomes:
        counts = ", ".join(f"{number:,} {outcome}" for outcome, number in it.outcomes.items())
        lines.append(f"Z3: {counts}, in {sum(query.seconds for query in it.queries):.3f} s")
    if len(times := sorted(it.solve_seconds)) > 1:
        median = (times[len(times) // 2] + times[~(len(times) // 2)]) / 2
        lines.append(f"decided in {median:.3f} s, the median of {len(times)} iterations")
    return lines


def _barrier(use: BarrierUse) -> list[str]:
    place = _place(use.location)[0]
    if use.finding is None:
        return [f"barrier at {place}: not needed for this launch"]
    status = "needed; without it" if use.needed else "no answer; without it"
    return [f"barrier at {place}: {status}, {use.finding.verdict}: {use.finding.message}"] + [
        f"  {line}" for line in _details(use.finding)[: len(use.finding.events)]
    ]


def _divergence(divergence: Divergence) -> list[str]:
    lines = [f"It leaves the reference where {divergence.reason}."]
    if divergence.location is not None:
        place, code = _place(divergence.location)
        who = (
            "thread {} of block ({},{},{})  ".format(divergence.thread, *divergence.block)
            if divergence.block
            else ""
        )
        ptx = f"{Path(divergence.location.file).name}:{divergence.location.line}  {divergence.location.text}"
        lines = [
            f"It first leaves the reference here, where {divergence.reason}:",
            f"  {place}  {who}{code[:100]}",
        ]
        lines += [f"  {ptx}"] * (code != divergence.location.text)
    states = {True: "agrees", False: "differs", None: "not judged"}
    if phases := [f"{phase.name} {states[phase.agrees]}" for phase in divergence.phases]:
        lines.append(", ".join(phases))
    return [
        *lines,
        f"{math.floor(1000 * divergence.share_right) / 10:g}% of the outputs are proved right",
    ]


def event(it: TraceEvent) -> str:
    what: str = it.kind
    if it.kind == "register":
        what = f"{it.name} = {it.value}"
    elif it.offset is not None:
        what = f"{it.kind} {it.name}+{it.offset} = {it.value}"
    elif it.kind == "branch":
        what = f"branch on {it.value}"
    elif it.by_location is not None:
        what = f"released by thread {it.by_thread} at {_place(it.by_location)[0]}"
    who = "block ({},{},{}) thread {}".format(*it.block, it.thread)
    return printable(
        f"{it.step:6}  {who}  {Path(it.location.file).name}:{it.location.line}  {what}"
    )


def mutants(it: Mutants) -> str:
    if it.original.verdict != "clean":
        return f"Only a clean kernel is mutated. This one is\n{report(it.original)}"
    lines = []
    for mutant in it.wrong + it.unanswered:
        difficulty = "" if mutant.difficulty is None else f", difficulty {mutant.difficulty:g}"
        lines.append(
            f"{mutant.name}: {mutant.verdict}{difficulty}, at {_place(mutant.location)[0]}"
        )
        lines.append(f"  {mutant.location.text}  ->  {mutant.text or 'nothing'}")
    dropped = f"{len(it.equivalent):,} equivalent and {len(it.unanswered):,} with no answer"
    return printable(
        "\n".join([*lines, f"{count(len(it.wrong), 'wrong kernel')}; dropped {dropped}"])
    )


def report(it: Report, is_one_of_many: bool = False) -> str:
    side = f" in the {it.side}" if it.side else ""
    head = f"{it.verdict}{side}: {it.summary}"
    lines = _details(it.finding) if it.finding else []
    lines += _inputs(it.witness) if it.witness else []
    for name, tree in it.finding.trees.items() if it.finding else ():
        lines += [f"{name}:", *(f"  {line}" for line in tree_lines(tree))]
    lines += _divergence(it.divergence) if it.divergence else []
    lines += [f"{element} = {formula}" for element, formula in it.outputs.items()]
    lines += [line for use in it.barriers or () for line in _barrier(use)]
    lines += ["The kernel has no barrier."] * (it.barriers == [])
    lines += _runs(it) + _measurements(it)
    if it.kernels or it.operators:
        lines.append(f"kernels launched: {', '.join(it.kernels) or 'none'}")
        lines.append(f"PyTorch operators used: {', '.join(it.operators) or 'none'}")
    lines += [f"warning: {text}" for text in it.warnings]
    lines += [f"note: {text}".replace("\n", "\n    ") for text in it.notes]
    if it.verdict in PASSING and it.assumptions:
        lines.append(f"assuming: {'; '.join(it.assumptions)}")
    if it.expect is not None and it.verdict not in it.expect:
        lines.insert(0, f"EXPECTED {' or '.join(it.expect)}")
    return printable("\n  ".join([f"{it.name}: {head}" if is_one_of_many else head, *lines]))


def tally(reports: list[Report]) -> str:
    verdicts = [it.verdict for it in reports]
    counts = ", ".join(
        f"{verdicts.count(verdict)} {verdict}" for verdict in dict.fromkeys(verdicts)
    )
    surprises = sum(it.expect is not None and it.verdict not in it.expect for it in reports)
    expected = (
        f"; {surprises} not as expected"
        if surprises
        else "; all as expected" * all(it.expect for it in reports)
    )
    return f"{count(len(reports), 'case')}: {counts}{expected}"


def summary(it: ModuleSummary) -> str:
    kernels, functions = (
        count(len(it.entries), "kernel"),
        count(len(it.functions), "device function"),
    )
    language = f"PTX {it.version}" if it.version else "assembly"
    lines = [f"{it.file}: {language} for {it.target}, {kernels}, {functions}"]
    lines += [
        f"{e.source_name}({', '.join(e.parameters)}): {count(e.instructions, 'instruction')}"
        for e in it.entries
    ]
    return printable("\n  ".join(lines))
