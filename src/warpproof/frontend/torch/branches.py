"""The answers that one run of host code gets when it branches on symbolic values."""

from msgspec import Struct

MOST_BRANCHES = 12


class Way(Struct):
    planned: tuple[bool, ...] = ()
    """The first answers. The later ones are all True."""
    taken: list[tuple[int, bool]] = []
    """The ref of each condition, with its answer."""

    def take(self, truth: int) -> bool:
        at = len(self.taken)
        self.taken.append((truth, answer := at >= len(self.planned) or self.planned[at]))
        return answer

    def turning_at(self, depth: int) -> "Way":
        return Way((*(answer for _, answer in self.taken[:depth]), False))
