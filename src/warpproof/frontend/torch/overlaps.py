"""When an operator may write where it reads. On a GPU, most would race with themselves."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpproof.findings import Stop
from warpproof.frontend.torch.heap import require_small, within
from warpproof.ir.types import Lanes

ADDING_A_PRODUCT = frozenset(["addmm", "addmv", "addr", "addbmm", "baddbmm"])
"""Their first operand is only added, so it may be the result too."""
_UNTAGGED = frozenset(["copy", "fill", "floor_divide", "gelu", "leaky_relu", "hardswish"])


@cache
def is_pointwise(name: str) -> bool:
    """Whether each element of the result rests only on those at its own position."""
    packet = getattr(torch.ops.aten, name)
    overloads = (getattr(packet, it) for it in packet.overloads())
    return name in _UNTAGGED or any(torch.Tag.pointwise in it.tags for it in overloads)


def _places(tensor: Tensor) -> Lanes:
    """The number in its storage of each element."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    require_small(count, "a tensor that an operator both reads and writes")
    return within(np.arange(count), tensor).ravel()


def _overlap(first: Tensor, second: Tensor) -> bool:
    if first.untyped_storage() is not second.untyped_storage():
        return False
    width = max(first.element_size(), second.element_size())
    cells = [_places(it) * it.element_size() // width for it in (first, second)]
    return bool(np.isin(*cells, kind="table").any()) if all(map(len, cells)) else False


def _coincide(first: Tensor, second: Tensor) -> bool:
    is_alike = first.element_size() == second.element_size()
    return is_alike and np.array_equal(_places(first), _places(second))


def require_apart(target: Tensor, operands: list[Tensor], may_coincide: bool = False) -> None:
    for operand in operands:
        if may_coincide and operand.is_set_to(target) and operand.dtype == target.dtype:
            continue
        if _overlap(target, operand) and not (may_coincide and _coincide(target, operand)):
            advice = "Write the result to another tensor."
            raise Stop("unsupported", "an operator writes over what it reads", advice=advice)


def axes_nest(tensor: Tensor) -> bool:
    """Whether each axis steps over all of those inside it, as a slice's do."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def require_distinct_elements(target: Tensor) -> None:
    if target.numel() and not axes_nest(target) and np.bincount(_places(target)).max() > 1:
        raise Stop("unsupported", "an operator writes to a tensor whose elements share memory")


def require_fit_outputs(name: str, outs: list[Tensor], operands: list[Tensor]) -> None:
    """For `out=`."""
    addends = int(name in ADDING_A_PRODUCT)
    for number, out in enumerate(outs):
        if "pool" in name and not out.is_contiguous():  # some of these kernels ignore its strides
            raise Stop("unsupported", f"`{name}` is given an `out` that is not contiguous")
        require_distinct_elements(out)
        require_apart(out, outs[:number])
        require_apart(out, operands[:addends], may_coincide=True)
        require_apart(out, operands[addends:], may_coincide=is_pointwise(name))


def require_independent(targets: list[Tensor], operands: Sequence[Any]) -> None:
    """A `_foreach_` operator works on all of its targets at once."""
    users = defaultdict(list)
    for operand in (targets, *operands):
        pairs = enumerate(operand) if isinstance(operand, list | tuple) else [(-1, operand)]
        for number, tensor in pairs:
            if isinstance(tensor, Tensor):
                users[tensor.untyped_storage()].append((number, tensor))
    for number, target in enumerate(targets):
        require_apart(target, [it for at, it in users[target.untyped_storage()] if at != number])


def written_operands(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    declared = operator._schema.arguments if operator._schema.is_mutable else []
    given = dict(zip((it.name for it in declared), args)) | kwargs
    written = [given.get(it.name) for it in declared if it.alias_info and it.alias_info.is_write]
    return [it for it in tree_leaves(written) if torch.is_tensor(it) and torch._C._has_storage(it)]
