"""Reports as text for people."""

import math
import re
from collections import Counter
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
    Wrap,
    count,
)
from warpproof.launch.model import Array
from warpproof.observations import Mutants, TraceEvent
from warpproof.report import floats
from warpproof.report.source import ptx_place, source_lines

_MOST_INPUTS = _MOST_KINDS = 8
_LONGEST_SCHEDULE = 400
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Names and source lines come from users' files, and must not drive the terminal."""
    return _CONTROL.sub("?", text)


def _place(location: Location) -> tuple[str, str]:
    """Where it is, and the code there: the user's own source if that can be found."""
    ptx = ptx_place(location)
    if location.source_file is None or location.source_line is None:
        return ptx, location.text
    lines = source_lines(location)
    source = f"{Path(location.source_file).name}:{location.source_line}"
    if not 0 < location.source_line <= len(lines):
        return source + f" ({ptx})" * (ptx != source), location.text
    return source, " ".join(lines[location.source_line - 1].split())


def _details(finding: Finding) -> list[str]:
    rows = [(*_place(event.location), event.action) for event in finding.events]
    where, who = (max((len(row[column]) for row in rows), default=0) for column in (0, 2))
    lines = [f"{place:{where}}  {action:{who}}  {code[:100]}" for place, code, action in rows]
    return [line.rstrip() for line in lines] + finding.advice.splitlines()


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


def _runs(result: Report) -> list[str]:
    lines = []
    for run in result.runs:
        sizes = ", ".join(f"{name}={value}" for name, value in run.sizes.items())
        lines += [f"{run.verdict:16} {sizes or run.config}", *(f"  {line}" for line in _runs(run))]
    return lines


def _measurements(result: Report) -> list[str]:
    lines = []
    for side, kinds in result.profile.items():
        listed = [f"{kind} {number:,}" for kind, number in list(kinds.items())[:_MOST_KINDS]]
        total = count(sum(kinds.values()), "instruction")
        more = ["..."] * (len(kinds) > _MOST_KINDS)
        lines.append(f"{side} executed {total}: {', '.join(listed + more)}")
    if result.outcomes:
        counts = ", ".join(f"{number:,} {outcome}" for outcome, number in result.outcomes.items())
        lines.append(f"Z3: {counts}, in {sum(query.seconds for query in result.queries):.3f} s")
    if len(times := sorted(result.solve_seconds)) > 1:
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
    if (location := divergence.location) is not None:
        (place, code), block = _place(location), divergence.block
        who = "thread {} of block ({},{},{})  ".format(divergence.thread, *block) if block else ""
        lines = [f"It first leaves the reference here, where {divergence.reason}:"]
        lines.append(f"  {place}  {who}{code[:100]}")
        lines += [f"  {ptx_place(location)}  {location.text}"] * (code != location.text)
    states = {True: "agrees", False: "differs", None: "not judged"}
    if phases := [f"{phase.name} {states[phase.agrees]}" for phase in divergence.phases]:
        lines.append(", ".join(phases))
    percent = math.floor(1000 * divergence.share_right) / 10
    return [*lines, f"{percent:g}% of the outputs are proved right"]


def event(step: TraceEvent) -> str:
    what: str = step.kind
    if step.kind == "register":
        what = f"{step.name} = {step.value}"
    elif step.offset is not None:
        what = f"{step.kind} {step.name}+{step.offset} = {step.value}"
    elif step.kind == "branch":
        what = f"branch on {step.value}"
    elif step.by_location is not None:
        what = f"released by thread {step.by_thread} at {_place(step.by_location)[0]}"
    who = "block ({},{},{}) thread {}".format(*step.block, step.thread)
    return printable(f"{step.step:6}  {who}  {ptx_place(step.location)}  {what}")


def mutants(found: Mutants) -> str:
    if found.original.verdict != "clean":
        return f"Only a clean kernel is mutated. This one is\n{report(found.original)}"
    lines = []
    for mutant in found.wrong + found.unanswered:
        difficulty = "" if mutant.difficulty is None else f", difficulty {mutant.difficulty:g}"
        place = _place(mutant.location)[0]
        lines.append(f"{mutant.name}: {mutant.verdict}{difficulty}, at {place}")
        lines.append(f"  {mutant.location.text}  ->  {mutant.text or 'nothing'}")
    dropped = f"{len(found.equivalent):,} equivalent and {len(found.unanswered):,} with no answer"
    lines.append(f"{count(len(found.wrong), 'wrong kernel')}; dropped {dropped}")
    return printable("\n".join(lines))


def report(result: Report, is_one_of_many: bool = False) -> str:
    side = f" in the {result.side}" if result.side else ""
    head = f"{result.verdict}{side}: {result.summary}"
    lines = _details(result.finding) if result.finding else []
    lines += _inputs(result.witness) if result.witness else []
    lines += map(_schedule, result.finding.schedules if result.finding else ())
    for name, tree in result.finding.trees.items() if result.finding else ():
        lines += [f"{name}:", *(f"  {line}" for line in tree_lines(tree))]
    lines += _divergence(result.divergence) if result.divergence else []
    lines += [f"{element} = {formula}" for element, formula in result.outputs.items()]
    lines += [line for use in result.barriers or () for line in _barrier(use)]
    lines += ["The kernel has no barrier."] * (result.barriers == [])
    for name, found in result.floats.items() if result.coverage else ():
        lines += floats.accuracy(name, found, result.coverage.limits if result.coverage else {})
    lines += _runs(result) + _measurements(result)
    if result.kernels or result.operators:
        lines.append(f"kernels launched: {', '.join(result.kernels) or 'none'}")
    if (result.kernels or result.operators) and not (result.coverage and result.coverage.launches):
        lines.append(f"PyTorch operators used: {', '.join(result.operators) or 'none'}")
    lines += [f"warning: {text}" for text in result.warnings]
    lines += [f"note: {text}".replace("\n", "\n    ") for text in result.notes]
    lines += map(_wrap, result.wraps[:1] if result.verdict in PASSING else ())
    if result.verdict in PASSING and result.assumptions:
        lines.append(f"assuming: {'; '.join(result.assumptions)}")
    if result.expect is not None and result.verdict not in result.expect:
        lines.insert(0, f"EXPECTED {' or '.join(result.expect)}")
    return printable("\n  ".join([f"{result.name}: {head}" if is_one_of_many else head, *lines]))


def _schedule(schedule: str) -> str:
    is_short = len(schedule) <= _LONGEST_SCHEDULE
    return (
        f"`run --schedule {schedule}` shows it" if is_short else "--json has a schedule for `run`"
    )


def _wrap(wrap: Wrap) -> str:
    shape = f", as with the shape {list(wrap.shape)}" * (len(wrap.shape) > 1)
    return (
        f"limit: the 32-bit offset at {wrap.location} would wrap "
        f"once `{wrap.array}` has {wrap.elements:,} elements{shape}"
    )


def tally(reports: list[Report]) -> str:
    verdicts = Counter(it.verdict for it in reports)
    counts = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
    surprises = sum(it.expect is not None and it.verdict not in it.expect for it in reports)
    expected = "; all as expected" * all(it.expect for it in reports)
    expected = f"; {surprises} not as expected" if surprises else expected
    return f"{count(len(reports), 'case')}: {counts}{expected}"


def summary(module: ModuleSummary) -> str:
    kernels = count(len(module.entries), "kernel")
    functions = count(len(module.functions), "device function")
    language = f"PTX {module.version}" if module.version else "assembly"
    lines = [f"{module.file}: {language} for {module.target}, {kernels}, {functions}"]
    lines += [
        f"{e.source_name}({', '.join(e.parameters)}): {count(e.instructions, 'instruction')}"
        for e in module.entries
    ]
    return printable("\n  ".join(lines))
