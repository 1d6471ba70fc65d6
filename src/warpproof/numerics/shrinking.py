"""Makes a witness plain: few values that are not zero, and those round."""

from collections.abc import Callable
from functools import partial

import numpy as np

from warpproof.ir.types import Lanes

Holds = Callable[[Lanes], list[bool]]
"""For each column of inputs, whether it still shows the fault."""
_AT_ONCE, _PARTS = 8, 4


def _to_digits(count: int, values: Lanes) -> Lanes:
    return np.array([float(f"{value:.{count}g}") for value in values.tolist()])


def _to_power_of_ten(values: Lanes) -> Lanes:
    return np.asarray(np.sign(values) * 10 ** np.rint(np.log10(abs(values).clip(1e-300))))


_SIMPLER: list[Callable[[Lanes], Lanes]] = [
    np.zeros_like,
    np.sign,
    _to_power_of_ten,
    *(partial(_to_digits, count) for count in range(1, 7)),
]


def shrunk(inputs: Lanes, fit: Callable[[Lanes], Lanes], holds: Holds, rounds: int) -> Lanes:
    """`fit` brings columns into their types and ranges. Each way gets so many `rounds` of tries."""
    is_settled = ~np.isfinite(inputs)
    for simpler in _SIMPLER:
        simple = fit(simpler(np.nan_to_num(inputs))[:, None])[:, 0]
        pending = [np.flatnonzero(~is_settled & (simple != inputs))]
        for _ in range(rounds):
            tried, pending = [it for it in pending[:_AT_ONCE] if len(it)], pending[_AT_ONCE:]
            if not tried:
                break
            inputs, kept, again = _simplified(inputs, simple, tried, holds)
            parts = (np.array_split(rows, min(len(rows), _PARTS)) for rows in kept if len(rows) > 1)
            pending = again + pending + [part for group in parts for part in group]
        is_settled |= simple == inputs
    return inputs


def _simplified(
    inputs: Lanes, simple: Lanes, groups: list[Lanes], holds: Holds
) -> tuple[Lanes, list[Lanes], list[Lanes]]:
    """Also gives the groups of rows that the fault needs, and those that are yet to be tried."""

    def without(chosen: list[Lanes]) -> Lanes:
        column, rows = inputs.copy(), np.concatenate(chosen)
        column[rows] = simple[rows]
        return column

    alone = holds(np.stack([without([rows]) for rows in groups], axis=1))
    spare = [rows for rows, is_spare in zip(groups, alone) if is_spare]
    needed = [rows for rows, is_spare in zip(groups, alone) if not is_spare]
    if not spare:
        return inputs, needed, []
    columns = [without(spare[:count]) for count in range(1, len(spare) + 1)]
    together = [True, *holds(np.stack(columns[1:], axis=1))] if spare[1:] else [True]
    last = max(np.flatnonzero(together).tolist())
    return columns[last], needed, spare[last + 1 :]
