"""Writes one equality as SMT-LIB2 text, node for node, for Z3 to decide with no help from us.

Only infinities are worked out here, since the reals have none. Beside a node's value goes the
condition under which it is defined, where that is not always.
"""

import math
from typing import NamedTuple

from warpproof.graph.refs import INDEX_MASK, NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir import floats
from warpproof.ir.operations import (
    Operation,
    is_arithmetic_on_floats,
    may_ignore_an_operand,
    only_changes_format,
    tests_for_definedness,
)
from warpproof.ir.types import Type

_OPAQUE = ("sqrt", "log", "sin", "cos", "tanh", "erf")
_REALS = {
    "add": "(+ {0} {1})",
    "sub": "(- {0} {1})",
    "mul": "(* {0} {1})",
    "fma": "(+ (* {0} {1}) {2})",
    "div": "(/ {0} {1})",
    "rcp": "(/ 1.0 {0})",
    "neg": "(- {0})",
    "abs": "(ite (< {0} 0.0) (- {0}) {0})",
    "min": "(ite (< {0} {1}) {0} {1})",
    "max": "(ite (< {0} {1}) {1} {0})",
    "saturate": "(ite (< {0} 0.0) 0.0 (ite (< {0} 1.0) {0} 1.0))",
    "lt": "(ite (< {0} {1}) #b1 #b0)",
    "le": "(ite (<= {0} {1}) #b1 #b0)",
    "eq": "(ite (= {0} {1}) #b1 #b0)",
    "unordered": "#b0",
    "exp": "(exp_ {0})",
    "ex2": "(exp_ (* ln2 {0}))",
    "lg2": "(/ (log_ {0}) ln2)",
    "rsqrt": "(/ 1.0 (sqrt_ {0}))",
    **{name: f"({name}_ {{0}})" for name in _OPAQUE},
}
_DOMAINS = {
    "div": "(distinct {1} 0.0)",
    "rcp": "(distinct {0} 0.0)",
    "sqrt": "(>= {0} 0.0)",
    **dict.fromkeys(["rsqrt", "log", "lg2"], "(> {0} 0.0)"),
}
_DECLARATIONS = {
    "ln2": "(declare-const ln2 Real)\n(assert (< 0.693147 ln2 0.693148))",
    "exp_": "(declare-const e_ Real)\n(assert (< 2.718281 e_ 2.718282))\n"
    "(define-fun exp_ ((x Real)) Real (^ e_ x))",
    **{f"{name}_": f"(declare-fun {name}_ (Real) Real)" for name in _OPAQUE},
}
_EXP_AXIOM = (
    "(declare-fun exp_ (Real) Real)\n"
    "(assert (forall ((x Real) (y Real)) (= (* (exp_ x) (exp_ y)) (exp_ (+ x y)))))"
)


class Untranslatable(Exception):
    """Names what lies outside the fragment."""


class _Term(NamedTuple):
    text: str
    defined: str = ""
    infinity: int = 0
    number: float | None = None
    """If it is a finite literal."""


def _sort(type: Type) -> str:
    return "Real" if type.is_float else f"(_ BitVec {type.bits})"


def _conjunction(truths: list[str]) -> str:
    truths = [it for it in dict.fromkeys(truths) if it]
    return f"(and {' '.join(truths)})" if len(truths) > 1 else "".join(truths)


def _literal(bits: int, type: Type) -> _Term:
    if not type.is_float:
        return _Term(f"(_ bv{bits} {type.bits})")
    if math.isnan(value := floats.decode_one(bits, type)):
        raise Untranslatable("a NaN")
    if math.isinf(value):
        return _Term("", infinity=1 if value > 0 else -1)
    top, bottom = abs(value).as_integer_ratio()
    text = f"{top}.0" if bottom == 1 else f"(/ {top}.0 {bottom}.0)"
    return _Term(f"(- {text})" if value < 0 else text, number=value)


def _with_infinities(op: Operation, operands: list[_Term]) -> _Term:
    name, (a, *others) = op.name, operands
    if name == "fma":
        product = _sign_of_product(a, others[0]) if a.infinity or others[0].infinity else 0
        signs = {product, others[1].infinity} - {0}
    elif name in ("add", "sub"):
        signs = {a.infinity, others[0].infinity * (-1 if name == "sub" else 1)} - {0}
    elif name in ("min", "max"):
        return (min if name == "min" else max)(operands, key=lambda term: term.infinity)
    elif name == "mul":
        signs = {_sign_of_product(a, others[0])}
    elif name in ("exp", "ex2") and a.infinity < 0:
        return _Term("0.0")
    elif name in ("lt", "le", "eq") and a.infinity != others[0].infinity:
        return _Term("#b1" if name != "eq" and a.infinity < others[0].infinity else "#b0")
    else:
        signs = {-a.infinity} if name == "neg" else set()
    if len(signs) != 1:
        raise Untranslatable(f"`{name}` of an infinity")
    return _Term("", infinity=signs.pop())


def _sign_of_product(a: _Term, b: _Term) -> int:
    if not (sign := (a.infinity or a.number or 0) * (b.infinity or b.number or 0)):
        raise Untranslatable("a multiple of an infinity")
    return 1 if sign > 0 else -1


class Translation:
    """`text` is unsatisfiable only if the two are equal wherever the reference is defined."""

    def __init__(self, terms: Terms, roots: tuple[int, int], type: Type, exp_axiom: bool) -> None:
        self.inputs: dict[str, int] = {}
        self._sources, self._exp_axiom = terms.graph.sources, exp_axiom
        self._terms: dict[int, _Term] = {}
        self._declarations: dict[object, str] = {}
        self._bindings: list[str] = []
        for ref, op, refs in walk(terms.parts, roots)[0]:
            self._terms[ref] = self._node(op, refs, list(map(self._term, refs, op.operands)))
        left, right = (self._term(root, type) for root in roots)
        equal = f"(= {left.text} {right.text})"
        if left.infinity or right.infinity:
            equal = str(left.infinity == right.infinity).lower()
        goal = _conjunction([left.defined, f"(not {_conjunction([right.defined, equal])})"])
        closing = ")" * (len(self._bindings) + 1)
        lines = [*self._declarations.values(), "(assert", *self._bindings, goal + closing]
        self.text = "\n".join([*lines, "(check-sat)", ""])

    def _term(self, ref: int, type: Type) -> _Term:
        if ref >= 0:
            return _literal(ref, type)
        if ref < NODE and ref not in self._terms:
            source, index = self._sources[source_of(ref)], ref & INDEX_MASK
            name, label = f"x{source_of(ref)}_{index}", ascii(source.element(index))[1:-1]
            self.inputs[name], self._terms[ref] = ref, _Term(name)
            self._declarations[ref] = f"(declare-const {name} {_sort(source.type)}) ; {label}"
        return self._terms[ref]

    def _bound(self, text: str) -> str:
        if not text.startswith("("):
            return text
        self._bindings.append(f"(let ((n{len(self._bindings)} {text}))")
        return f"n{len(self._bindings) - 1}"

    def _node(self, op: Operation, refs: tuple[int, ...], operands: list[_Term]) -> _Term:
        texts, needs = [term.text for term in operands], [term.defined for term in operands]
        if only_changes_format(op):
            return operands[0]
        if any(needs) and (may_ignore_an_operand(op) or tests_for_definedness(op, refs)):
            raise Untranslatable(f"`{op.name}` of something that may be undefined")
        if any(term.infinity for term in operands):
            return _with_infinities(op, operands)._replace(defined=self._bound(_conjunction(needs)))
        if op.name == "select":
            choice = f"(ite (= {texts[0]} #b1) {{}} {{}})"
            text = choice.format(*texts[1:])
            needs[1:] = [choice.format(*(need or "true" for need in needs[1:]))] * any(needs[1:])
        elif op.name == "dot" and op.type.is_float:
            length = len(texts) // 2
            products = " ".join(map("(* {} {})".format, texts[:length], texts[length:]))
            text = f"(+ {products} {texts[-1]})"
        elif is_arithmetic_on_floats(op) or op.name in ("gather", "bitcast"):
            text = self._template(op).format(*texts)
            needs.append(_DOMAINS.get(op.name, "").format(*texts))
        else:
            text = f"({self._function(op)} {' '.join(texts)})"
            needs += [f"(distinct {texts[-1]} (_ bv0 {op.type.bits}))"] * (
                op.name in ("div", "rem")
            )
        return _Term(self._bound(text), self._bound(_conjunction(needs)))

    def _template(self, op: Operation) -> str:
        if op.name not in _REALS:
            raise Untranslatable(f"`{op.name}` from {op.operands[0]} to {op.type}")
        for name, declaration in _DECLARATIONS.items():
            if name in _REALS[op.name]:
                has_axiom = name == "exp_" and self._exp_axiom
                self._declarations[name] = _EXP_AXIOM if has_axiom else declaration
        return _REALS[op.name]

    def _function(self, op: Operation) -> str:
        """An operation on integers means here what it does in the prover's own queries."""
        import z3

        from warpproof.prove.smt import on_integers

        name = f"{op.name}_{op.operands[0]}_{op.type}_{op.detail}_{len(op.operands)}"
        if op not in self._declarations:
            names = [z3.BitVec(f"p{n}", type.bits) for n, type in enumerate(op.operands)]
            declared = " ".join(f"({p} {_sort(type)})" for p, type in zip(names, op.operands))
            body = on_integers(op, *names).sexpr()
            self._declarations[op] = f"(define-fun {name} ({declared}) {_sort(op.type)} {body})"
        return name
