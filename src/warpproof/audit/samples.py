"""Random inputs. An element's value follows from its ref, so no array is ever made."""

from functools import cache

import numpy as np

from warpproof.graph import ranges
from warpproof.graph.refs import BITS
from warpproof.graph.store import Source
from warpproof.ir.types import Lanes, Type

COUNT = 8
_TABLE_BITS = 13
_GOLDEN = 0x9E3779B97F4A7C15
_SCALES = (1, 1, 1 / 4, 8, 1 / 4, 1, 2, 1 / 16)
"""A sample's floats are below twice this. Every other sample has only positive ones."""
_INTEGER_BITS = (64, 3, 7, 1, 2, 16, 4, 2)
"""Every other sample has negative integers too."""


def scrambled(numbers: Lanes) -> Lanes:
    """SplitMix64. `numpy.random` would take longer to import than a small audit takes to run."""
    bits = numbers.astype(BITS) * _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> shift) * factor
    return bits


@cache
def _table(type: Type, sample: int) -> Lanes:
    bits = scrambled(np.arange(1 << _TABLE_BITS) + (sample + 1 << _TABLE_BITS))
    bits, is_positive = bits.view(BITS if sample % 2 else np.int64), sample % 2
    if not type.is_float:
        return (bits >> 64 - _INTEGER_BITS[sample]).view(BITS) & type.mask
    digits = min(type.precision, 20)  # so that the type holds each value exactly
    whole = (bits >> 64 - digits) + is_positive
    floats: Lanes = whole * (_SCALES[sample] * 2.0 ** (2 - digits - is_positive))
    return floats


def values(refs: Lanes, source: Source, sample: int) -> Lanes:
    """Those of some elements of an input: doubles, or else the bits of integers."""
    drawn, type = hashed(refs, source.type.storage, sample), source.type
    if (limits := source.limits) is None:
        return drawn
    if not type.is_float:
        return ranges.folded_bits(drawn, type, limits)
    return ranges.folded(drawn, type, limits)


def hashed(refs: Lanes, type: Type, sample: int) -> Lanes:
    slots = refs.view(BITS) * _GOLDEN
    slots ^= slots >> 29
    slots *= _GOLDEN
    slots >>= 64 - _TABLE_BITS
    return _table(type, sample).take(slots.view(np.int64))
