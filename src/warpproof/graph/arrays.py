"""Array helpers that the hot paths share."""

import numpy as np

from warpproof.ir.types import Lanes


def distinct(values: Lanes) -> Lanes:
    """In order. Plain `np.unique` imports `numpy.ma`, which is a twentieth of a small check."""
    ordered = np.sort(values, axis=None)
    return ordered[np.flatnonzero(np.diff(ordered, prepend=~ordered[:1]))]
