"""What one thread of one block knows of its launch, at any size: its numbers and its memory."""

import math

import numpy as np
from msgspec import Struct

from warpproof.bounds.integers import Choice, Wrap, limits_of
from warpproof.bounds.sizes import Sizes
from warpproof.bounds.terms import (
    TRUE,
    ZERO,
    Atom,
    Formula,
    Polynomial,
    all_of,
    at_least,
    lifted,
    within,
)
from warpproof.bounds.values import Number, Value, Values, anything
from warpproof.exec.batch import Batch
from warpproof.findings import InputError
from warpproof.ir import layout
from warpproof.ir.program import Program, source_name
from warpproof.ir.types import TYPES, U32, UNSIGNED, Type
from warpproof.launch.gpus import MAX_GRID, MAX_THREADS
from warpproof.launch.model import ELEMENT_BYTES, Family, Launch, ShapedLaunch


class Allocation(Struct, eq=False):
    name: str
    space: str
    base: int
    size: Polynomial
    type: Type
    spelling: str = ""
    """Its length in elements, as the user wrote it."""
    contents: tuple[Polynomial, ...] = ()
    """The range of its elements, without its upper end, if one was declared."""
    counts: bool = False
    fields: dict[int, Number] = {}
    """A parameter's integers, by offset."""
    shift: Polynomial = ZERO
    """`base` only tells arrays apart. They may lie in any order, at any multiple of 256 past it."""

    @property
    def start(self) -> Polynomial:
        return self.shift + self.base


class Loaded(Atom):
    """An element of an array."""

    def __init__(self, array: Allocation, offset: Polynomial) -> None:
        super().__init__(*limits_of(array.type))
        self.array, self.offset = array, offset
        if array.contents:
            low, end = array.contents
            self.facts = [at_least(low, end) | within(self.value, low, end - 1)]
            ends = max(self.low, low.range[0]), min(self.high, end.range[1] - 1)
            self.low, self.high = ends if ends[0] <= ends[1] else (self.low, self.high)


class Origin(Atom):
    """A register that a loop changes in some way. If it is an address, it stays in its array."""

    first: Polynomial


class Setting:
    """For a device function by itself, there is no launch, and nothing is known."""

    def __init__(self, program: Program) -> None:
        self.program, self.values = program, Values()
        self.sizes, self.given = Sizes(self.values), TRUE
        self.allocations: dict[int, Allocation] = {}
        self.specials: dict[str, Polynomial] = {}
        self.has_launch = False
        self.may_exceed_grid = TRUE

    def alone(self) -> None:
        for name, most in zip("xyz", (MAX_THREADS, MAX_THREADS, 64)):
            self._axis("tid", name, Atom(1, most).value, most)
        for name, most in zip("xyz", MAX_GRID):
            self._axis("ctaid", name, Atom(1, most).value, most)
        for number, variable in enumerate(self.program.parameters, 1):
            type = UNSIGNED.get(8 * (variable.size or 0))
            fields = {0: Number(self.sizes.term(f"argument{number}"), type.bits)} if type else {}
            for atom in fields[0].term.atoms if type else ():
                atom.low, atom.high = -(half := 1 << fields[0].bits - 1), half - 1
            self._add(
                Allocation(
                    variable.name,
                    "param",
                    variable.address,
                    lifted(variable.size or 0),
                    variable.type,
                    fields=fields,
                )
            )

    def _axis(self, kind: str, axis: str, extent: Polynomial, most: int) -> None:
        own = Atom(0, max(min(extent.range[1], most) - 1, 0)).value
        self.specials |= {f"%n{kind}.{axis}": extent, f"%{kind}.{axis}": own}
        self.given &= within(extent, own + 1, most)

    def launched(self, family: Family, shaped: ShapedLaunch, launch: Launch) -> None:
        sizes, self.has_launch = self.sizes, True
        self.given = self.allowed = sizes.require(family.requires)
        for number, declared in enumerate(family.arrays):
            extents = list(map(sizes.term, declared.shape))
            self.given &= all_of(at_least(extent, 0) for extent in extents)
            size = math.prod(extents, start=lifted(ELEMENT_BYTES[declared.type]))
            spelling = " * ".join(f"({text})" if " " in text else text for text in declared.shape)
            contents = tuple(map(sizes.term, declared.contents))
            base = layout.array_address(number, None)
            array = Allocation(
                declared.name,
                "global",
                base,
                size,
                TYPES[declared.type],
                spelling,
                contents,
                declared.counts,
            )
            array.shift = Atom(0, 1 << 44).value * 256
            self._add(array)
        grid, shared = list(map(sizes.term, shaped.grid)), sizes.term(shaped.dynamic_shared)
        self.unlimited, self.grid, self.dynamic_shared = self.given, grid, shared

        for axis, extent, most in zip("xyz", grid, MAX_GRID):
            self._axis("ctaid", axis, extent, most)
        self.specials["%dynamic_smem_size"], batch = shared, Batch(launch, range(1), 0)
        self.lane = self.values.of_table(batch.special("%laneid"))
        for name in set(self.program.specials.values()) - self.specials.keys():
            self.specials[name] = self.values.of_table(batch.special(name))
        for one in self.program.variables:
            size = shared + one.fixed if one.size is None else lifted(one.size)
            self._add(Allocation(source_name(one.name), one.space, one.address, size, TYPES["u8"]))
        for one, text in zip(self.program.parameters, shaped.parameters):
            fields = self._fields(text, one.size or 0)
            self._add(
                Allocation(
                    one.name, "param", one.address, lifted(one.size or 0), one.type, fields=fields
                )
            )

    def _add(self, allocation: Allocation) -> None:
        allocation.base += layout.WINDOWS[allocation.space]
        self.allocations[layout.allocation_key(allocation.base)] = allocation

    def _fields(self, text: str, size: int) -> dict[int, Number]:
        """Floats and symbols may be anything, so they are left out."""
        is_struct, fields, end = text.strip().startswith("struct"), {}, 0
        for field in text.partition(":")[2].split(",") if is_struct else [text]:
            (spelling, _, start), natural = field.partition("@"), 4 if is_struct else size
            kind, _, rest = (part.strip() for part in spelling.partition(":"))
            declared = rest.partition(":")[2] if kind == "sym" else kind
            width = 8 if kind == "ptr" else ELEMENT_BYTES.get(declared, natural)
            offset = int(start, 0) if start else -(-end // max(width, 1)) * width
            end = offset + width
            if kind == "ptr":
                name, _, shift = rest.partition("+")
                fields[offset] = Number(
                    self.sizes.term(shift or "0") + self._array(name.strip()).start, 64
                )
            elif kind[0] in "iu" and 8 * width in UNSIGNED:
                fields[offset] = Number(self.sizes.term(rest), 8 * width)
        return fields

    def _array(self, name: str) -> Allocation:
        arrays = {it.name: it for it in self.allocations.values() if it.spelling}
        if name not in arrays:
            raise InputError(
                f"no array is named `{name}`; there are: {', '.join(arrays) or 'none'}"
            )
        return arrays[name]

    def special(self, name: str) -> Value:
        return Number(self.specials[name], U32.bits) if name in self.specials else anything(32)

    def origins(
        self, address: Polynomial, depth: int = 8
    ) -> list[tuple[Formula, Allocation | None]]:
        """The allocation that a generic address was derived from, under each condition."""
        if found := self.allocations.get(layout.allocation_key(address.offset)):
            return [(TRUE, found)]
        for atom in sorted(address.atoms, reverse=True) if depth else ():
            if isinstance(atom, Origin):
                arms = [(TRUE, atom.first)]
            elif isinstance(atom, Choice):
                arms = [(atom.condition, atom.yes), (~atom.condition, atom.no)]
            else:
                arms = [(TRUE, atom.term)] if isinstance(atom, Wrap) else []
            rest = address.only(lambda monomial, _: not monomial)
            factor = address.terms.get((atom,), 0)
            options = [
                (condition & inner, own)
                for condition, arm in arms
                for inner, own in self.origins(rest + arm * factor, depth - 1)
            ]
            if any(own for _, own in options):
                return options
        return [(TRUE, None)]

    def loaded(self, allocation: Allocation, offset: Polynomial, size: int) -> Value:
        values, width = self.values, allocation.type.bits // 8
        if allocation.space == "param":
            for start, field in allocation.fields.items():
                if (
                    offset.constant is not None
                    and 0 <= (at := offset.constant - start) <= field.bits // 8 - size
                ):
                    return Number(values.divide(field.term, 1 << 8 * at)[0], 8 * size)
        whole, within_element = values.divide(offset, max(width, 1))
        if (
            not allocation.spelling
            or allocation.type.is_float
            or size > width
            or within_element.constant is None
        ):
            return anything(8 * size)
        element = whole if allocation.counts else self._element(allocation, whole * width)
        return Number(values.divide(element, 1 << 8 * within_element.offset)[0], 8 * size)

    def _element(self, allocation: Allocation, offset: Polynomial) -> Polynomial:
        """An array with a range is never written, so it gives one value for one address."""
        if not allocation.contents:
            return Loaded(allocation, offset).value
        return self.values.once(
            (allocation, offset),
            lambda: Loaded(allocation, offset),
            lambda new: self._element(allocation, new(offset)),
        )

    def shuffled(self, value: Value, source: Value) -> Value:
        """For `shfl.idx` by a whole warp, which compilers use to say that a value is uniform."""
        table, lane = self.values.raw(value, 32).table, self.values.raw(source, 32).constant
        if table is None or lane is None or np.size(table) % 32:
            return anything(32)
        return Number(self.values.of_table(np.repeat(table[lane % 32 :: 32], 32)), 32)
