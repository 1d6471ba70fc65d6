"""After a proof, says from which size of each array the candidate's offsets would wrap."""

import math

from warpproof.exec.record import Record
from warpproof.findings import Wrap
from warpproof.ir.offsets import Narrow, narrow_offsets

_LARGEST_ARRAY = 1 << 38
"""In bytes. No GPU has more."""


def wraps_of(record: Record) -> list[Wrap]:
    """The nearest to its limit is first, and an input goes before an array of the same share."""
    found: dict[str, tuple[float, bool, Wrap]] = {}
    known: dict[int, list[Narrow]] = {}
    inputs = {it.name for it in record.graph.sources}
    for program, pointers in record.pointers.values():
        if id(program) not in known:
            known[id(program)] = list(narrow_offsets(program))
        for narrow in known[id(program)]:
            array = pointers.get(narrow.parameter)
            if array and 1 < array.length <= (most := narrow.limit // array.width):
                rows = most // math.prod(array.shape[1:]) + 1
                wrap = Wrap(array.name, most + 1, (rows, *array.shape[1:]), narrow.location)
                own = most / array.length, array.name not in inputs, wrap
                if narrow.limit < _LARGEST_ARRAY and own[0] < found.get(array.name, [math.inf])[0]:
                    found[array.name] = own
    return [wrap for *_, wrap in sorted(found.values(), key=lambda it: it[:2])]
