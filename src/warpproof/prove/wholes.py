"""Sums of products of narrow integers, which are too small to wrap, as an int8 dot product is."""

import itertools
import math

from msgspec import Struct

from warpproof.ir.types import Type
from warpproof.prove.atoms import Atoms
from warpproof.prove.polynomial import Polynomial


class Whole(Struct):
    """A polynomial that is equal to an integer, and not only congruent to it."""

    poly: Polynomial
    least: int
    most: int


def limits(type: Type) -> tuple[int, int]:
    return (-type.sign, type.sign - 1) if type.is_signed else (0, type.mask)


def as_whole(atoms: Atoms, poly: Polynomial, type: Type) -> Whole | None:
    """None unless it is made of extended integers, and always fits the type."""
    whole = Whole({}, 0, 0)
    for monomial, coefficient in poly.items():
        if any(atoms.kind(atom) != "extended" for atom, _ in monomial):
            return None
        signed = (int(coefficient) + type.sign & type.mask) - type.sign
        spans = [limits(atoms.table[atom].key[0]) for atom, n in monomial for _ in range(int(n))]
        if len(spans) > 4:
            return None
        corners = [signed * math.prod(it) for it in itertools.product(*spans)]
        whole.least, whole.most = whole.least + min(corners), whole.most + max(corners)
        whole.poly |= {monomial: signed} if signed else {}
    low, high = limits(type)
    return whole if low <= whole.least and whole.most <= high else None
