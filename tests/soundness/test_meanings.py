"""Each operation means one thing: on bits, in the graph, in normal form and in Z3."""

import itertools
import math
import operator
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
import z3
from gmpy2 import mpfr, mpq
from hypothesis import given

from tests import support
from tests.support.randomness import RANDOMS, examples
from warpproof.findings import InputError
from warpproof.frontend.ptx.lower import LOWERINGS
from warpproof.graph.build import Graph
from warpproof.graph.store import Source
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.builder import Builder
from warpproof.ir.operations import binary, dot, extract, meaning, operation, pack, select
from warpproof.ir.types import (
    BF16,
    E4M3,
    E4M3_FNUZ,
    E5M2_FNUZ,
    F16,
    F32,
    F64,
    FLOATS,
    PRED,
    SIGNED,
    TF32,
    U32,
    UNSIGNED,
)
from warpproof.prove.algebra import NEVER, Algebra
from warpproof.prove.evaluate import Evaluation
from warpproof.prove.forms import Extended, wrapped
from warpproof.prove.normal import Normaliser
from warpproof.prove.polynomial import as_constant, constant
from warpproof.prove.smt import Query
from warpproof.runtime.budget import Budget

WIDTHS, MODES = (8, 16, 32, 64), ("rn", "rz", "rm", "rp")
INTEGERS = [table[bits] for table in (UNSIGNED, SIGNED) for bits in WIDTHS]
ARITHMETIC = (F16, BF16, F32, F64)


def quotient(a, b):
    return math.trunc(Fraction(a, b)) if b else None


def dot_product(*x):
    return sum(map(operator.mul, x[: len(x) // 2], x[len(x) // 2 : -1]), x[-1])


EITHER = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "eq", "lt", "le")},
    "select": lambda condition, yes, no: yes if condition else no,
    "convert": lambda a: a,
    "dot": dot_product,
}
ON_REALS = EITHER | {
    **{name: getattr(gmpy2, name) for name in ("fma", "sqrt", "sin", "cos", "tanh", "exp", "log")},
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "pow": operator.pow,
    "min": gmpy2.minnum,
    "max": gmpy2.maxnum,
    "ex2": gmpy2.exp2,
    "lg2": gmpy2.log2,
    "erf": gmpy2.erf,
    "unordered": gmpy2.is_unordered,
    "round": lambda a: a,
    "rcp": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / gmpy2.sqrt(a),
    "copysign": lambda sign, size: gmpy2.copy_sign(size, sign),
    "saturate": lambda a: min(a, mpfr(1)) if a > 0 else mpfr(0),
}
APPROXIMATE = ("rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "exp", "log", "erf", "pow", "dot")


def on_integers(op):
    width = op.operands[0].bits
    return EITHER | {
        "min": min,
        "max": max,
        "and": operator.and_,
        "or": operator.or_,
        "xor": operator.xor,
        "div": quotient,
        "popc": int.bit_count,
        "shr": operator.rshift,
        "mulhi": lambda a, b: a * b >> width,
        "rem": lambda a, b: a - quotient(a, b) * b if b else None,
        "shl": lambda a, b: a << b if b < width else 0,
        "clz": lambda a: width - a.bit_length(),
        "brev": lambda a: int(f"{a:0{width}b}"[::-1], 2),
        "pack": lambda low, high: low + high * 2**width,
        "extract": lambda a: a // 2**op.detail,
    }


def integer_operations():
    for type in INTEGERS:
        names = ["mulhi", "div", "rem", "min", "max", "shr", "lt", "le"]
        names += [] if type.is_signed else ["add", "sub", "mul", "and", "or", "xor", "shl", "eq"]
        yield from (binary(name, type) for name in names)
    yield from (binary(name, PRED) for name in ("and", "or", "xor"))
    yield from (select(UNSIGNED[bits]) for bits in (1, *WIDTHS))
    yield from (pack(bits) for bits in (2, 4, 8, 16, 32))
    for narrow, wide in itertools.combinations((4, *WIDTHS), 2):
        yield operation("convert", UNSIGNED[wide], SIGNED[narrow])
        yield from (extract(wide, start, narrow) for start in {0, narrow, wide - narrow})
    for type in (U32, UNSIGNED[64]):
        yield from (operation(name, U32, type) for name in ("popc", "clz"))
        yield operation("brev", type, type)
    yield dot(U32, U32, U32, U32, 2)


def float_operations():
    def rounding(name, result, *operands, modes=MODES):
        return (operation(name, result, *operands, flags=frozenset([mode])) for mode in modes)

    arities = {"fma": 3, "add": 2, "sub": 2, "mul": 2, "div": 2, "rcp": 1, "sqrt": 1, "round": 1}
    for type in ARITHMETIC:
        for name, arity in arities.items():
            yield from rounding(name, type, *[type] * arity)
        for name in ("neg", "abs", "saturate", *APPROXIMATE[:-2]):
            yield operation(name, type, type)
        for name in ("min", "max", "copysign", "pow", "eq", "lt", "le", "unordered"):
            yield operation(name, binary(name, type).type, type, type)
        for other in INTEGERS:
            yield from rounding("convert", type, other)
            yield from rounding("convert", other, type)
        for other in FLOATS:
            yield from rounding("convert", other, type) if other is not type else ()
        yield select(type)
    yield from rounding("convert", TF32, F32, modes=["rna"])
    yield from (operation("convert", F16, type) for type in FLOATS if type.bits == 8)
    yield from (dot(F32, type, type, F32, 2) for type in (F16, BF16, TF32))
    for name in ("add", "mul", "div", "min"):
        yield operation(name, F32, F32, F32, flags=frozenset(["ftz"]))
    yield from (operation(name, F32, F32, F32, flags=frozenset(["NaN"])) for name in ("min", "max"))


INTEGER_OPERATIONS, FLOAT_OPERATIONS = list(integer_operations()), list(float_operations())


def by_name(operations):
    names = sorted({it.name for it in operations})
    groups = [[it for it in operations if it.name == name] for name in names]
    return pytest.mark.parametrize("operations", groups, ids=names)


FNUZ = {E4M3_FNUZ: 240, E5M2_FNUZ: 57344}
WITHOUT_INFINITY = {E4M3: 448, **FNUZ}  # and the largest value of each


def layout(type):
    """The bits of a float's stored fraction, and its exponent's bias."""
    fraction = type.storage.precision - 1
    return fraction, 2 ** (type.bits - fraction - 2) - (type not in FNUZ)


def number(bits, type):
    if not type.is_float:
        return bits - 2**type.bits * (type.is_signed and bits >= type.sign)
    (width, bias), sign = layout(type), -1 if bits & type.sign else 1
    exponent, fraction = divmod(bits % type.sign, 2**width)
    if type in FNUZ and bits == type.sign:
        return math.nan
    if exponent == 2 * bias + 1 and (type is not E4M3 or fraction == 7):
        return math.nan if fraction else sign * math.inf
    return sign * math.ldexp(fraction + 2**width * (exponent > 0), max(exponent, 1) - bias - width)


def whole(value, mode):
    away = math.trunc(value + Fraction(1 if value > 0 else -1, 2))
    ways = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}
    return away if mode == "rna" else ways[mode](value)


def fraction(value):
    return Fraction(*map(int, value.as_integer_ratio()))


def rounded(value, type, mode):
    if not gmpy2.is_finite(value) or not value:
        if type in WITHOUT_INFINITY and value:
            return math.nan
        return 0.0 if type in FNUZ else float(value)
    sign, bias = (1 if value > 0 else -1), layout(type)[1]
    exponent = min(max(gmpy2.get_exp(value) - 1, -2000), 2000)
    value = value if abs(exponent) < 2000 else sign * mpfr(2) ** exponent
    unit = Fraction(2) ** (max(exponent, 1 - bias) - type.precision + 1)
    size = abs(whole(fraction(value) / unit, mode) * unit)
    largest = WITHOUT_INFINITY.get(type, (2 - Fraction(2, 2**type.precision)) * 2**bias)
    if size > largest and mode not in ("rz", "rm" if sign > 0 else "rp"):
        return math.nan if type in WITHOUT_INFINITY else sign * math.inf
    return 0.0 if type in FNUZ and not size else sign * float(min(size, largest))


def exact(op, numbers):
    """The result before it is rounded to a float format: an `mpfr`, or an integer's bits."""
    direction = gmpy2.RoundDown if op.rounding == "rm" else gmpy2.RoundToNearest
    with gmpy2.context(precision=300 if op.name in APPROXIMATE else 5000, round=direction):
        value = mpfr(ON_REALS[op.name](*map(mpfr, numbers)) * 1)
        if op.name == "round" and gmpy2.is_finite(value):
            return gmpy2.copy_sign(mpfr(whole(fraction(value), op.rounding)), value)
    if op.type.is_float:
        return value
    if gmpy2.is_nan(value):
        return op.type.sign if op.operands[0] is F64 or op.type.bits == 64 else 0
    low = -op.type.sign if op.type.is_signed else 0
    return whole(fraction(min(max(value, low), low + op.type.mask)), op.rounding) & op.type.mask


def draw(rng, type):
    if not type.is_float:
        edges = [0, 1, 2, -1, -2, type.sign, type.sign - 1, type.sign + 1, 8, 16, 31, 32, 64]
        near_a_power = 2 ** rng.randrange(type.bits) + rng.randint(-3, 3)
        return rng.choice([rng.choice(edges), rng.getrandbits(64), near_a_power]) & type.mask
    width, bias = layout(type)
    exponent = rng.choice([0, 1, 2 * bias, 2 * bias + 1, rng.randint(0, 2 * bias)])
    if rng.random() < 0.7:
        exponent = (bias + rng.choice([-2, -1, 0, 0, 1, 2, 3, type.precision])) % (2 * bias + 2)
    short = rng.getrandbits(width) >> (cut := rng.randint(0, width)) << cut
    bits = rng.choice([0, 0, 1, 2**width - 1, 2 ** (width - 1), short, short]) | exponent << width
    return (bits % type.sign | rng.choice([0, type.sign])) & ~(0x1FFF if type is TF32 else 0)


def cases(operations, rng):
    """Operands for each operation. So small a case has nothing to shrink."""
    for op in operations:
        bits = [draw(rng, type) for type in op.operands]
        if len(bits) > 1 and op.operands[0] is op.operands[1] and rng.random() < 0.15:
            bits[1] = bits[0] ^ rng.choice([0, op.operands[0].sign])
        numbers = list(map(number, bits, op.operands))
        yield op, bits, numbers, f"{op} of {op.operands} on {numbers}"


class Symbolic:
    """A graph whose inputs have values that only the deciders are told."""

    def __init__(self):
        self.graph, self.values = Graph(), {}

    def operand(self, bits, type, is_constant):
        value = number(bits, type) if type.is_float else bits
        if is_constant or not math.isfinite(value):
            return bits
        ref = self.graph.add_source(Source(f"in{len(self.values)}", type.storage, 1, str))
        self.values[ref] = value
        return ref

    def settle(self, value, type):
        self.terms, self.type = Terms(self.graph), type
        self.root = self.terms.read(self.graph.as_ref(value), type)
        self.order = walk(self.terms.parts, [self.root])[0]
        return self

    def evaluated(self):
        evaluation = Evaluation(self.graph.sources, lambda ref, _: self.values[ref])
        return evaluation.run(self.order).value(self.root, self.type)

    def normal_form(self):
        """Its value, or None where the form is opaque or claims none."""
        normaliser = Normaliser(self.terms, Algebra(Budget()))
        for ref, value in self.values.items():
            normaliser.fixed[ref] = constant(mpq(value) if type(value) is float else value)
        normaliser._normalise([self.root])
        if NEVER in normaliser._needs_of(self.root, self.type):
            return None
        form = normaliser._settled(self.root, self.type)
        if isinstance(form, Extended):
            return form.sign * math.inf if form.sign else None
        return as_constant(form if self.type.is_float else wrapped(form, self.type))

    def in_z3(self):
        """The term, and what is known, with the inputs' values put in."""
        query = Query(self.graph.sources, {})
        query.add(self.order)
        term = query.term(self.root, self.type)
        pairs = [
            (
                variable,
                variable.sort().cast(
                    fraction(self.values[ref]) if z3.is_real(variable) else self.values[ref]
                ),
            )
            for ref, variable in query.inputs.items()
        ]
        parts = [z3.simplify(z3.substitute(it, *pairs)) for it in (*term, z3.And(query.facts))]
        return type(term)(*parts[:-1]), parts[-1]

    def check_bits(self, expected, context):
        assert self.evaluated() == expected, context
        assert self.normal_form() in (expected, None), context
        term, _ = self.in_z3()
        assert z3.is_true(term.defined), context
        assert term.value.as_long() == expected, context


def symbolic(op, rng, bits):
    case = Symbolic()
    operands = [case.operand(*pair, rng.random() < 0.3) for pair in zip(bits, op.operands)]
    if op.name != "dot":
        return case.settle(case.graph.apply(op, *operands), op.type)
    matrices = (np.array([[operands[at : at + 2]]]) for at in (0, 2, 4))
    return case.settle(case.graph.dot_products(op, *matrices).item(), op.type)


@by_name(INTEGER_OPERATIONS)
@examples(20)
@given(rng=RANDOMS)
def test_integer_meanings_agree_with_python_s_integers(operations, rng):
    for op, bits, numbers, context in cases(operations, rng):
        if (expected := on_integers(op)[op.name](*numbers)) is None:
            continue
        expected &= op.type.mask
        assert meaning(op)(*bits) == expected, context
        lanes = [np.array([value] * 2, np.uint64) for value in bits]
        for mixed in (lanes, [*bits[:-1], lanes[-1]], [lanes[0], *bits[1:]]):
            assert np.all(meaning(op)(*mixed) == expected), context
        symbolic(op, rng, bits).check_bits(expected, context)


def flushed(value):
    return math.copysign(0, value) if abs(value) < 2.0**-126 else value


@by_name(FLOAT_OPERATIONS)
@examples(30)
@given(rng=RANDOMS)
def test_concrete_floats_are_the_exact_result_rounded(operations, rng):
    for op, bits, numbers, context in cases(operations, rng):
        flush = flushed if "ftz" in op.flags else lambda value: value
        result, value = meaning(op)(*bits), exact(op, list(map(flush, numbers)))
        if not op.type.is_float:
            assert result == value, context
            continue
        is_nan = "NaN" in op.flags and any(map(math.isnan, numbers))
        expected = math.nan if is_nan else flush(rounded(value, op.type, op.rounding))
        found = number(result, op.type)
        if op.name == "copysign" and math.isnan(numbers[0]):
            found, expected = abs(found), abs(expected)
        if op.name == "pow" and math.isnan(found) and any(map(math.isnan, numbers)):
            continue  # pow(NaN, 0) is 1 only if the NaN is quiet
        if op.name in APPROXIMATE:
            terms = dot_product(*map(abs, numbers)) if op.name == "dot" else 0  # they may cancel
            floor = terms * 2.0**-50 if 0 < terms < math.inf else 1e-320
            close = pytest.approx(expected, 2.0 ** (2 - op.type.precision), floor, nan_ok=True)
            assert found == close, context
        else:
            assert repr(found) == repr(float(expected)), context


def is_close(found, expected):
    with gmpy2.context(precision=300):
        return found == expected or abs(found - expected) <= abs(expected) * mpfr(2) ** -200


def z3_allows(term, facts, expected):
    """Whether the true value is among those that Z3 would consider."""
    claims = [term.defined, term.above == (expected == math.inf)]
    claims.append(term.below == (expected == -math.inf))
    if gmpy2.is_finite(expected):
        near = fraction(mpfr(expected, 120))
        slack = abs(near) / 2**100
        claims += [term.value >= z3.RealVal(near - slack), term.value <= z3.RealVal(near + slack)]
    question = z3.simplify(z3.And(facts, *claims))
    if z3.is_true(question) or z3.is_false(question):
        return z3.is_true(question)
    solver = z3.Solver()
    solver.add(question)
    return solver.check() == z3.sat


def check_symbolic_float(op, rng, bits, numbers, context):
    """Whether the case has a value."""
    is_tame = all(1e-9 < abs(it) < 50 or it in (0, math.inf, -math.inf) for it in numbers)
    if any(map(math.isnan, numbers)) or (op.name in APPROXIMATE and not is_tame):
        return False
    if "ftz" in op.flags and not is_tame:
        return False
    expected, case = exact(op, numbers), symbolic(op, rng, bits)
    found, form = case.evaluated(), case.normal_form()
    if not op.type.is_float:
        assert found == expected, context
        assert form in (expected, None), context
        value = case.in_z3()[0].value
        assert not z3.is_bv_value(value) or value.as_long() == expected, context
    elif gmpy2.is_nan(expected):
        assert found is None, context
        assert form is None, context
    else:
        assert found is None or is_close(found, expected), context
        assert form is None or is_close(form, expected), context
        is_slow = op.name == "sqrt" and not is_tame  # long radicals
        assert found is None or is_slow or z3_allows(*case.in_z3(), expected), context
    return found is not None


@by_name(FLOAT_OPERATIONS)
def test_symbolic_floats_are_the_exact_result(operations):
    """A decider may know no value, as at a pole, but never has a wrong one."""
    answers = []

    @examples(2 + 60 // len(operations))
    @given(RANDOMS)
    def check(rng):
        answers.extend(check_symbolic_float(it, rng, *case) for it, *case in cases(operations, rng))

    check()
    assert any(answers)


def bit_tree(rng, case, bits, depth):
    """A value of this width that the rewrites have been at, its true bits, and its spelling."""
    type = UNSIGNED[bits]
    if depth == 0:
        value = draw(rng, type)
        return case.operand(value, type, rng.random() < 0.3), value, f"{value:#x}"
    choices = [binary(name, type) for name in ("and", "or", "xor", "add", "mul")] + [select(type)]
    if bits == 1:
        choices = [binary("xor", PRED), binary("and", PRED), binary("lt", U32)]
    else:
        choices += [binary("shl", type), binary("shr", type), binary("shr", SIGNED[bits])]
        choices += [pack(bits // 2)] * 4 * (bits > 8)
        for other in WIDTHS:
            if other > bits:
                choices += [extract(other, rng.randrange(0, other, bits), bits)] * 2
            elif other < bits:
                choices.append(operation("convert", type, SIGNED[other]))
    op = rng.choice(choices)
    widths = [
        type.bits // rng.choice([1, 1, 1, 2]) if type.bits > 8 else type.bits
        for type in op.operands
    ]
    parts = [bit_tree(rng, case, width, rng.choice([depth - 1, depth // 2])) for width in widths]
    if op.name in ("shl", "shr") or (op.name in ("and", "or", "xor") and rng.random() < 0.4):
        known = rng.choice([0, 8, 16, 24, 32, 48, 56, 0xFF, 0xFFFF, -1]) & op.operands[1].mask
        parts[1] = known, known, str(known)
    refs, values, spellings = zip(*parts)
    return (
        case.graph.apply(op, *refs),
        meaning(op)(*values),
        f"{op}:{op.detail}({', '.join(spellings)})",
    )


@examples(500)
@given(RANDOMS)
def test_rewrites_keep_every_bit_of_nested_operations(rng):
    case, bits = Symbolic(), rng.choice(WIDTHS)
    value, expected, spelling = bit_tree(rng, case, bits, rng.randint(2, 5))
    case.settle(value, UNSIGNED[bits]).check_bits(expected, spelling)


@pytest.mark.parametrize("type", ARITHMETIC, ids=str)
@examples(30)
@given(rng=RANDOMS)
def test_a_bitcast_keeps_the_bits_in_either_direction(type, rng):
    word = UNSIGNED[type.bits]
    for op, (bits,), (value,), context in cases([operation("bitcast", word, type)], rng):
        assert meaning(op)(bits) == bits, context
        if math.isfinite(value):
            for source, result, expected in ((type, word, bits), (word, type, value)):
                case = Symbolic()
                case.settle(case.operand(bits, source, False), result)
                assert (case.evaluated(), case.normal_form()) == (expected, None), context


def verdict_of(line):
    try:
        return support.analyze("mov.b32 %r1, 1;" + line).verdict
    except InputError:
        return "error"


def spellings():
    """For each arithmetic opcode and kind of type, spellings of which one may be an instruction."""
    modifiers = ["", ".rn", ".approx", ".lo", ".lt", ".l.clamp", ".wrap"]
    for opcode, lowering in LOWERINGS.items():
        module = lowering.__module__.rpartition(".")[2]
        result = "%p0" if opcode == "setp" else "%r0"
        for type in {"arithmetic": ["s32", "f32"], "integers": ["s32"]}.get(module, []):
            forms = itertools.product(modifiers, (2, 1, 3))
            yield [f"{opcode}{it}.{type} {result}{', %r1' * arity};" for it, arity in forms]
    for form in ("rni.sat.f32.f32", "ftz.f32.f32", "rn.f32.s32", "rzi.s32.f32", "s32.s8"):
        yield [f"cvt.{form} %r0, %r1;"]
    for form in ("le.f32", "equ.f32"):
        yield [f"setp.{form} %p0, %r1, %r1;"]
    yield ["mul.hi.s32 %r0, %r1, %r1; setp.le.s32 %p0, %r0, %r1; selp.b32 %r0, %r1, %r1, %p0;"]


def test_every_operation_that_a_lowering_emits_is_checked_here(monkeypatch):
    def kind(op):
        return op.name, op.type.is_float, op.operands[-1].is_float

    emitted, attempt, compute = set(), set(), Builder.compute

    def is_instruction(line):
        attempt.clear()
        return verdict_of(line) == "clean"

    def noting(builder, op, *operands):
        attempt.add(kind(op))
        return compute(builder, op, *operands)

    monkeypatch.setattr(Builder, "compute", noting)
    for line in (next(filter(is_instruction, lines), None) for lines in spellings()):
        emitted |= attempt if line else set()
    checked = set(map(kind, INTEGER_OPERATIONS + FLOAT_OPERATIONS))
    assert emitted <= checked
    from_elsewhere = {"exp", "log", "erf", "pow", "dot", "select"}
    assert {name for name, _, _ in checked - emitted} <= from_elsewhere
    assert set(floats.IN_DOUBLES) <= {it.name for it in FLOAT_OPERATIONS}


@pytest.mark.parametrize("start", ["popc.f32 %r0", "bfind.f32 %r0", "testp.finite.s32 %p0"])
def test_an_operation_on_a_type_that_it_has_no_meaning_for_is_refused(start):
    assert verdict_of(f"{start}, %r1;") in ("unsupported", "error")
