"""The kernel checker against the PTX memory model of `litmus check`. They share no code."""

import random
from itertools import zip_longest

from tests.support.litmus_kernels import NoKernel, as_kernel
from tests.support.litmus_oracle import has_race, outcomes
from tests.support.litmus_programs import random_test
from tests.support.randomness import ROUNDS
from warpproof.exec.orders.search import Search
from warpproof.litmus import reading
from warpproof.litmus.program import NoAnswer


def agrees_on_races(test):
    """None where there is nothing to compare."""
    try:
        kernel, is_racy = as_kernel(test), has_race(test, weak_or_out_of_scope=True)
    except (NoKernel, NoAnswer):
        return None
    verdict = kernel.analyze().verdict
    assert verdict != ("clean" if is_racy else "race"), test.name
    return verdict == ("race" if is_racy else "clean")


def test_random_idioms_race_exactly_where_the_model_says():
    answers = [agrees_on_races(random_test(seed)) for seed in range(60 * ROUNDS)]
    assert answers.count(True) >= 0.95 * len(answers)


def strong_test(seed):
    """Straight lines of strong accesses and fences, which have no race but many outcomes."""
    chance, threads = random.Random(seed), []
    for number in range(chance.choice([2, 2, 3])):
        lines = []
        for at in range(chance.choice([1, 2, 2, 3])):
            cell, value = chance.choice("xy"), 1 + 3 * number + at
            load, store = (chance.choice(["relaxed", it]) for it in ("acquire", "release"))
            update = chance.choice(["relaxed", "acq_rel"])
            fences = [f"fence.{chance.choice(['sc', 'sc', 'acq_rel'])}.gpu"]
            lines += fences * (at and chance.random() < 0.4)
            lines += chance.choices(
                [
                    f"ld.{load}.gpu r{at}, {cell}",
                    f"st.{store}.gpu {cell}, {value}",
                    f"atom.{update}.gpu.add r{at}, {cell}, {chance.choice([1, value])}",
                    f"atom.{update}.gpu.cas r{at}, {cell}, 0, {value}",
                    f"red.relaxed.gpu.add {cell}, 1",
                ],
                [5, 4, 2, 1, 1],
            )
        threads.append([f"P{number}@cta {number},gpu 0", *lines])
    rows = (" | ".join(row) + ";" for row in zip_longest(*threads, fillvalue=""))
    return reading.parse("\n".join(["PTX strong", "{ x=0; y=0; }", *rows, "exists (x == 0)"]), seed)


def searched_outcomes(kernel, monkeypatch):
    """What each run of the search leaves, or None if it has no answer."""
    found, once, every = [], Search._once, Search._every_order

    def noted(self, *arguments):
        attempt = once(self, *arguments)
        found.append(
            {
                name: attempt.state.arrays[array].read(at, 4, 1)[0]
                for name, (array, index) in kernel.elements.items()
                for at in [attempt.state.arrays[array].locate(4 * index)]
            }
        )
        return attempt

    def afresh(self, tree, parts):
        tree.plan.may_seat = tree.plan.may_part = self.record.may_vary = False
        found.clear()
        first = every(self, tree, parts)
        found.extend([None] * bool(self.record.doubt))
        return first

    with monkeypatch.context() as patch:
        patch.setattr(Search, "_is_enough", lambda *_: False)
        patch.setattr(Search, "_once", noted)
        patch.setattr(Search, "_every_order", afresh)
        kernel.analyze()
    return None if None in found else found


def test_the_search_reaches_every_outcome_and_no_other(monkeypatch):
    answered = 0
    for seed in range(total := 60 * ROUNDS):
        wanted = outcomes(test := strong_test(str(seed)))
        if found := searched_outcomes(as_kernel(test), monkeypatch):
            rows = (
                {tuple(it[name] for name in wanted[0]) for it in own} for own in (found, wanted)
            )
            assert next(rows) == next(rows), seed
            answered += 1
    assert answered > total / 2
