"""What elimination proves of polynomials holds at every point."""

import itertools

from hypothesis import given

from tests.support.randomness import RANDOMS, examples
from warpproof.bounds.elimination import Elimination
from warpproof.bounds.integers import Integers
from warpproof.bounds.terms import Atom, all_of, at_least, lifted


def test_a_proved_inequality_has_no_counterexample():
    answers = set()

    @examples(150)
    @given(RANDOMS)
    def check(rng):
        ranges = [(rng.randint(-1, 1), rng.randint(2, 4)) for _ in range(3)] + [(-2, 9)]
        atoms = [Atom(*it) for it in ranges]
        values, divisions = [it.value for it in atoms], []

        def term():
            parts = (rng.choice(values) * rng.choice([*values, 1, 1, 2, -1]) for _ in range(2))
            return sum(parts, lifted(rng.randint(-1, 1))) if rng.random() < 0.5 else next(parts)

        for _ in range(rng.randint(0, 2)):
            a, b = rng.choice([values[-1], term()]), rng.choice(values[:3])
            divisions.append((a, b, *Integers().divide_towards_zero(a, b)))
            values += divisions[-1][2:]
        path = [term() - term() for _ in range(rng.randint(0, 3))]
        goals = [term() - term() for _ in range(6)]
        elimination = Elimination(all_of(at_least(it, 0) for it in path), {})
        proved = [it for it in goals if it.range[0] < 0 and elimination.proves(at_least(it, 0))]
        answers.update(it in proved for it in goals)
        for point in itertools.product(*(range(a, b + 1) for a, b in ranges)) if proved else ():
            model = dict(zip(atoms, point))
            for a, b, *results in divisions:
                x, y = a.at(model), b.at(model)
                quotient = int(x / y) if y else 7  # which is open
                model |= zip((min(it.atoms) for it in results), (quotient, x - quotient * y))
            if all(it.at(model) >= 0 for it in path):
                assert all(it.at(model) >= 0 for it in proved)

    check()
    assert answers == {True, False}
