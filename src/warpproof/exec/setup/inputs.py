"""The arrays and symbolic parameters of a case, which both of its sides start from."""

from collections.abc import Hashable
from copy import copy

import numpy as np
from msgspec.structs import replace

from warpproof.exec.storage.cells import Contents, Footprint, Paged
from warpproof.findings import InputError, Stop
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, INDEX_BITS, INPUT, REFS, Value, source_of
from warpproof.graph.store import Source
from warpproof.ir import floats, layout
from warpproof.ir.types import TYPES, UNSIGNED, Lanes, Type
from warpproof.launch.arg_syntax import as_float
from warpproof.launch.model import Array

VARIABLE_MARK = "::"
"""Before the name of an input that is a module variable, since an array may have that name too."""


LeftBehind = dict[tuple[Hashable, str], Paged]
"""The module variables that earlier launches changed, by their module and name."""


def encoded(values: tuple[int | float, ...], type: Type, what: str) -> Lanes:
    if type.is_float:
        return floats.encode(np.array([as_float(value) for value in values]), type)
    for value in values:
        if not isinstance(value, int) or not -type.sign <= value <= type.mask:
            raise InputError(f"{what}: {value} does not fit an integer of {type.bits} bits")
    return np.array([int(value) & type.mask for value in values], BITS)


def table(refs: Lanes) -> Contents:
    return lambda indices: refs.item(indices) if type(indices) is int else refs[indices]


class Inputs:
    def __init__(
        self,
        graph: Graph,
        arrays: tuple[Array, ...],
        given: dict[str, Contents] | None = None,
        mark: str = "",
    ) -> None:
        """Host code has `given` the refs that its arrays hold, and declares no array an input.

        `mark` follows the name of each input, to tell those of a second call apart.
        """
        self.graph, self.given, self.mark = graph, given, mark
        self.left_behind: LeftBehind = {}
        self.unfinished: dict[str, list[Footprint]] = {}
        """What the launch before the first did to each array."""
        self.are_declared = given is None
        self.arrays = {array.name: array for array in arrays}
        self.addresses = {
            it.name: it.address or layout.array_address(n, it.base) for n, it in enumerate(arrays)
        }
        self.types = {
            it.name: TYPES[it.type] if it.type else UNSIGNED[8 * it.width] for it in arrays
        }
        self.firsts: dict[str, int] = {}
        """The ref of element 0 of each array that starts symbolic or unwritten."""
        self.contents = {array.name: self._contents(array) for array in arrays}
        self._symbols: dict[str, int] = {}

    def _contents(self, array: Array) -> Contents:
        graph, type = self.graph, self.types[array.name]
        if self.given is not None:
            return self.given[array.name]
        if array.values is not None:
            return table(graph.as_refs(encoded(array.values, type, f"array `{array.name}`"), 0))
        if array.kind == "zeros":
            return lambda indices: indices * 0
        if array.kind == "index":
            return lambda indices: _counting(indices, type)
        if array.kind == "out":
            first = self.unwritten(array)
        else:
            named = self.marked(array)
            first = graph.add_source(
                Source(named.name, type, array.length, named.element, not array.type)
            )
        self.firsts[array.name] = first
        return lambda indices: indices + first

    def holding(self, given: dict[str, Contents]) -> "Inputs":
        """The same arrays and symbolic parameters, with other contents."""
        other = copy(self)
        other.given = other.contents = given
        other.firsts, other.left_behind, other.unfinished = {}, {}, {}
        return other

    def marked(self, array: Array) -> Array:
        return replace(array, name=array.name + self.mark)

    def variable(self, name: str, type: Type, length: int) -> int | None:
        """The first ref of a module variable that is an input. Its name pairs it between sides."""
        name = VARIABLE_MARK + name
        for number, source in enumerate(self.graph.sources):
            if (source.name, source.type.bits, source.length) == (name, type.bits, length):
                return INPUT + (number << INDEX_BITS)
        if any(it.name == name for it in self.graph.sources):
            raise Stop("unknown", f"nothing sets `{name}`, and the kernels declare it differently")
        array = Array(name, None, type.bits // 8, (length,) * (length > 1), "in")
        is_open = not (type.is_float or type.is_signed)
        return self.graph.add_source(Source(name, type, length, array.element, is_open))

    def unwritten(self, array: Array) -> int:
        return self.graph.add_origin(
            "uninitialized", lambda index: f"`{array.element(index)}`, which nothing wrote"
        )

    def source(self, name: str) -> int | None:
        first = self.firsts.get(name, INPUT - 1)
        return source_of(first) if first >= INPUT else None

    def symbol(self, name: str, type: Type, is_open: bool) -> int:
        if name in self.arrays:
            raise InputError(f"`sym:{name}` has the name of an array")
        if name not in self._symbols:
            self._symbols[name] = self.graph.add_source(
                Source(name + self.mark, type, 1, lambda _: name + self.mark, is_open)
            )
        if (first := self.graph.sources[source_of(self._symbols[name])].type).bits != type.bits:
            raise InputError(f"`sym:{name}` is passed both as {first} and as {type}")
        return self._symbols[name]


def _counting(indices: Value, type_: Type) -> Value:
    if not type_.is_float:
        return indices & (type_.mask >> (type_.bits == 64))
    refs = floats.encode(np.array(indices, float, ndmin=1), type_).view(REFS)
    return refs.item() if type(indices) is int else refs


def unset_variables(graph: Graph) -> list[Array]:
    """The module variables that have become inputs."""
    sources = (it for it in graph.sources if it.name.startswith(VARIABLE_MARK))
    return [Array(it.name, None, it.type.bits // 8, (it.length,), "in") for it in sources]
