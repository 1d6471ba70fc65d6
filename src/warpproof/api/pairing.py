"""Sets what one call of the reference gave beside what the candidate's gave."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from warpproof.api.calls import Contents, Results
from warpproof.api.comparison import Pair
from warpproof.findings import Stop, Witness
from warpproof.ir.types import Lanes
from warpproof.machine.record import Record

_NOTHING = "nothing"
_COMPARABLE = Contents | int | float | str | None


def pairs(record: Record, first: Results, second: Results, is_numpy: bool) -> list[Pair]:
    """Raises a difference of shapes, types or plain values."""
    found = []
    for name, left, right, indices in _subjects(first, second):
        # NumPy drifts into doubles, and the sides may keep a parameter in different formats.
        if not _are_alike(name, left, right, is_numpy or indices is not None):
            message = (
                f"`{name}` is {_shown(left)} in the reference and {_shown(right)} in the candidate"
            )
            witness = Witness({}, array=name, reference=_shown(left), candidate=_shown(right))
            raise Stop("different", message, witness=witness)
        if isinstance(left, Contents):
            at = np.arange(right.array.length) if indices is None else indices
            found.append(
                Pair(right.array, at, left.output(record, at, right), right.output(record, at))
            )
    return found


def _subjects(first: Results, second: Results) -> Iterator[tuple[str, Any, Any, Lanes | None]]:
    """What is to be compared, with the elements if not all."""
    for name in first.returned | second.returned:
        yield name, first.returned.get(name, _NOTHING), second.returned.get(name, _NOTHING), None
    for name in sorted(first.rebound | second.rebound):
        left, right = (it.members.get(name, _NOTHING) for it in (first, second))
        if isinstance(left, _COMPARABLE) or isinstance(right, _COMPARABLE):
            yield name, left, right, None
    for name, left in first.inputs.items():
        right = second.inputs.get(name)
        if right is None or left.array.shape != right.array.shape:
            yield name, left, right or _NOTHING, None
        elif len(indices := np.flatnonzero(first.changed[name] | second.changed[name])):
            yield name, left, right, indices


def overwritten(record: Record, calls: list[tuple[Results, Results]]) -> list[Pair]:
    """The first call's outputs once more, where a side's second call has changed them."""
    found = []
    for name in calls[0][0].returned:
        sides = [second.earlier.get(name, first.returned[name]) for first, second in calls]
        has_changed = [
            isinstance(now, Contents)
            and (now.values.refs != first.returned[name].values.refs).any()
            for now, (first, _) in zip(sides, calls)
        ]
        if any(has_changed):
            like = sides[has_changed.index(True)]
            at = np.arange(like.array.length)
            found.append(Pair(like.array, at, *(it.output(record, at, like) for it in sides)))
    return found


def _shown(value: Any) -> str:
    if isinstance(value, Contents):
        return value.array.spelling
    if isinstance(value, int | float | None):
        return repr(value)
    return value if isinstance(value, str) else f"a {type(value).__name__}"


def _are_alike(name: str, left: Any, right: Any, may_drift: bool) -> bool:
    for value in (left, right):
        if not isinstance(value, _COMPARABLE):
            message = f"`{name}` is {_shown(value)}, and only tensors and numbers can be compared"
            raise Stop("unsupported", message)
    if not (isinstance(left, Contents) and isinstance(right, Contents)):
        return _shown(left) == _shown(right)
    are_floats = left.values.type.is_float and right.values.type.is_float
    is_one_type = left.array.type == right.array.type or (may_drift and are_floats)
    return left.array.shape == right.array.shape and is_one_type
