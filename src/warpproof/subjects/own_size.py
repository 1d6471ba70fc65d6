"""`--shrink`: a proof at small sizes counts only once the file's own size has been looked at."""

from typing import Protocol

from msgspec.structs import replace

from warpproof.findings import (
    BAD_INPUT,
    FAULT,
    NO_ANSWER,
    PROVED,
    Failed,
    Finding,
    OwnSize,
    Report,
)
from warpproof.runtime.budget import Budget

SECONDS_FOR_A_PROOF = 5.0
_MOST_SECONDS, _MOST_MEBIBYTES = 20.0, 3072
_OF_MEMORY = ("out-of-bounds", "misaligned")


class Attempts(Protocol):
    """Each is a fresh run of the file. Its report has the sizes that were changed."""

    compares: bool

    def small(self, is_round: bool) -> Report | None:
        """None if no size can shrink. A refusal by the file's own code is an `error`."""

    def own(self, is_hurried: bool) -> Report: ...

    def tested(self, like: Report | None) -> Report:
        """On ordinary inputs, at that report's sizes or else its own. `clean` is a pass."""


def explore(attempts: Attempts, budget: Budget) -> Report:
    budget.restart()
    kept = min(budget.remaining / 4, _MOST_SECONDS)
    with budget.limited_to(budget.remaining - kept):
        small = attempts.small(is_round=False)
    if small is None:
        with budget.limited_to(budget.remaining):
            return attempts.own(is_hurried=False)
    with budget.limited_to(min(budget.remaining / 2, _MOST_SECONDS), _MOST_MEBIBYTES):
        own = attempts.own(is_hurried=True)
    evidence = _Evidence(attempts, budget, small, own)
    # The search of the floats sees less at a real size, so its proof needs a second opinion.
    is_proved = own.status == PROVED and (small.verdict != "unstable" or evidence.is_stable())
    report = _decided(small, own) if is_proved or own.status == FAULT else evidence.weighed()
    return replace(report, seconds=round(budget.elapsed, 3))


def _elsewhere(small: Report) -> str:
    sizes = ", ".join(f"{name}={value}" for name, value in small.sizes.items())
    return f"At {sizes}, it is `{small.verdict}`: {small.summary}."


def _decided(small: Report, own: Report) -> Report:
    """A proof or a fault at the file's own size is its verdict."""
    if own.verdict == small.verdict and own.status != PROVED:
        return replace(small, own_size="same")  # its witness is smaller
    report = replace(own, own_size="checked")
    if own.status != PROVED:
        report.notes = [*own.notes, _elsewhere(small)]
    elif small.status in (FAULT, BAD_INPUT):
        report.warnings = [*own.warnings, _elsewhere(small)]
    return report


def _is_safe(own: Report) -> bool:
    """Whether every block of every launch is known to have no bad access."""
    if own.config:  # the other configs may not have been reached
        return False
    if own.reach:
        return own.reach.safe_blocks == own.reach.blocks
    return own.elements_total is not None


class _Evidence:
    """What can be said where the file's own size has no proof, and no fault."""

    def __init__(self, attempts: Attempts, budget: Budget, small: Report, own: Report) -> None:
        self.attempts, self.budget, self.small, self.own = attempts, budget, small, own
        self.is_safe = _is_safe(own)
        self.agrees = own.reach.agrees if own.reach else own.status == PROVED or None
        self.state: OwnSize = "memory-safe" if self.is_safe else "unchecked"
        self.notes = [f"At the file's own size, it is `{own.verdict}`: {own.summary}."]
        self.doubt = "the sides seem to differ at the file's own size" * (self.agrees is False)

    def is_stable(self) -> bool:
        return (other := self._at_round_sizes()) is not None and other.status == PROVED

    def weighed(self) -> Report:
        if self.is_safe and (self.agrees or not self.attempts.compares):
            self.state, self.agrees = "sampled", True
        is_enough = self.state == "sampled" and self.small.status != PROVED
        needs_a_run = self.agrees is not False and not is_enough
        if needs_a_run and (test := self._test()).status == FAULT:
            return _decided(self.small, test)
        may_be_elsewhere = self.agrees is not False and self.small.verdict != "unstable"
        if may_be_elsewhere and self.small.status in (FAULT, BAD_INPUT):
            self._try_round_sizes()
        small = self.small
        report = replace(small, reach=self.own.reach, own_size=self.state)
        report.notes = [*small.notes, *self.notes]
        if message := self._objection():
            finding = Finding("unknown", message, small.finding.events if small.finding else ())
            return replace(
                report, verdict="unknown", summary=message, finding=finding, witness=None
            )
        return report

    def _tested(self, like: Report | None) -> Report:
        seconds = self.budget.remaining * 3 / 4
        seconds = min(seconds, _MOST_SECONDS) if self.state == "sampled" else seconds
        with self.budget.limited_to(seconds, _MOST_MEBIBYTES):
            return self.attempts.tested(like)

    def _test(self) -> Report:
        test = self._tested(None)
        if test.status == PROVED:
            self.state, self.agrees = "tested", True
        elif isinstance(test.finding, Failed):
            self.state, self.agrees, self.doubt = "tested", False, test.summary
        elif self.state != "sampled":
            self.agrees = None
        if test.status == NO_ANSWER:
            self.notes.append(f"A run at the file's own size is `{test.verdict}`: {test.summary}.")
        return test

    def _at_round_sizes(self) -> Report | None:
        """The file may need a power of two, or a multiple of its tile."""
        with self.budget.limited_to(self.budget.remaining / 2):
            return self.attempts.small(is_round=True)

    def _try_round_sizes(self) -> None:
        other = self._at_round_sizes()
        if other and other.status == PROVED:
            other.warnings = [*other.warnings, _elsewhere(self.small)]
            self.small = other
        elif other and self.small.status == BAD_INPUT:
            self.small = other

    def _objection(self) -> str:
        """Why the verdict at the small sizes is not the file's, if it is not."""
        small = self.small
        if small.status == PROVED and not self.agrees:
            doubt = self.doubt or "the file could not be checked at its own size"
            return f"{doubt}; it is proved only at smaller sizes"
        if small.status == BAD_INPUT:
            return f"it has no answer at its own size, and refuses smaller ones ({small.summary})"
        if small.status == FAULT and self._is_only_elsewhere():
            return f"a fault appears only at other sizes ({small.verdict}: {small.summary})"
        return ""

    def _is_only_elsewhere(self) -> bool:
        """A fault that needs special inputs may well be at the file's size too, though unseen."""
        if self.is_safe and self.small.verdict in _OF_MEMORY:
            return True
        if not self.agrees or self.small.verdict == "unstable":
            return False
        test = self._tested(self.small)
        return test.status == FAULT or isinstance(test.finding, Failed)
