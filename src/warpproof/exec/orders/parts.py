"""Sorts the blocks of a launch into parts that have nothing to do with each other."""

from collections.abc import Iterable

import numpy as np

from warpproof.exec.ordering.log import READ
from warpproof.exec.storage.cells import Paged
from warpproof.graph.arrays import distinct
from warpproof.ir.types import Lanes

_WORD_BITS = 2


class Parts:
    """Two blocks are of one part if, in any of the runs so far, one used a word that one wrote."""

    def __init__(self, blocks: int) -> None:
        self.blocks = blocks
        self._uses = self._written = np.zeros(0, np.int64)
        """A number for each word, and for each use of one by a block."""

    def after(self, storages: Iterable[Paged]) -> Lanes:
        """For each block, the lowest of its part."""
        uses, written, first = [self._uses], [self._written], 0
        for storage in storages:
            for entry in storage.log.entries if storage.log else ():
                starts = first + (storage.offset_of(entry.starts) >> _WORD_BITS)
                words = starts[:, None] + np.arange(max(entry.size >> _WORD_BITS, 1))
                blocks = entry.lanes // entry.moment.batch.stride
                uses.append((words * self.blocks + blocks[:, None]).ravel())
                written += [words.ravel()] * (entry.kind != READ)
            first += (storage.size >> _WORD_BITS) + 1
        self._uses, self._written = (distinct(np.concatenate(it)) for it in (uses, written))
        words, blocks = np.divmod(self._uses, self.blocks)
        is_shared = (words[1:] == words[:-1]) & np.isin(words[1:], self._written)
        pairs = distinct(blocks[:-1][is_shared] * self.blocks + blocks[1:][is_shared])
        lowest = list(range(self.blocks))

        def root(block: int) -> int:
            while lowest[block] != block:
                lowest[block] = lowest[lowest[block]]
                block = lowest[block]
            return block

        for pair in pairs.tolist():
            low, high = sorted(map(root, divmod(pair, self.blocks)))
            lowest[high] = low
        return np.array(list(map(root, range(self.blocks))))
