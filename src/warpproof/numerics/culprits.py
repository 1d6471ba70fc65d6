"""The operation at which a value goes wrong, as plain data."""

from typing import Literal

from msgspec import Struct

from warpproof.ir.operations import Operation

Cause = Literal["overflow", "underflow", "invalid", "cancellation", "rounding", "swallowed"]
"""`invalid` makes a NaN or divides by zero. `swallowed` makes a number from a NaN."""


class Blamed(Struct, frozen=True):
    ref: int
    op: Operation
    cause: Cause
    operands: list[float]
    result: float
    exact: float
    """What it would give if nothing were rounded, before it or by it."""
