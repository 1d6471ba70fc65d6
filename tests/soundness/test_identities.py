"""Random formulas: true identities are proved, changes of value never are, and witnesses hold."""

import operator
import random
from collections import Counter

import gmpy2
import pytest
from gmpy2 import mpfr

from tests.support import formulas
from tests.support.formulas import seeds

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


def text(it):
    return SPELLINGS[it[0]].format(*map(text, it[1:])) if type(it) is tuple else str(it)


def value(it, read, thread):
    if it == "t":
        return thread
    if type(it) is not tuple:
        number = read(it, thread) if type(it) is str else it
        return mpfr(number) if type(number) is float else number
    name, *operands = it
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


def positive(it):
    return ("+", ("*", it, it), 1.0)


def real(rng, depth):
    if depth == 0:
        return rng.choice("xyz")
    a, b, c, d = (real(rng, rng.randrange(depth) if n else depth - 1) for n in range(4))
    number = rng.choice([0.5, 2.0, 3.0, -1.0, -1.5, 0.0])
    return rng.choice(
        [
            *[(name, a, b) for name in ("+", "-", "*", "+", "*", "max", "min")],
            (rng.choice(["+", "*", "max", "min"]), a, number),
            ("/", a, positive(b)),
            ("/", a, ("exp2", rng.choice("xyz"))),
            ("exp2", real(rng, min(depth - 1, 1))),
            ("sqrt", rng.choice([("abs", a), positive(a)])),
            ("abs", a),
            (rng.choice(["if <", "if <="]), rng.choice("xyz"), rng.choice([b, number]), a, c),
            ("if <", a, b, c, d),
        ]
    )


def integer(rng, depth):
    if depth == 0:
        return rng.choice("abc")
    a, b, c = (integer(rng, rng.randrange(depth) if n else depth - 1) for n in range(3))
    number = rng.choice([1, 3, 255, 0xFFFF, 2**31, WORD - 1])
    return rng.choice(
        [
            *[(name, a, b) for name in ("+", "-", "*", "&", "|", "^", "max", "min", "max_s32")],
            (rng.choice("+*&|^"), a, number),
            (rng.choice(["<<", ">>", "shr_s32"]), a, rng.choice([1, 8, 16, 31])),
            (rng.choice(["if <", "if =="]), b, rng.choice([c, number]), a, c),
        ]
    )


def ring_identities(it):
    match it:
        case ("+" | "*" | "max" | "min" | "&" | "|" | "^" | "max_s32" as name, a, b):
            yield name, b, a
            if type(a) is tuple and a[0] == name:
                yield name, a[1], (name, a[2], b)
    match it:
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


def real_identities(it):
    yield from ring_identities(it)
    yield "-", ("+", it, "y"), "y"
    yield "/", ("*", it, ("exp2", "z")), ("exp2", "z")
    match it:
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


def integer_identities(it):
    yield from ring_identities(it)
    yield "-", ("+", it, "b"), "b"
    yield "^", ("^", it, "c"), "c"
    match it:
        case ("<<", a, amount):
            yield "*", a, 1 << amount
        case ("-", a, b):
            yield "+", a, ("+", ("^", b, WORD - 1), 1)
        case ("*", a, 3):
            yield "+", ("<<", a, 1), a


def rewritten(rng, it, identities):
    if type(it) is not tuple:
        return it
    it = (it[0], *(rewritten(rng, operand, identities) for operand in it[1:]))
    return rng.choice(list(identities(it))) if rng.random() < 0.6 else it


def changed(rng, it, in_one_thread=None):
    """One leaf or operator is another. With a thread, a constant or index is, in that one only."""
    if type(it) is tuple:
        swaps = {"+": "-", "*": "+", "max": "min", "if <": "if <=", "&": "|", ">>": "shr_s32"}
        if in_one_thread is None and it[0] in swaps and rng.random() < 0.3:
            return swaps[it[0]], *it[1:]
        at = 1 if it[0] in ("<<", ">>", "shr_s32") else rng.randrange(1, len(it))
        return *it[:at], changed(rng, it[at], in_one_thread), *it[at + 1 :]
    if type(it) is str and in_one_thread is not None:
        return "at", it, ("if ==", "t", in_one_thread, ("^", "t", 1), "t")
    if type(it) is str:
        return rng.choice([name for name in ("xyz" if it in "xyz" else "abc") if name != it])
    other = it + 0.25 if type(it) is float else it ^ 1 << rng.randrange(32)
    return other if in_one_thread is None else ("if ==", "t", in_one_thread, other, it)


def is_seen_to_differ(rng, pair, thread):
    for _ in range(40):
        drawn = {}
        for index in (thread, thread ^ 1):
            drawn |= {(name, index): rng.randint(-6, 6) / 2 for name in "xyz"}
            drawn |= {(name, index): rng.getrandbits(rng.choice([2, 32])) for name in "abc"}
        if are_apart(values(pair, lambda *key, drawn=drawn: drawn[key], thread)):
            return True
    return False


def check_witness(witness, pair, context):
    def read(name, index):
        number = witness.inputs.get(name, {}).get(index, 0)
        return float(number) if name in "xyz" else number

    both = values(pair, read, witness.index)
    assert both is not None, context
    assert both[0] != both[1], context
    for mine, theirs in zip(both, (witness.reference, witness.candidate)):
        assert abs(mine - mpfr(theirs)) <= 1e-12 * max(1, abs(mine)), context


KINDS = pytest.mark.parametrize(
    ("draw", "identities"),
    [(real, real_identities), (integer, integer_identities)],
    ids=["reals", "integers"],
)


def compared(seed, pair, **options):
    reference, candidate = map(text, pair)
    context = f"seed {seed}\nreference: {reference}\ncandidate: {candidate}"
    try:
        report = formulas.compare(reference, candidate, **options)
    except Exception as error:
        error.add_note(context)
        raise
    return report, f"{context}\n{report.verdict}: {report.summary}"


@KINDS
def test_true_identities_are_proved(draw, identities):
    for seed in seeds(150):
        rng = random.Random(seed)
        reference = draw(rng, rng.randint(1, 4))
        pair = reference, rewritten(rng, reference, identities)
        report, context = compared(seed, pair)
        assert not is_seen_to_differ(rng, pair, 0), context
        assert report.verdict == "equivalent", context


@KINDS
@pytest.mark.parametrize("block", [1, THREADS], ids=["every element", "one element of many"])
def test_a_change_of_value_is_never_proved_and_its_witness_holds(draw, identities, block):
    verdicts = Counter()
    for seed in seeds(150 if block == 1 else 60):
        rng = random.Random(seed)
        reference, thread = draw(rng, rng.randint(1, 4)), rng.randrange(block)
        candidate = rewritten(rng, reference, identities)
        pair = reference, changed(rng, candidate, thread if block > 1 else None)
        if not is_seen_to_differ(rng, pair, thread):
            continue
        report, context = compared(seed, pair, block=block, timeout=12)
        verdicts[report.verdict] += 1
        assert report.verdict in ("different", "unknown"), context
        if report.witness:
            assert report.witness.index == thread, context
            check_witness(report.witness, pair, context)
    assert verdicts["different"] > 0.9 * verdicts.total() > 0, verdicts
