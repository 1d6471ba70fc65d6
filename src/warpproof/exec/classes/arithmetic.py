"""How the result of an integer operation shifts when its operands do.

No lane of a register may change its sign, or wrap, within a class. So a shift is exact for the
signed and the unsigned reading alike, and stays so when the register is widened.
"""

import numpy as np

from warpproof.exec.classes.shifts import STILL, Conditions, Index, Shift, on_distinct
from warpproof.graph.refs import BITS, REFS
from warpproof.ir.integers import to_signed
from warpproof.ir.operations import COMMUTATIVE, Operation, meaning
from warpproof.ir.types import PRED, SIGNED, Lanes, Type

_SAFE = 1 << 62
"""Numbers below this size can be subtracted in 64 bits."""


def shift_of(
    op: Operation, operands: list[Lanes], shifts: list[Shift], conditions: Conditions
) -> Shift:
    """The operands are the representative's bits, all of one length. A truth never shifts."""
    if op.name in COMMUTATIVE and not shifts[0]:
        operands, shifts = operands[::-1], shifts[::-1]
    if op.name in ("div", "rem"):  # a zero would leave the result open
        conditions.within(shifts[1], low=min(1 - int(operands[1].min()), 0))
    shift = _by_rule(op, operands, shifts, conditions)
    if shift is None:
        shift = _lane_by_lane(op, operands, shifts, conditions)
    if op.type is PRED:
        conditions.pin(shift)
        return STILL
    if shift:
        results, sign = meaning(op)(*operands), op.type.sign
        low, high = int(results.min()), int(results.max())
        if low < sign <= high:
            low, high = int((results % sign).min()), int((results % sign).max())
        conditions.within(shift, -(low % sign), sign - 1 - high % sign)
    return shift


def is_below(
    type: Type, operands: list[Lanes], shifts: list[Shift], conditions: Conditions, by: int = 0
) -> Lanes | None:
    """Whether the first is less than the second plus `by`. None if they are too large to say."""
    numbers = [_numbers(it, type) for it in operands]
    if numbers[0] is None or numbers[1] is None:
        return None
    return Index(numbers[0] - numbers[1], shifts[0] - shifts[1], conditions) < by


def _numbers(bits: Lanes, type: Type) -> Lanes | None:
    numbers = to_signed(bits, type) if type.is_signed else bits.view(REFS)
    is_fit = type.bits < 64 or -_SAFE * type.is_signed <= numbers.min() <= numbers.max() < _SAFE
    return numbers if is_fit else None


def _is_uniform(bits: Lanes) -> bool:
    return bool((bits == bits[0]).all())


def _by_rule(
    op: Operation, operands: list[Lanes], shifts: list[Shift], conditions: Conditions
) -> Shift | None:
    """For what is common in addresses and masks. It costs nothing for each lane."""
    name, type, shift = op.name, op.operands[0], shifts[0]
    if name in ("convert", "bitcast") or (name == "extract" and not op.detail):
        return shift
    if name in ("add", "sub"):
        return shift + shifts[1] if name == "add" else shift - shifts[1]
    if name in ("lt", "le") or (name == "eq" and not all(map(_is_uniform, operands))):
        limits = {"lt": [0], "le": [1], "eq": [0, 1]}[name]
        answers = [is_below(type, operands, shifts, conditions, it) for it in limits]
        return None if answers[0] is None else STILL
    if len(operands) != 2 or shifts[1]:
        return None
    if name in ("or", "xor", "and") and shift.is_multiple_of(
        1 << int(operands[1].max()).bit_length()
    ):
        return STILL if name == "and" else shift
    if not _is_uniform(operands[1]):
        return None
    other: int = operands[1].item(0)
    if name == "mul":
        return shift * SIGNED[type.bits].signed_value(other)
    if name == "shl" and other < type.bits:
        return shift * (1 << other)
    if (numbers := _numbers(operands[0], type)) is None:
        return None
    index, cleared = Index(numbers, shift, conditions), other ^ type.mask
    if name == "shr" and other < min(type.bits, 62):
        return divmod(index, 1 << other)[0].shift
    if name in ("div", "rem") and 0 < other < min(type.sign, _SAFE) and numbers.min() >= 0:
        return divmod(index, other)[name == "rem"].shift
    if name == "and" and other < _SAFE and not other & (other + 1):
        return divmod(index, other + 1)[1].shift
    if name == "and" and cleared < _SAFE and not cleared & (cleared + 1):
        return shift - divmod(index, cleared + 1)[1].shift
    return None


def _lane_by_lane(
    op: Operation, operands: list[Lanes], shifts: list[Shift], conditions: Conditions
) -> Shift:
    """Any operation: it is worked out for each member, and all lanes must shift alike."""
    rows, function = np.unique(np.array(operands), axis=1), meaning(op)
    results = function(*rows)

    def changes(lanes: slice, *amounts: Lanes) -> Lanes:
        moved = [row[lanes] + own.view(BITS) for row, own in zip(rows, amounts)]
        fitted = [own & type.mask for own, type in zip(moved, op.operands)]
        found: Lanes = (function(*np.broadcast_arrays(*fitted)) - results[lanes]).view(REFS)
        return found

    key = op, rows.tobytes()
    if len(results) > 1:
        mover = next(at for at, it in enumerate(shifts) if it)
        for shift in shifts[mover + 1 :]:
            conditions.pin(shift)

        def is_uneven(column: Lanes) -> Lanes:
            amounts = (column * (at == mover) for at in range(len(shifts)))
            found: Lanes = np.ptp(changes(slice(None), *amounts), axis=1) != 0
            return found

        uneven = on_distinct(is_uneven, len(results))
        conditions.pin(conditions.derived((key, mover), uneven, shifts[mover]))
    return conditions.derived(key, lambda *amounts: changes(slice(1), *amounts), *shifts)
