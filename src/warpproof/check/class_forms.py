"""The canonical form of an output of which only one tile of each class was built.

An element is described by its form with each input counted from the first element that it uses,
its *anchor*, and by those anchors. That does not depend on how the output was cut into tiles.
"""

from hashlib import blake2b

import numpy as np

from warpproof.bits.forms import Form, Forms, digest, named
from warpproof.check.bitwise import whole_form
from warpproof.check.outputs import Members, Pair, element_type
from warpproof.graph.refs import INDEX_MASK, REFS, source_of
from warpproof.ir.types import Lanes
from warpproof.prove.transfer import Template

_MOST_ELEMENTS = 1 << 26
_MOST_SHAPES = 64
_FEWEST_INSTANCES = 8


def form_of_classes(forms: Forms, pair: Pair, classes: list[Members]) -> Form:
    is_plain = pair.array.length <= _MOST_ELEMENTS and not pair.candidate.unwritten.any()
    if is_plain and (described := _described(forms, pair)):
        return _of_elements(forms, pair, classes, *described)
    return _of_tiles(forms, pair, classes)


def _described(forms: Forms, pair: Pair) -> tuple[list[Form], Lanes, dict[int, Lanes]] | None:
    """The shapes; each element's; and its anchor in each input, or -1. None if there are many."""
    graph, values = forms.graph, pair.candidate.values
    type, shapes = element_type(forms.terms, pair.array, values), list[Form]()
    numbers, anchors = np.full(len(values), -1), dict[int, Lanes]()
    while len(rest := np.flatnonzero(numbers < 0)):
        template = Template(graph, [values.item(rest[0])], len(rest), only_shifts=True)
        failures, *partners = template.partners(values[None, rest], forms.budget)
        matched, sources = rest[failures == 0], source_of(template.anchors).tolist()
        is_lonely = len(matched) < _FEWEST_INSTANCES and len(rest) > _MOST_SHAPES
        if is_lonely or len(shapes) == _MOST_SHAPES or forms.library:
            return None
        numbers[matched] = len(shapes)
        for source, own in zip(sources, partners):
            anchors.setdefault(source, np.full(len(values), -1))[matched] = own[failures == 0]
        firsts = {
            graph.sources[source_of(it)].name: it & INDEX_MASK for it in template.anchors.tolist()
        }

        def from_anchor(name: str, at: int, firsts: dict[str, int] = firsts) -> str:
            return f"{name} {at - firsts[name]}"

        relative = Forms(forms.terms, forms.budget, forms.target, forms.library, from_anchor)
        shapes.append(relative.of_all(values[matched[:1]], type))
        forms.choices |= relative.choices
    return shapes, numbers, anchors


def _of_elements(
    forms: Forms,
    pair: Pair,
    classes: list[Members],
    shapes: list[Form],
    numbers: Lanes,
    anchors: dict[int, Lanes],
) -> Form:
    def spread(values: Lanes, source: int = -1) -> bytes:
        """A digest of each element's value, which shifts with this input."""
        whole = np.zeros(pair.array.length, REFS)
        for own, elements in zip(classes, places):
            row = values[pair.indices.searchsorted(own.own)]
            shifts = own.shifts.get(source, np.zeros_like(own.starts))
            whole[elements] = row + shifts[:, None] * (row >= 0)
        forms.budget.check()
        return blake2b(whole.data).digest()

    places, ordered = [it.elements(it.starts) for it in classes], sorted(set(shapes))
    parts = [named(f"{pair.array.name} {pair.array.spelling} by elements"), digest(*ordered)]
    parts.append(spread(np.array([ordered.index(it) for it in shapes])[numbers]))
    for name, source in sorted((forms.graph.sources[it].name, it) for it in anchors):
        parts += [named(name), spread(anchors[source], source)]
    return digest(*parts)


def _of_tiles(forms: Forms, pair: Pair, classes: list[Members]) -> Form:
    """It agrees only with that of an output which is cut into the same tiles."""
    parts = [whole_form(forms, [pair], "by tiles")]
    for own in classes:
        order = np.argsort(own.starts)
        shifts = sorted(
            (forms.graph.sources[at].name, it[order].tobytes()) for at, it in own.shifts.items()
        )
        parts += [
            named(repr(own.order)),
            digest(own.own.tobytes()),
            digest(own.starts[order].tobytes()),
        ]
        parts += [digest(named(name), it) for name, it in shifts]
    return digest(*parts)
