"""The concrete inputs of a run: given, or else random."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct

from warpproof.exec.setup.inputs import Inputs, table
from warpproof.findings import Witness
from warpproof.graph.build import Graph
from warpproof.graph.refs import BITS, Value
from warpproof.ir import floats
from warpproof.ir.types import F16, F32, F64, Lanes, Type
from warpproof.launch.model import Array
from warpproof.simulator.arrays import Contents, from_numpy

_MOST_TABULATED = 1 << 22
_INTEGERS = 100

Style = Callable[[Lanes], Lanes]
STYLES: dict[str, Style] = {
    "random": lambda x: x,
    "zeros": lambda x: 0 * np.abs(x),
    "negative": lambda x: -np.abs(x),
    "ties": lambda x: np.rint(2 * x),
    "large": lambda x: 8 * x,
}
"""From floats that are uniform between -1 and 1."""


class Data(Struct, frozen=True):
    seed: int = 0
    given: dict[str, Contents] = {}
    witness: Witness | None = None
    """Its inputs are used where nothing is given. What it leaves out is 0."""
    style: str = "random"
    symbols: dict[str, Any] = {}
    """Values for `sym:` parameters."""


def mixed(x: Lanes) -> Lanes:
    """A hash of each uint64: the last step of SplitMix64."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return np.asarray(x ^ x >> 31)


def random_bits(data: Data, name: str, type: Type, indices: Lanes) -> Lanes:
    """Each depends on its index alone, so an array need not exist as a whole."""
    key = np.array([data.seed % (1 << 32) << 32 | zlib.crc32(name.encode())], BITS)
    uniform = (mixed(indices.astype(BITS) + mixed(key)) >> 11) * 2.0**-52 - 1
    if type.is_float:
        return floats.encode(STYLES[data.style](uniform), type)
    if data.style == "random":
        return np.asarray(np.abs(uniform) * _INTEGERS).astype(BITS)
    scale = 1 if data.style == "ties" else _INTEGERS
    return (STYLES[data.style](uniform) * scale).astype(np.int64).view(BITS) & type.mask


class ConcreteInputs(Inputs):
    def __init__(self, graph: Graph, arrays: tuple[Array, ...], data: Data) -> None:
        self.data = data
        super().__init__(graph, arrays)

    def _contents(self, array: Array) -> Callable[[Value], Value]:
        graph, name = self.graph, array.name
        if (given := self.data.given.get(name)) is not None:
            refs = graph.as_refs(given.bits.astype(BITS), 0)
            if given.is_unwritten is not None:
                first = self.firsts[name] = self.unwritten(array)
                refs[given.is_unwritten] = first + np.flatnonzero(given.is_unwritten)
            return table(refs)
        if array.values is not None or array.kind not in ("in", "inout"):
            return super()._contents(array)
        bits = self._maker(name, self.types[name])
        if array.length <= _MOST_TABULATED:
            return table(graph.as_refs(bits(np.arange(array.length)), 0))

        def contents(indices: Value) -> Value:
            refs = graph.as_refs(bits(np.array(indices, ndmin=1)), 0)
            return refs.item() if type(indices) is int else refs

        return contents

    def _maker(self, name: str, type: Type) -> Callable[[Lanes], Lanes]:
        if self.data.witness is None:
            return lambda indices: random_bits(self.data, name, type, indices)
        values = sorted(self.data.witness.inputs.get(name, {}).items()) or [(0, 0)]
        numbers = [float(it) if isinstance(it, str) else it for _, it in values]
        places = np.array([index for index, _ in values])
        bits = from_numpy(numbers, type, len(numbers), name).astype(BITS)

        def sparse(indices: Lanes) -> Lanes:
            at = np.searchsorted(places, indices).clip(max=len(places) - 1)
            return np.where(places[at] == indices, bits[at], 0)

        return sparse

    def variable(self, name: str, type: Type, length: int) -> None:
        """In a run it is zero, as on a GPU, unless it is set."""

    def symbol(self, name: str, type: Type, is_open: bool) -> int:
        """Newer compilers declare a float parameter as bits. Then the value given decides."""
        data, value = self.data, self.data.symbols.get(name)
        if value is None and data.witness is not None:
            value = data.witness.inputs.get(name, {}).get(0, 0)
        if is_open and (value is None or np.asarray(value).dtype.kind == "f"):
            type = {16: F16, 32: F32, 64: F64}.get(type.bits, type)
        if value is None:
            return self.graph.as_ref(random_bits(data, name, type, np.zeros(1, int)).item())
        return self.graph.as_ref(from_numpy(value, type, 1, name).item())
