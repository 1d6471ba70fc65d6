"""The random values that a run draws, which its proofs take as inputs."""

from typing import Any

import torch
from msgspec import Struct
from torch import Tensor

from warpproof.findings import Range
from warpproof.frontend.torch.likeness import Operator, arguments_by_name
from warpproof.frontend.torch.patches import Patch


class Draw(Struct, eq=False):
    example: Tensor
    is_input: bool
    """Whether each element is drawn apart from the others. A permutation's are not."""
    limits: Range | None
    name: str = ""


def _limits(name: str, given: dict[str, Any]) -> tuple[bool, Range | None]:
    if name in ("randn", "randn_like", "normal", "normal_"):
        deviation = given.get("std", 1)
        return not isinstance(deviation, Tensor) and deviation > 0, None
    if name in ("rand", "rand_like", "uniform_"):
        return True, (given.get("from", 0), given.get("to", 1))
    if name in ("randint", "randint_like") and isinstance(given["high"], int):
        return True, (given.get("low", 0), given["high"] - 1)
    return False, None


def generator_state(kwargs: dict[str, Any]) -> int:
    """A hash."""
    generator = kwargs.get("generator") or torch.default_generator
    return hash(generator.get_state().numpy().tobytes())


class Draws:
    def __init__(self) -> None:
        self.by_storage: dict[int, Draw] = {}
        self._by_state: dict[int, Draw] = {}

    def note(self, state: int, operator: Operator, args: Any, kwargs: Any, drawn: Tensor) -> Draw:
        """Seeding again is a common way to get the same tensor twice."""
        given = arguments_by_name(operator, args, kwargs)
        is_input, limits = _limits(operator.overloadpacket.__name__, given)
        is_input &= not isinstance(given.get("mean"), Tensor)
        draw = Draw(drawn.detach().clone(memory_format=torch.contiguous_format), is_input, limits)
        earlier = self._by_state.setdefault(state, draw)
        kinds = ((it.is_input, it.limits, it.example.dtype) for it in (earlier, draw))
        return earlier if len(set(kinds)) == 1 and earlier.example.equal(drawn) else draw


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: object = None) -> torch.Generator:
        return torch._C.Generator()

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


def stand_ins() -> list[Patch]:
    """The CPU's generators serve for the GPU's."""
    seeding = ((torch.cuda, it, _seed) for it in ("manual_seed", "manual_seed_all"))
    return [(torch, "Generator", _AnyGenerator("Generator", (torch._C.Generator,), {})), *seeding]


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))
