"""One normal form for a value that is held between two constants, in any order."""

import math
from typing import Any

from warpproof.prove.algebra import Algebra
from warpproof.prove.polynomial import Polynomial, as_constant, as_multiple, constant, scaled


def _unclamped(algebra: Algebra, form: Polynomial) -> tuple[Polynomial, Any, Any]:
    """What is clamped, and its limits, which may be infinite."""
    if (single := as_multiple(form)) and algebra.kind(single[0]) == "max":
        members = [dict(it) for it in algebra.table[single[0]].key]
        floors = [number for it in members if (number := as_constant(it)) is not None]
        if len(members) == 2 and len(floors) == 1:
            inner = next(it for it in members if as_constant(it) is None)
            core, *limits = _unclamped(algebra, inner)
            sign = 1 if single[1] > 0 else -1
            ends = (max(it, floors[0]) for it in limits)
            low, high = sorted(it * (sign if it == math.inf else single[1]) for it in ends)
            return scaled(core, single[1]), low, high
    return form, -math.inf, math.inf


def _at_least(algebra: Algebra, form: Polynomial, floor: Any) -> Polynomial:
    return algebra.greatest({*algebra.members(form), *algebra.members(constant(floor))}, None)


def canonical(algebra: Algebra, form: Polynomial) -> Polynomial:
    core, low, high = _unclamped(algebra, form)
    if low == -math.inf or high == math.inf:
        return form
    # A minimum is kept as a negated maximum, so both signs of the core must give one atom.
    if (sign := 1 if core[min(core, key=sorted)] > 0 else -1) < 0:
        core, low, high = scaled(core, -1), -high, -low
    capped = scaled(_at_least(algebra, scaled(core, -1), -high), -1)
    return scaled(_at_least(algebra, capped, low), sign)
