"""Random formulas: true identities are proved, changes of value never are, and witnesses hold."""

import operator
import random
from collections import Counter
from functools import cache

import gmpy2
import pytest
from gmpy2 import mpfr
from hypothesis import given, note
from hypothesis import strategies as st

from tests.support import formulas
from tests.support.randomness import chance, either, examples, once_each

WORD, THREADS = 2**32, 256

# A formula is a name, a constant, or a tuple of an operator and its operands.
SPELLINGS = {
    **{it: f"({{}} {it} {{}})" for it in ("+", "-", "*", "/", "&", "|", "^", "<<", ">>")},
    **{it: it + "({}, {})" for it in ("max", "min", "max_s32", "shr_s32")},
    **{it: it + "({})" for it in ("exp2", "sqrt", "abs")},
    "if <": "({2} if {0} < {1} else {3})",
    "if <=": "({2} if {0} <= {1} else {3})",
    "if ==": "({2} if {0} == {1} else {3})",
    "at": "{}[{}]",
}
MEANINGS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "max": max,
    "min": min,
    "max_s32": lambda a, b: max(a, b, key=signed),
    "shr_s32": lambda a, b: signed(a) >> b,
    "exp2": gmpy2.exp2,
    "sqrt": gmpy2.sqrt,
    "abs": abs,
    "if <": operator.lt,
    "if <=": operator.le,
    "if ==": operator.eq,
}


def signed(word):
    return word - WORD * (word >= WORD // 2)


def text(formula):
    return (
        SPELLINGS[formula[0]].format(*map(text, formula[1:]))
        if type(formula) is tuple
        else str(formula)
    )


def value(formula, read, thread):
    if formula == "t":
        return thread
    if type(formula) is not tuple:
        number = read(formula, thread) if type(formula) is str else formula
        return mpfr(number) if type(number) is float else number
    name, *operands = formula
    if name == "at":
        return value(operands[0], read, value(operands[1], read, thread))
    if name.startswith("if"):
        holds = MEANINGS[name](*(value(operand, read, thread) for operand in operands[:2]))
        return value(operands[2 if holds else 3], read, thread)
    result = MEANINGS[name](*(value(operand, read, thread) for operand in operands))
    return result % WORD if type(result) is int else result


def values(pair, read, thread):
    """None where a side has no value. The precision is far beyond the prover's."""
    traps = {"trap_divzero": True, "trap_invalid": True, "trap_overflow": True}
    try:
        with gmpy2.context(precision=2000, **traps):
            return [value(it, read, thread) for it in pair]
    except ArithmeticError:
        return None


def are_apart(both):
    return both is not None and abs(both[0] - both[1]) > mpfr(2) ** -1000


def positive(formula):
    return ("+", ("*", formula, formula), 1.0)


def applied(names, *operands):
    return st.tuples(st.sampled_from(names), *operands)


@cache
def reals(depth):
    name = st.sampled_from("xyz")
    if depth == 0:
        return name
    deep, other = reals(depth - 1), either(*map(reals, range(depth)))
    number = st.sampled_from([0.5, 2.0, 3.0, -1.0, -1.5, 0.0])
    return either(
        *[applied(["+", "-", "*", "+", "*", "max", "min"], deep, other)] * 7,
        applied(["+", "*", "max", "min"], deep, number),
        applied(["/"], deep, other.map(positive)),
        applied(["/"], deep, applied(["exp2"], name)),
        applied(["exp2"], reals(min(depth - 1, 1))),
        applied(["sqrt"], either(applied(["abs"], deep), deep.map(positive))),
        applied(["abs"], deep),
        applied(["if <", "if <="], name, either(other, number), deep, other),
        applied(["if <"], deep, other, other, other),
    )


@cache
def integers(depth):
    if depth == 0:
        return st.sampled_from("abc")
    deep, other = integers(depth - 1), either(*map(integers, range(depth)))
    number = st.sampled_from([1, 3, 255, 0xFFFF, 2**31, WORD - 1])
    return either(
        *[applied(["+", "-", "*", "&", "|", "^", "max", "min", "max_s32"], deep, other)] * 9,
        applied("+*&|^", deep, number),
        applied(["<<", ">>", "shr_s32"], deep, st.sampled_from([1, 8, 16, 31])),
        applied(["if <", "if =="], other, either(other, number), deep, other),
    )


def ring_identities(formula):
    match formula:
        case ("+" | "*" | "max" | "min" | "&" | "|" | "^" | "max_s32" as name, a, b):
            yield name, b, a
            if type(a) is tuple and a[0] == name:
                yield name, a[1], (name, a[2], b)
    match formula:
        case ("*", ("+" | "-" as name, a, b), c):
            yield name, ("*", a, c), ("*", b, c)
        case ("-", a, ("+", b, c)):
            yield "-", ("-", a, b), c
        case ("max", a, b):
            yield "if <", a, b, b, a
        case ("min", a, b):
            yield "if <=", a, b, a, b
        case ("if <", a, b, c, d):
            yield "if <=", b, a, d, c


def real_identities(formula):
    yield from ring_identities(formula)
    yield "-", ("+", formula, "y"), "y"
    yield "/", ("*", formula, ("exp2", "z")), ("exp2", "z")
    match formula:
        case ("/", ("+" | "-" as name, a, b), c):
            yield name, ("/", a, c), ("/", b, c)
        case ("/", a, b):
            yield "*", a, ("/", 1.0, b)
        case ("exp2", ("+", a, b)):
            yield "*", ("exp2", a), ("exp2", b)
        case ("exp2", ("-", a, b)):
            yield "/", ("exp2", a), ("exp2", b)
        case ("abs", a):
            yield "max", a, ("-", 0.0, a)
        case ("sqrt", a):
            yield "*", ("sqrt", ("*", a, 4.0)), 0.5
        case ("min", a, b):
            yield "-", 0.0, ("max", ("-", 0.0, a), ("-", 0.0, b))


def integer_identities(formula):
    yield from ring_identities(formula)
    yield "-", ("+", formula, "b"), "b"
    yield "^", ("^", formula, "c"), "c"
    match formula:
        case ("<<", a, amount):
            yield "*", a, 1 << amount
        case ("-", a, b):
            yield "+", a, ("+", ("^", b, WORD - 1), 1)
        case ("*", a, 3):
            yield "+", ("<<", a, 1), a


def rewritten(draw, formula, identities):
    if type(formula) is not tuple:
        return formula
    formula = (formula[0], *(rewritten(draw, it, identities) for it in formula[1:]))
    return draw(st.sampled_from(list(identities(formula)))) if draw(chance(6)) else formula


def changed(draw, formula, in_one_thread=None):
    """One leaf or operator is another. With a thread, a constant or index is, in that one only."""
    if type(formula) is tuple:
        name, *operands = formula
        swaps = {"+": "-", "*": "+", "max": "min", "if <": "if <=", "&": "|", ">>": "shr_s32"}
        if in_one_thread is None and name in swaps and draw(chance(3)):
            return swaps[name], *operands
        at = 0 if name in ("<<", ">>", "shr_s32") else draw(st.integers(0, len(operands) - 1))
        operands[at] = changed(draw, operands[at], in_one_thread)
        return name, *operands
    if type(formula) is str and in_one_thread is not None:
        return "at", formula, ("if ==", "t", in_one_thread, ("^", "t", 1), "t")
    if type(formula) is str:
        return draw(st.sampled_from(("xyz" if formula in "xyz" else "abc").replace(formula, "")))
    other = formula + 0.25 if type(formula) is float else formula ^ 1 << draw(st.integers(0, 31))
    return other if in_one_thread is None else ("if ==", "t", in_one_thread, other, formula)


@st.composite
def equal_pairs(draw, of_depth, identities):
    reference = draw(st.sampled_from([1, 2, 3, 3, 4, 4]).flatmap(of_depth))
    return reference, rewritten(draw, reference, identities)


@st.composite
def changed_pairs(draw, of_depth, identities, block):
    """A pair, and the thread in which it may differ."""
    reference, candidate = draw(equal_pairs(of_depth, identities))
    thread = draw(st.sampled_from(range(block)))
    return (reference, changed(draw, candidate, thread if block > 1 else None)), thread


def is_seen_to_differ(pair, thread):
    rng = random.Random(repr(pair))
    for _ in range(40):
        drawn = {}
        for index in (thread, thread ^ 1):
            drawn |= {(name, index): rng.randint(-6, 6) / 2 for name in "xyz"}
            drawn |= {(name, index): rng.getrandbits(rng.choice([2, 32])) for name in "abc"}
        if are_apart(values(pair, lambda *key, drawn=drawn: drawn[key], thread)):
            return True
    return False


def check_witness(witness, pair):
    def read(name, index):
        number = witness.inputs.get(name, {}).get(index, 0)
        return float(number) if name in "xyz" else number

    both = values(pair, read, witness.index)
    if witness.is_replayed:  # the candidate has no value there
        assert both is None and isinstance(witness.candidate, str)
        return
    assert both is not None
    assert both[0] != both[1]
    for mine, theirs in zip(both, (witness.reference, witness.candidate)):
        assert abs(mine - mpfr(theirs)) <= 1e-12 * max(1, abs(mine))


KINDS = pytest.mark.parametrize(
    ("of_depth", "identities"),
    [(reals, real_identities), (integers, integer_identities)],
    ids=["reals", "integers"],
)


def compared(pair, **options):
    reference, candidate = map(text, pair)
    note(f"reference: {reference}\ncandidate: {candidate}")
    report = formulas.compare(reference, candidate, **options)
    note(f"{report.verdict}: {report.summary}")
    return report


@KINDS
def test_true_identities_are_proved(of_depth, identities):
    @examples(200)
    @given(equal_pairs(of_depth, identities))
    @once_each
    def check(pair):
        assert not is_seen_to_differ(pair, 0)
        assert compared(pair).verdict == "equivalent"

    check()


@KINDS
@pytest.mark.parametrize("block", [1, THREADS], ids=["every element", "one element of many"])
def test_a_change_of_value_is_never_proved_and_its_witness_holds(of_depth, identities, block):
    verdicts = Counter()

    @examples(220 if block == 1 else 90)
    @given(changed_pairs(of_depth, identities, block))
    @once_each
    def check(case):
        pair, thread = case
        if not is_seen_to_differ(pair, thread):
            return
        report = compared(pair, block=block, timeout=12)
        verdicts[report.verdict] += 1
        assert report.verdict in ("different", "unknown")
        if report.witness:
            assert report.witness.index == thread
            check_witness(report.witness, pair)

    check()
    assert verdicts["different"] > 0.9 * verdicts.total() > 0, verdicts
