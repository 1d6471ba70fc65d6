"""Proves the two halves of a large array on two cores."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np

from warpproof.ir.types import Lanes, Type
from warpproof.prove import literals
from warpproof.prove.prover import Prover
from warpproof.prove.spreading import Outcome
from warpproof.runtime.fork import forked, has_second_core

FEWEST_ELEMENTS, FEWEST_NODES = 64, 500_000


def decide_all(prover: Prover, references: Lanes, candidates: Lanes, type: Type) -> Outcome:
    graph, budget, half = prover.graph, prover.budget, len(references) // 2
    is_large = len(references) >= FEWEST_ELEMENTS and graph.size + graph.vectors_size > FEWEST_NODES
    if not (is_large and budget.may_fork and has_second_core()):
        return prover.decide_all(references, candidates, type)

    def terms() -> bytes:
        """What a proof rests on. The other core's counts only if this one's are the same."""
        types = [(it.name, it.type, it.is_open) for it in graph.sources if it.is_bounded]
        return repr((literals.describe(prover.readings), types)).encode()

    def second_half(pipe: BinaryIO, end_with_owner: Callable[[], None]) -> None:
        budget.progress, prover.has_other_means = lambda _: end_with_owner(), False
        if prover.decide_all(references[half:], candidates[half:], type).position is None:
            pipe.write(terms())

    with forked(second_half, budget.check) as answer:
        first = prover.decide_all(references[:half], candidates[:half], type)
        rest = len(references) - half
        if first.witness is not None:
            second = Outcome(0, np.ones(rest, bool))
        elif answer().read() == terms():
            second = Outcome(rest, np.zeros(rest, bool))
        else:
            second = prover.decide_all(references[half:], candidates[half:], type)
    worst, start = (second, half) if first.position is None or second.witness else (first, 0)
    return Outcome(
        first.proved + second.proved,
        np.concatenate([first.is_open, second.is_open]),
        None if worst.position is None else start + worst.position,
        worst.witness,
        worst.reason,
    )
