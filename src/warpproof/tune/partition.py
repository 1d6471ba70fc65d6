"""Configs in classes by their bits, as plain data."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct

from warpproof.findings import FAULT, NO_ANSWER, PROVED, Report, count

Effect = Literal["changes", "keeps", "untested"]
Setting = bool | int | float | str | None


class Classified(Struct):
    """One config."""

    settings: dict[str, Setting]
    number: int | None
    """That of its class. None if it has a fault or no answer, which `report` then gives."""
    report: Report


class Classes(Struct, kw_only=True):
    """Configs of one class are proved to give the same bits. Those of two classes may too."""

    name: str
    summary: str
    classes: list[list[int]]
    """Positions in `configs`. Classes come in the order of their first configs."""
    configs: list[Classified]
    knobs: dict[str, Effect]
    """What changing only that knob does to the bits, among these configs."""
    scope: dict[str, str]
    """What the classes hold for: the inputs, the architecture, the compiler and its options."""
    assumptions: list[str]
    warnings: list[str]

    @property
    def status(self) -> int:
        """The command's exit status. A config that cannot launch is passed over, as in Triton."""
        found = {it.report.status for it in self.configs if it.report.verdict != "unable-to-launch"}
        return FAULT if FAULT in found or not found else PROVED if found == {PROVED} else NO_ANSWER


def _effect(knob: str, configs: list[Classified]) -> Effect:
    alike: dict[str, list[Classified]] = defaultdict(list)
    for config in configs:
        others = sorted(it for it in config.settings.items() if it[0] != knob)
        alike[repr(others)].append(config)
    varied = [own for own in alike.values() if len({it.settings.get(knob) for it in own}) > 1]
    if any(len({it.number for it in own}) > 1 for own in varied):
        return "changes"
    return "keeps" if varied else "untested"


def partition(
    name: str, runs: list[tuple[dict[str, Setting], bytes | None, Report]], scope: dict[str, str]
) -> Classes:
    """Each run has its config's settings, and the form of all that it computed."""
    numbers: dict[bytes, int] = {}
    configs = []
    for settings, form, report in runs:
        number = None if form is None else numbers.setdefault(form, len(numbers))
        configs.append(Classified(settings, number, report))
    known = [it for it in configs if it.number is not None]
    knobs = dict.fromkeys(knob for it in configs for knob in it.settings)
    noun = "class" if len(numbers) == 1 else "classes"
    summary = f"{count(len(known), 'config')} in {len(numbers):,} {noun}"
    if left := len(configs) - len(known):
        summary += f", and {left:,} in none"
    return Classes(
        name=name,
        summary=summary,
        classes=[[at for at, it in enumerate(configs) if it.number == n] for n in numbers.values()],
        configs=configs,
        knobs={knob: _effect(knob, known) for knob in knobs if knob != "case"},
        scope=scope,
        assumptions=list(dict.fromkeys(text for it in known for text in it.report.assumptions)),
        warnings=list(dict.fromkeys(text for it in known for text in it.report.warnings)),
    )
