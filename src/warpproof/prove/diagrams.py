"""Boolean functions as reduced, ordered decision diagrams. Equal ones have one number."""

from collections.abc import Iterable

from warpproof.prove.atoms import TooLarge

FALSE, TRUE = 0, 1
_MOST_STEPS, _MOST_CHOICES = 3_000_000, 1_000_000


class Diagrams:
    """A greater variable stands nearer the root."""

    def __init__(self) -> None:
        self.nodes = [(-1, FALSE, FALSE), (-1, TRUE, TRUE)]
        """A variable, and the function where that is false and where it is true."""
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._joins: tuple[dict[tuple[int, int], int], ...] = {}, {}
        self._choices: dict[tuple[int, int, int], int] = {}

    def node(self, variable: int, low: int = FALSE, high: int = TRUE) -> int:
        if low == high:
            return low
        number = self._numbers.setdefault(key := (variable, low, high), len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(key)
        return number

    def as_variable(self, function: int) -> int | None:
        variable, low, high = self.nodes[function]
        return variable if (low, high) == (FALSE, TRUE) else None

    def below(self, function: int) -> list[int]:
        """Its nodes. A plain `or` or `and` has one for each variable."""
        found = {function: None}
        for number in (pending := [function]):
            fresh = [it for it in self.nodes[number][1:] if it > TRUE and it not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return pending

    def join(self, neutral: int, first: int, second: int) -> int:
        """`or` if the neutral element is `FALSE`, and `and` if it is `TRUE`."""
        done, nodes = self._joins[neutral], self.nodes

        def known(a: int, b: int) -> int | None:
            a, b = min(a, b), max(a, b)
            return b if a in (b, neutral) else (a if a <= TRUE else done.get((a, b)))

        pending = [(first, second)]
        while (result := known(first, second)) is None:
            a, b = pending[-1]
            top = max(nodes[a][0], nodes[b][0])
            arms = list(zip(*(nodes[it][1:] if nodes[it][0] == top else (it, it) for it in (a, b))))
            low, high = known(*arms[0]), known(*arms[1])
            if low is None or high is None:
                pending.append(arms[low is not None])
            else:
                done[min(a, b), max(a, b)] = self.node(top, low, high)
                pending.pop()
                if len(done) > _MOST_STEPS:
                    raise TooLarge
        return result

    def choice(self, condition: int, yes: int, no: int) -> int:
        """It recurses once for each variable."""
        if condition <= TRUE or yes == no:
            return yes if condition else no
        if (yes, no) == (TRUE, FALSE):
            return condition
        if (result := self._choices.get(key := (condition, yes, no))) is None:
            if len(self._choices) > _MOST_CHOICES:
                raise TooLarge
            a, b, c = self.nodes[condition], self.nodes[yes], self.nodes[no]
            top = max(a[0], b[0], c[0])
            a = a if a[0] == top else (top, condition, condition)
            b = b if b[0] == top else (top, yes, yes)
            c = c if c[0] == top else (top, no, no)
            low, high = self.choice(a[1], b[1], c[1]), self.choice(a[2], b[2], c[2])
            result = self._choices[key] = self.node(top, low, high)
        return result

    def at_least(self, count: int, variables: Iterable[int]) -> int:
        ordered, row = sorted(variables), {0: TRUE}
        for seen, variable in enumerate(ordered, 1):
            counts = range(max(count - len(ordered) + seen, 1), min(count, seen) + 1)
            steps = {it: self.node(variable, row.get(it, FALSE), row[it - 1]) for it in counts}
            row = {0: TRUE} | steps
        return row.get(count, FALSE)
