"""Which of the candidate's parameters and buffers stands for which of the reference's."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor
from torch.nn import Parameter

State = dict[str, Tensor]


def have_equal_values(first: Tensor, second: Tensor) -> bool:
    is_alike = first.shape == second.shape and not (first.is_meta or second.is_meta)
    return is_alike and torch.equal(first.to(second.dtype), second)


def _extents(tensor: Tensor) -> list[int]:
    """A bias of `[C, 1, 1]` is one of `[C]`."""
    return [it for it in tensor.shape if it != 1]


def _last_name(key: str) -> str:
    return key.rpartition(".")[2]


def _kind(tensor: Tensor) -> Hashable:
    return tensor.shape, tensor.is_floating_point(), isinstance(tensor, Parameter)


class Matching:
    """By name, then by initial values, then by a last name or a shape that no other has."""

    def __init__(self, first: State, second: State) -> None:
        self._first, self._second = first, second
        self.keys = {
            key: key
            for key, it in first.items()
            if key in second and _extents(second[key]) == _extents(it)
        }
        """From the reference's to the candidate's."""
        self.guessed: list[str] = []
        """Those matched by shape alone, or by initial values which others have too."""
        for key in self.missing:
            if equal := [it for it in self.extra if have_equal_values(first[key], second[it])]:
                equal = [it for it in equal if _kind(second[it]) == _kind(first[key])] or equal
                equal = [it for it in equal if _last_name(it) == _last_name(key)] or equal
                self.keys[key] = equal[0]
                self.guessed += [key] * (len(equal) > 1)
        self._match_lone(lambda key, tensor: (_last_name(key), _kind(tensor)))
        named = set(self.keys)
        self._match_lone(lambda _, tensor: _kind(tensor))
        self.guessed += [key for key in self.keys if key not in named]

    @property
    def missing(self) -> list[str]:
        return [key for key in self._first if key not in self.keys]

    @property
    def extra(self) -> list[str]:
        return [key for key in self._second if key not in self.keys.values()]

    def _match_lone(self, trait: Callable[[str, Tensor], Hashable]) -> None:
        groups: dict[Hashable, tuple[list[str], list[str]]] = {}
        for side, (keys, state) in enumerate(
            [(self.missing, self._first), (self.extra, self._second)]
        ):
            for key in keys:
                groups.setdefault(trait(key, state[key]), ([], []))[side].append(key)
        self.keys |= {
            left[0]: right[0] for left, right in groups.values() if len(left) == len(right) == 1
        }

    def doubt(self, has_attributes: bool) -> str | None:
        """Why a difference may not be the candidate's fault."""
        if self.guessed:
            return f"{_listed(self.guessed)} may have been matched wrongly; name them alike"
        if self.missing and (self.extra or has_attributes):
            return f"nothing matches {_listed(self.missing)} of the reference"
        return None

    def assumption(self) -> str | None:
        start = f"nothing matches {_listed(self.extra)} of the candidate"
        return f"{start}, so the values are those it was built with" if self.extra else None


def _listed(keys: list[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)
