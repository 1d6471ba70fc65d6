"""Whether two concrete words are floats that only rounding has set apart."""

import numpy as np

from warpproof.graph.build import Graph
from warpproof.graph.refs import CLOSED
from warpproof.ir.types import Lanes

_SHARE = 2.0**-12


@np.errstate(all="ignore")
def are_nearly_equal(graph: Graph, left: Lanes, right: Lanes) -> Lanes:
    """A sum that has cancelled is held against the usual size of the others."""
    refs = np.array([left, right])
    words = graph.bits_of(np.where(refs < CLOSED, 0, refs).ravel()).astype("u4")
    numbers = words.view("f4").reshape(refs.shape)
    sizes = np.where(np.isfinite(numbers), abs(numbers), 0)
    normal = sizes[sizes >= np.finfo("f4").tiny]  # a small integer's bits are not
    if 2 * len(normal) <= np.count_nonzero(numbers):
        return np.asarray(left == right)
    allowed = _SHARE * np.maximum(sizes[0], np.median(normal))
    is_near = (refs >= CLOSED).all(axis=0) & (abs(numbers[0] - numbers[1]) <= allowed)
    return np.asarray(is_near | (left == right))
