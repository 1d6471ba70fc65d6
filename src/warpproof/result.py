"""What a check comes to. Only `report` puts it into words."""

from msgspec import Struct

from warpproof.findings import NO_ANSWERS, Coverage, Finding, Stop, Verdict, Witness


class EverySize(Struct, frozen=True):
    """What a proof of bounds is about."""

    requires: tuple[str, ...] = ()
    has_kernels: bool = True
    contracts: tuple[str, ...] = ()
    """The functions whose own were proved."""
    has_assertions: bool = False
    """Whether the source asserts some access that was not proved."""
    specialisations: int = 0
    """Of the kernels that host code launches."""
    has_refusals: bool = False
    """Whether the host code refuses some sizes."""


class Proved(Struct, frozen=True):
    verdict: Verdict
    coverage: Coverage | EverySize


class Refuted(Struct, frozen=True):
    finding: Finding
    witness: Witness | None = None


class Unknown(Struct, frozen=True):
    reason: Finding


Result = Proved | Refuted | Unknown


def result_of(stop: Stop) -> Result:
    if stop.finding.verdict in NO_ANSWERS:
        return Unknown(stop.finding)
    return Refuted(stop.finding, stop.witness)
