"""Puts what rounding does into words: a fault with its culprit, or the errors of a proof."""

import math
from ctypes import c_float
from typing import TYPE_CHECKING

from warpproof.findings import (
    DEFAULT_RANGE,
    EVERY_INPUT,
    Accuracy,
    Event,
    Finding,
    Location,
    Range,
    Witness,
    count,
)

if TYPE_CHECKING:
    from warpproof.numerics.culprits import Blamed

ONLY_THE_REALS = "`--mode reals` leaves rounding out."
BY_ROUNDING = "This needs a GPU's rounding: it cannot happen over the reals. Clamp the index."
_IF_NO_SUCH_INPUT = "If such inputs cannot occur, give their `--range`."
_WHY_NOT_FINITE = "Treat infinities and NaN as the reference does."
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_NAMES = {"ex2": "exp2", "lg2": "log2", "rcp": "1 / "}


def _number(value: float) -> str:
    """As few digits as tell it from its neighbours in f32."""
    short = (float(f"{value:.{digits}g}") for digits in range(1, 9))
    single = c_float(value).value
    return f"{next((it for it in short if single and c_float(it).value == single), value):.9g}"


def rounded_up(bound: float) -> str:
    """To two digits, and still a bound."""
    from decimal import ROUND_CEILING, Context

    return f"{float(Context(prec=2, rounding=ROUND_CEILING).create_decimal_from_float(bound)):.2g}"


def _formula(blamed: "Blamed") -> str:
    name, operands = blamed.op.name, list(map(_number, blamed.operands))
    if name in _SIGNS:
        return f" {_SIGNS[name]} ".join(operands)
    if name in ("fma", "dot"):
        half = len(operands) // 2
        sizes = [abs(a * b) for a, b in zip(blamed.operands[:half], blamed.operands[half:])]
        at = max(range(half), key=lambda term: math.inf if math.isnan(sizes[term]) else sizes[term])
        return f"{operands[at]} * {operands[half + at]} + {'... + ' * (half > 1)}{operands[-1]}"
    return operands[0] if name == "convert" else f"{_NAMES.get(name, name)}({', '.join(operands)})"


def _what_to_try(blamed: "Blamed", side: str) -> str:
    op, cause = blamed.op, blamed.cause
    is_sum, is_exponential = op.name in ("add", "sub", "fma", "dot"), op.name in ("exp", "ex2")
    if side == "reference":
        return "The candidate must round where the reference does."
    if cause == "swallowed":
        return "Pass it on: `fmax`, `tl.maximum` and comparisons all drop a NaN."
    if cause == "invalid" and is_sum and sum(map(math.isinf, blamed.operands)) > 1:
        return "Guard the infinite case. If this is a running maximum, shift by 0 while it is -inf."
    if cause == "invalid":
        return "Guard this operation, or clamp its operand."
    if cause == "cancellation":
        return "Its terms were rounded. Keep them wider, or subtract before they grow."
    if is_exponential and cause == "overflow":
        return "Keep the exponent at or below 0: subtract the maximum, or call `tanh` itself."
    if is_exponential and cause == "underflow":
        return "Stay with logarithms, or shift so that the largest exponent is 0: pad with -inf."
    if (
        op.type.precision < op.operands[0].precision
        or min(op.type.precision, op.operands[0].precision) < 24
    ):
        return "Keep this in a wider format, and round only the result."
    if cause == "rounding" and (is_sum or is_exponential):
        return "Keep the small part apart from the large one, as `expm1` and `log1p` do."
    return "Scale the operands by their largest first, or compute in a wider format."


def _action(blamed: "Blamed", side: str) -> str:
    formula, result, type = _formula(blamed), _number(blamed.result), blamed.op.type
    is_news = math.isfinite(blamed.exact) and _number(blamed.exact) not in (formula, result)
    exact = f", where {_number(blamed.exact)} is exact" * is_news
    return (
        f"the {side} "
        + {
            "overflow": f"overflows {type}: {formula} gives {result}",
            "underflow": f"underflows {type}: {formula} gives {result}{exact}",
            "invalid": f"has no value: {formula} gives {result}",
            "cancellation": f"cancels: {formula} gives {result}{exact}",
            "rounding": f"drops bits in {type}: {formula} gives {result}{exact}",
            "swallowed": f"loses it: {formula} gives {result}",
        }[blamed.cause]
    )


def instability(
    witness: Witness,
    tolerance: float,
    blamed: "Blamed | None",
    side: str,
    location: Location | None,
    is_real: bool,
) -> Finding:
    """`is_real` is for a check over the reals, in which the candidate had no value."""
    sides = f"{witness.reference} in the reference and {witness.candidate} in the candidate"
    message = f"`{witness.element}` is {sides}"
    are_finite = not any(isinstance(it, str) for it in (witness.reference, witness.candidate))
    message += f", past the tolerance of {tolerance:g}" * bool(are_finite and tolerance)
    action = _action(blamed, side) if blamed else "the candidate writes it"
    events = (Event(action, location),) if location else ()
    advice = [f"{action[0].upper()}{action[1:]}."] * bool(blamed and not location)
    advice += [_what_to_try(blamed, side)] if blamed else []
    given = [abs(float(value)) for values in witness.inputs.values() for value in values.values()]
    if not all(map(math.isfinite, given)):
        advice += [_WHY_NOT_FINITE] * (not blamed)
    elif max(given, default=0) > 10:
        advice += [_IF_NO_SUCH_INPUT]
    return Finding("different" if is_real else "unstable", message, events, "\n".join(advice))


def ranges(limits: dict[str, Range]) -> str:
    """As in "`x` from 0 to 1 and other floats from -10 to 10"."""
    others = "other floats" if len(limits) > 1 else "floats"
    named = sorted(limits.items(), key=lambda item: item[0] == EVERY_INPUT)
    return " and ".join(
        f"{others if name == EVERY_INPUT else f'`{name}`'} from {low:g} to {high:g}"
        for name, (low, high) in named
    )


def accuracy(name: str, found: Accuracy, limits: dict[str, Range]) -> list[str]:
    where = ranges(limits if EVERY_INPUT in limits else limits | {EVERY_INPUT: DEFAULT_RANGE})
    proof = "only searched, not proved"
    if found.bound is not None:
        proof = f"proved finite, and off by at most {rounded_up(found.bound)}"
    lines = [f"rounding in `{name}`, for {where}: {proof}"]
    if found.reference and found.candidate:
        first, second = (
            f"{it.absolute:.2g} ({it.ordinary:.2g})" for it in (found.reference, found.candidate)
        )
        searched = f"{count(found.elements, 'element')} on {count(found.samples, 'input')}"
        lines += [
            f"  largest error in {searched} (and relative, on ordinary ones): "
            f"reference {first}, candidate {second}"
        ]
    return lines
