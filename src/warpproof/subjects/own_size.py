"""Joins what a model file gave at the sizes that `--shrink` picked, and at its own."""

from msgspec.structs import replace

from warpproof.findings import FAULT, NO_ANSWER, PROVED, Finding, Report

MOST_SECONDS, SECONDS_FOR_A_PROOF, MOST_MEBIBYTES = 20.0, 5.0, 3072
_OF_MEMORY = ("out-of-bounds", "misaligned")
_AT_ANY_SIZE = ("unstable", "no-kernel")


def could_change(small: Report) -> bool:
    return small.status in (PROVED, FAULT) and small.verdict not in _AT_ANY_SIZE


def _is_safe(own: Report) -> bool:
    """Whether every block of every launch is known to have no bad access."""
    if own.config:  # the other configs may not have been reached
        return False
    if own.reach:
        return own.reach.safe_blocks == own.reach.blocks
    return own.elements_total is not None


def _doubt(small: Report, own: Report) -> str:
    """Why the verdict at the small sizes is not the file's, if it is not."""
    if _is_safe(own) and small.verdict in _OF_MEMORY:
        return f"a fault appears only at other sizes ({small.verdict}: {small.summary})"
    if small.status == PROVED and own.reach and own.reach.agrees is False:
        return "the sides seem to differ at the file's own size, though they are proved equal"
    return ""


def judged(small: Report, own: Report) -> Report:
    """A proof or a fault at the file's own size is its verdict."""
    sizes = ", ".join(f"{name}={value}" for name, value in small.sizes.items())
    elsewhere = f"At {sizes}, it is `{small.verdict}`: {small.summary}."
    if own.status == NO_ANSWER:
        report = replace(small, reach=own.reach)
        report.notes = [
            *small.notes,
            f"At the file's own size, it is `{own.verdict}`: {own.summary}.",
        ]
        if message := _doubt(small, own):
            finding = Finding("unknown", message, small.finding.events if small.finding else ())
            report = replace(
                report, verdict="unknown", summary=message, finding=finding, witness=None
            )
        else:
            report.own_size = "memory-safe" if _is_safe(own) else "unchecked"
    elif own.verdict == small.verdict and own.status != PROVED:
        report = replace(small, own_size="same")  # its witness is smaller
    else:
        report = replace(own, own_size="checked")
        if own.status == PROVED and small.status != PROVED:
            report.warnings = [*own.warnings, elsewhere]
        elif own.status != PROVED:
            report.notes = [*own.notes, elsewhere]
    return replace(report, seconds=round(small.seconds + own.seconds, 3))
