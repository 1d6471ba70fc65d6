"""Finds an operator's rule, and gives it its operands in the types that it expects."""

from functools import partial
from typing import Any

import torch

from warpproof.frontend.torch.elements import Elements, compute_type
from warpproof.frontend.torch.heap import type_of
from warpproof.frontend.torch.rules.operators import COMPARISONS, GENERAL, POINTWISE, Rule
from warpproof.frontend.torch.rules.resizing import RESIZING
from warpproof.frontend.torch.rules.sorting import SORTING
from warpproof.frontend.torch.rules.windows import WINDOWED

RULES = GENERAL | WINDOWED | RESIZING | SORTING
"""Those that take a type first."""


def has_rule(name: str) -> bool:
    return any(name in table for table in (POINTWISE, COMPARISONS, RULES))


def rule_for(name: str, dtype: torch.dtype, args: Any) -> Rule:
    """It takes the operands, with elements for tensors. `dtype` is the first result's."""
    type = type_of(dtype)
    # An 8-bit float that is only chosen must not saturate on its way back.
    type = type if name == "where" and type.bits == 8 else compute_type(type)
    if name in RULES:
        return partial(RULES[name], type)
    if name in COMPARISONS:
        type = type_of(torch.result_type(*args))

    def pointwise(*operands: Any, **options: Any) -> Any:
        first = next(it for it in operands if isinstance(it, Elements))
        if name in ("add", "sub") and len(operands) == 3:
            options["alpha"], operands = operands[2], operands[:2]
        converted = [it if it is None else first.like(it, type) for it in operands]
        return (COMPARISONS | POINTWISE)[name](*converted, **options)

    return pointwise
