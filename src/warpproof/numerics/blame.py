"""Finds the first operation that overflows, cancels or drops the bits, on one input."""

import math

import numpy as np

from warpproof.graph.refs import INDEX_MASK
from warpproof.ir import floats
from warpproof.ir.operations import Operation
from warpproof.ir.types import Lanes
from warpproof.numerics import arithmetic
from warpproof.numerics.culprits import Blamed, Cause
from warpproof.numerics.tape import Tape

_POLES = frozenset(["div", "rcp", "rsqrt", "log", "lg2"])
_F32_PRECISION = 24
_CANCELS = 8
"""A sum that is so many times smaller than its terms has lost their leading bits."""


class Blame:
    def __init__(self, tape: Tape, inputs: Lanes) -> None:
        """For one column, as the tape takes it."""
        self.tape = tape
        self.rounded, self.exact = (
            tape.run(inputs, it)[:, 0] for it in (arithmetic.rounded, arithmetic.exact)
        )

    def _parts(self, row: int) -> tuple[Operation, list[int]] | None:
        if (step := self.tape.step_at(row)) is None:
            return None
        return step[1], list(map(self.tape.row, step[2], step[1].operands))

    def _made_at(self, row: int) -> float:
        step = self.tape.step_at(row)
        return step[0] & INDEX_MASK if step else math.inf

    def _blamed(self, row: int, cause: Cause) -> Blamed:
        ref, op, refs = self.tape.steps[row - len(self.tape.inputs)]
        rows = map(self.tape.row, refs, op.operands)
        operands = [
            arithmetic.numbers(self.rounded[[it]], t).item() for it, t in zip(rows, op.operands)
        ]
        return Blamed(ref, op, cause, operands, self.rounded.item(row), self.exact.item(row))

    def _differs(self, row: int) -> bool:
        return bool(self.rounded[[row]].tobytes() != self.exact[[row]].tobytes())

    def share_lost(self, row: int) -> float:
        exact = self.exact.item(row)
        share: float = abs(self.rounded.item(row) - exact) / max(abs(exact), 1e-300)
        if math.isnan(share):
            return math.inf if self._differs(row) else 0
        return share

    def _followed(self, op: Operation, rows: list[int]) -> list[int]:
        """The operands that the result comes from."""
        if op.name != "select":
            return rows
        condition, then, otherwise = rows
        if self._differs(condition):
            return [condition]
        return [then if self.rounded[[condition]].view(np.int64) else otherwise]

    @np.errstate(all="ignore")
    def first(self, root: int) -> Blamed | None:
        """None if the root is as it would be without rounding."""
        row, invalid = root, None
        while parts := self._parts(row):
            op, rows = parts[0], self._followed(*parts)
            value = self.rounded.item(row)
            if not op.type.is_float or op.name in ("select", "bitcast"):
                is_special = op.type.is_float and not math.isfinite(value)
                if not (off := rows if is_special else list(filter(self._differs, rows))):
                    break
                row = max(off, key=self.share_lost)
            elif not math.isfinite(value):
                is_float = dict(zip(parts[1], (type.is_float for type in op.operands)))
                special = [
                    it for it in rows if is_float[it] and not math.isfinite(self.rounded[it])
                ]
                if nans := [it for it in special if math.isnan(self.rounded[it])]:
                    row = nans[0]
                    continue
                is_pole = math.isnan(value) or (op.name in _POLES and self.rounded[rows[-1]] == 0)
                if not (special or is_pole):
                    return self._blamed(row, "overflow")
                invalid = invalid or (row if is_pole else None)
                if is_pole and (vanished := self._vanished(rows[-1])):
                    return self._blamed(vanished, "underflow")
                ruined = [it for it in rows if it in special or self.share_lost(it) > 0.5]
                if not ruined:
                    break
                row = max(ruined, key=lambda own: (self.share_lost(own), -self._made_at(own)))
            elif (step := self._of_finite(row, op, rows)) is None:
                break
            elif isinstance(step, Blamed):
                return step
            else:
                row = step
        return None if invalid is None else self._blamed(invalid, "invalid")

    def _vanished(self, row: int) -> int | None:
        """The exponential that a zero comes from. It may be too small even for `exact` to show."""
        pending = [row]
        for own in pending:
            if self.rounded[own] == 0 and (parts := self._parts(own)) and parts[0].type.is_float:
                if parts[0].name in ("exp", "ex2") and math.isfinite(self.rounded[parts[1][0]]):
                    return own
                pending += set(self._followed(*parts)).difference(pending)
        return None

    def _of_finite(self, row: int, op: Operation, rows: list[int]) -> Blamed | int | None:
        """This operation, or else the operand that brings it most of its error."""
        value, exact = self.rounded.item(row), self.exact.item(row)
        if not self._differs(row):
            return None
        # A column with all operands rounded, then one for each with only that one rounded.
        is_rounded = np.eye(len(rows), len(rows) + 1, 1, bool) | (np.arange(len(rows) + 1) == 0)
        table = np.where(is_rounded, self.rounded[rows, None], self.exact[rows, None])
        half = len(rows) // 2
        parts = [table[:half], table[half:-1], table[-1]] if op.name == "dot" else table
        unrounded, *alone = arithmetic.exact(op, *(part[None] for part in parts))[0].tolist()
        if 2 * abs(value - unrounded) >= abs(value - exact):
            is_tiny = abs(unrounded) < 2.0 ** floats.least_exponent(op.type)
            return self._blamed(row, "underflow" if is_tiny else "rounding")
        effects = np.nan_to_num(abs(np.array(alone) - exact), nan=np.inf)
        off = [at for at, own in enumerate(rows) if self._differs(own)]
        if not off:
            return None
        worst = rows[max(off, key=effects.item)]
        is_sum = op.name in ("add", "sub", "fma", "dot")
        # Where an operand was cut to a narrow format, that is more to the point than the sum.
        made = self._parts(worst)
        if made and made[0].name == "convert" and made[0].type.precision < _F32_PRECISION:
            return worst
        if is_sum and self.share_lost(row) > _CANCELS * max(map(self.share_lost, rows)):
            return self._blamed(row, "cancellation")
        return worst

    def swallowing(self, rows: list[int]) -> Blamed | None:
        """The first of these operations that makes a number of a NaN or an infinity."""
        for row in sorted(rows):
            if not (parts := self._parts(row)) or not math.isfinite(self.rounded[row]):
                continue
            op, operands = parts
            given = [self.rounded[it] for it, type in zip(operands, op.operands) if type.is_float]
            if op.type.is_float and not all(map(math.isfinite, given)):
                return self._blamed(row, "swallowed")
        return None
