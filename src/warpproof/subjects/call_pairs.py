"""Sets what one call of the reference gave beside what the candidate's gave."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from warpproof.findings import Stop, Witness
from warpproof.frontend.torch.examples import Examples
from warpproof.frontend.torch.heap import Heap
from warpproof.ir.types import Lanes
from warpproof.subjects.calls import Results
from warpproof.subjects.contents import Contents, Match, changes, contents_of

_NOTHING = "nothing"
_A_COUNT = "num_batches_tracked"
"""Batch norm's. It matters only through the running statistics, which are compared."""
_COMPARABLE = Contents | int | float | str | None


def matches(heap: Heap, first: Results, second: Results, examples: Examples) -> list[Match]:
    """Raises a difference of shapes, types or plain values. The heap is an empty one."""
    found = []
    subjects = (
        *_subjects(first, second, examples.state_names[0]),
        *_captured(heap, first, second, examples.shared),
    )
    for name, left, right, indices in subjects:
        # NumPy drifts into doubles, and the sides may keep a parameter in different formats.
        if not _are_alike(name, left, right, examples.is_numpy or indices is not None):
            message = (
                f"`{name}` is {_shown(left)} in the reference and {_shown(right)} in the candidate"
            )
            witness = Witness({}, array=name, reference=_shown(left), candidate=_shown(right))
            raise Stop("different", message, witness=witness)
        if isinstance(left, Contents):
            found.append(Match(left, right, right, indices))
    return found


def _subjects(
    first: Results, second: Results, state: Container[str]
) -> Iterator[tuple[str, Any, Any, Lanes | None]]:
    """What is to be compared, with the elements if not all."""
    for name in first.returned | second.returned:
        yield name, first.returned.get(name, _NOTHING), second.returned.get(name, _NOTHING), None
    for name in sorted(first.rebound | second.rebound):
        left, right = (it.members.get(name, _NOTHING) for it in (first, second))
        if isinstance(left, _COMPARABLE) or isinstance(right, _COMPARABLE):
            yield name, left, right, None
    for name, (before, after) in first.layouts.items():
        if before != after or before != second.layouts[name][1]:
            yield name, after, second.layouts[name][1], None
    for name, left in first.inputs.items():
        right = second.inputs.get(name)
        if right is None and (name.endswith(_A_COUNT) or not first.changed[name].any()):
            continue  # if the result depends on it, that shows
        if right is not None and name in state and left.array.length == right.array.length:
            right = replace(right, array=replace(right.array, shape=left.array.shape))
            changed = first.changed[name] | second.changed[name]
            if changed.any():
                yield name, left, right, np.flatnonzero(changed)
        elif right is None or left.array.shape != right.array.shape:
            yield name, left, right or _NOTHING, None
        elif len(indices := np.flatnonzero(first.changed[name] | second.changed[name])):
            yield name, left, right, indices


def _captured(
    heap: Heap, first: Results, second: Results, shared: set[str]
) -> Iterator[tuple[str, Any, Any, Lanes]]:
    """An attribute that only the candidate writes is its own workspace."""
    for name in first.captured:
        sides = [it.captured[name] for it in (first, second)]
        written = [it[1] for it in sides if isinstance(it, tuple)]
        if isinstance(sides[0], tuple) or (written and name in shared):
            left, right = (
                side[0] if isinstance(side, tuple) else contents_of(heap, name, side, True)
                for side in sides
            )
            yield name, left, right, np.flatnonzero(np.any(written, 0))


def overwritten(calls: list[list[Results]]) -> list[Match]:
    """Each call's outputs once more, where a later call of a side has changed them."""
    found = []
    for number, results in enumerate(calls[0][:-1]):
        for name in results.returned:
            before = [own[number].returned[name] for own in calls]
            sides = [own[-1].earlier.get((number, name), it) for own, it in zip(calls, before)]
            has_changed = [
                isinstance(now, Contents) and bool(changes(then.values, now.values).any())
                for now, then in zip(sides, before)
            ]
            if any(has_changed):
                found.append(Match(sides[0], sides[1], sides[has_changed.index(True)]))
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
