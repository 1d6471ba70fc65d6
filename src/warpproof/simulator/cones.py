"""Finds where a kernel leaves a reference that is tiled, or written, in another way.

It follows one wrong element. A value that the reference also computes is right. One that it does
not may still be on the way to a right one: a partial sum, a partial product, or a right value that
has yet to be scaled. The culprit is the first value that is none of these. This guides the eye, and
proves nothing.
"""

import itertools
import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_low

from msgspec import Struct

from warpproof.findings import Witness, count
from warpproof.graph import show
from warpproof.graph.refs import INDEX_MASK, NODE, is_input, source_of
from warpproof.graph.terms import Terms
from warpproof.ir.types import Type
from warpproof.simulator.samples import Cone, Families, Inputs, Sample, are_near

_SUMS = frozenset(["add", "sub", "fma", "dot"])
_COPIES = frozenset(["convert", "bitcast", "select"])
_MOST_FACTORS = 8
Typed = tuple[int, Type]


class Blamed(Struct):
    reason: str
    node: int | None
    """None for the store of the element."""
    input: int | None = None
    """One that the node should not have been given."""


class _Term(Struct):
    factors: list[Typed]
    sample: Sample
    node: int
    """The one that adds it."""


def sample_inputs(terms: Terms, witness: Witness, attempt: int) -> Inputs:
    """Random ones, then the witness with noise, and last the witness itself."""

    def value(ref: int, type: Type) -> float | int:
        coin, source = random.Random(ref << 3 | attempt), terms.graph.sources[source_of(ref)]
        given = witness.inputs.get(source.name, {}).get(ref & INDEX_MASK, 0)
        if not type.is_float:
            bits = max(min(type.bits - 2, 20), 1)
            return coin.getrandbits(bits) if attempt < 2 else int(given) & type.mask
        noise = coin.uniform(-1, 1) * (1, 4, 1e-3, 0)[attempt]
        return noise + float(given) * (attempt > 1)

    return value


def locate(terms: Terms, roots: tuple[int, int], type: Type, witness: Witness) -> Blamed:
    first, second = (Cone(terms, root, type) for root in roots)
    for attempt in range(4):
        inputs = sample_inputs(terms, witness, attempt)
        plain = [cone.evaluation(inputs) for cone in (first, second)]
        right, wrong = first.result(plain[0]), second.result(plain[1])
        if math.isfinite(right) and not are_near(right, wrong):
            break
    has_exp = any(it.name in ("exp", "ex2") for _, it, _ in first.order)
    is_unshifted = has_exp and are_near(right, first.result(first.evaluation(inputs, True)))
    if is_unshifted and not are_near(wrong, second.result(second.evaluation(inputs, True))):
        if node := _mixed_shifts(second, inputs):
            return Blamed("it combines exponentials that were shifted by different maxima", node)
        is_unshifted = False
    for cone in (first, second):
        cone.measure(inputs, is_unshifted)
    return _Search(first, second).culprit()


def _mixed_shifts(cone: Cone, inputs: Inputs) -> int | None:
    shifted, plain = (cone.evaluation(inputs, it) for it in (False, True))
    exponential: set[int] = set()
    for ref, op, operands in sorted(cone.order, key=lambda step: step[0] & INDEX_MASK):
        if op.name in ("exp", "ex2") or not exponential.isdisjoint(operands):
            exponential.add(ref)
        if op.name in _SUMS and ref in exponential:
            ratios = []
            for _, factors in _addends(cone, ref):
                values = [[side.value(*factor) for factor in factors] for side in (shifted, plain)]
                if all(values[0] + values[1]):
                    ratios.append(float(math.prod(values[0]) / math.prod(values[1])))
            if not all(are_near(ratios[0], other) for other in ratios):
                return ref
    return None


def _addends(cone: Cone, ref: int) -> list[tuple[int, list[Typed]]]:
    """Each with its sign and its factors."""
    _, op, operands = cone.steps[ref]
    typed = list(zip(operands, op.operands))
    if op.name in ("add", "sub"):
        return [(1, typed[:1]), (1 if op.name == "add" else -1, typed[1:])]
    half = len(typed) // 2
    return [*((1, [a, b]) for a, b in zip(typed[:half], typed[half:])), (1, typed[-1:])]


def _through_copies(cone: Cone, typed: Typed) -> Typed:
    while (step := cone.steps.get(typed[0])) and step[1].name in _COPIES:
        _, operation, operands = step
        if operation.type.is_float != operation.operands[-1].is_float:
            break
        at = 2 - (cone.raw(operands[0], operation.operands[0]) or 0) if len(operands) == 3 else 0
        typed = operands[at], operation.operands[at]
    return typed


def _name(cone: Cone, ref: int) -> str:
    return cone.steps[ref][1].name if ref in cone.steps else ""


def _is_constant(cone: Cone, typed: Typed) -> bool:
    return typed[0] >= 0 or (typed[1].is_float and not any(cone.sample(*typed).slopes))


def _factors(cone: Cone, given: list[Typed]) -> list[Typed]:
    """Products are taken apart, and constants left out."""
    pending, found = list(given), list[Typed]()
    while pending and len(found) < _MOST_FACTORS:
        typed = _through_copies(cone, pending.pop())
        if _is_constant(cone, typed):
            continue
        if _name(cone, typed[0]) in ("mul", "div", "rcp", "neg"):
            _, operation, operands = cone.steps[typed[0]]
            pending += zip(operands, operation.operands)
        else:
            found.append(typed)
    return found


def _product(cone: Cone, factors: list[Typed]) -> Sample:
    samples = [cone.sample(*it) for it in factors]
    return samples[0] if len(samples) == 1 else samples[0].times(samples[1])


def _terms(cone: Cone, root: int) -> Iterator[_Term]:
    """Of a sum, through the sums and constant factors under it."""
    pending = [(root, 1.0)]
    for node, scale in itertools.islice(pending, 8 * len(cone.order)):
        for sign, factors in _addends(cone, node):
            sample, inner = _product(cone, factors), _factors(cone, factors)
            if len(inner) == 1 and _name(cone, inner[0][0]) in _SUMS:
                own = cone.sample(*inner[0])
                if own.value and are_near(own.slopes[0], sample.slopes[0]):
                    pending.append((inner[0][0], scale * sign * sample.value / own.value))
                    continue
            if sample.value:
                yield _Term(inner, Sample(scale * sign * sample.value, sample.slopes), node)


class _Search:
    def __init__(self, reference: Cone, candidate: Cone) -> None:
        self.reference, self.cone, self.families = reference, candidate, Families()
        self.pairs: set[frozenset[int]] = set()
        """Of the families that meet in some product of the reference."""
        self.partial: dict[int, int] = {}
        """The candidate's values that are on their way, each with the sum or maximum under it."""
        self.root = _through_copies(candidate, (candidate.root, candidate.type))
        sources = reference.terms.graph.sources
        for ref in reference.uses:
            type = sources[source_of(ref)].type if ref < NODE else reference.steps[ref][1].type
            self.families.add(reference.sample(ref, type))
        for ref, op, _ in reference.order:
            for _, factors in _addends(reference, ref) if op.name in _SUMS else ():
                self.families.add(_product(reference, factors))
            for factors in self._products(reference, ref):
                self.families.add(_product(reference, factors))
                samples = (reference.sample(*it) for it in _factors(reference, factors))
                numbers = list(map(self.families.add, samples))
                self.pairs.update(map(frozenset, itertools.combinations(numbers, 2)))

    def _products(self, cone: Cone, ref: int) -> list[list[Typed]]:
        _, op, operands = cone.steps[ref]
        if op.name in ("mul", "div"):
            return [list(zip(operands, op.operands))]
        addends = _addends(cone, ref) if op.name in _SUMS else []
        return [factors for _, factors in addends if len(factors) == 2]

    def _suspects(self) -> list[int]:
        """The nodes between the element and the values that are right, in the order they ran."""
        cone, found = self.cone, set[int]()
        pending = [self.root[0]]
        for ref in pending:
            if ref in cone.steps and ref not in found:
                found.add(ref)
                _, op, operands = cone.steps[ref]
                below = (_through_copies(cone, typed) for typed in zip(operands, op.operands))
                pending += [b[0] for b in below if not self.families.has(cone.sample(*b))]
        return sorted(found, key=lambda ref: ref & INDEX_MASK)

    def culprit(self) -> Blamed:
        cone, root = self.cone, self.root
        for ref in self._suspects():
            if found := self._fault(ref):
                return found
        if is_input(root[0]):
            reason = f"it reads {self._formula(root)}, and stores it in the wrong place"
            return Blamed(reason, None, root[0])
        if root[0] in self.partial:
            return self._incomplete(self.partial[root[0]], None)
        if root[0] < 0 and not self.families.has(cone.sample(*root)):
            return self._misscaled(root[0])
        chosen = cone.root if _name(cone, cone.root) == "select" else None
        return Blamed("the element gets a value that the reference does not put there", chosen)

    def _formula(self, typed: Typed, cone: Cone | None = None) -> str:
        return f"`{show.formula((cone or self.cone).terms, *typed)}`"

    def _fault(self, ref: int) -> Blamed | None:
        cone, families = self.cone, self.families
        _, op, raw = cone.steps[ref]
        operands = [_through_copies(cone, typed) for typed in zip(raw, op.operands)]
        for operand in operands:
            if is_input(operand[0]) and operand[0] not in self.reference.uses:
                reason = f"the reference does not use {self._formula(operand)} for this element"
                return Blamed(reason, ref, operand[0])
        is_clamped = ref == self.root[0] and _is_constant(cone, (ref, op.type))
        if families.find(cone.sample(ref, op.type)) is not None and not is_clamped:
            return None
        under = [self.partial[operand] for operand, _ in operands if operand in self.partial]
        for factors in self._products(cone, ref):
            if found := self._mispaired(ref, factors):
                return found
        if op.name == "div" and operands[1][0] in self.partial:
            return self._incomplete(under[-1], ref)
        is_extreme = op.name in ("max", "min") and all(_name(cone, u) == op.name for u in under)
        if op.name in _SUMS or (is_extreme and min(raw) < 0 > max(raw)):
            self.partial[ref] = ref
        elif op.name in ("mul", "div", "neg") and len(under) < 2:
            self.partial |= {ref: under[0]} if under else {}
        elif under:
            return self._incomplete(under[0], ref)
        elif scaled := [
            o for o in operands if not (_is_constant(cone, o) or families.has(cone.sample(*o)))
        ]:
            return self._misscaled(scaled[0][0])
        else:
            return Blamed(f"its operands are right, but the reference has no such `{op.name}`", ref)
        return None

    def _mispaired(self, ref: int, given: list[Typed]) -> Blamed | None:
        cone = self.cone
        if self.families.find(_product(cone, given)) is not None:
            return None
        found = [(self.families.find(cone.sample(*it)), it) for it in _factors(cone, given)]
        for (a, first), (b, second) in itertools.combinations(found, 2):
            if a is not None and b is not None and frozenset([a, b]) not in self.pairs:
                shown = f"{self._formula(second)} by {self._formula(first)}"
                return Blamed(f"the reference never multiplies {shown}", ref)
        return None

    def _misscaled(self, ref: int) -> Blamed:
        """Goes back to the latest constant factor, or to where the operands are right."""
        cone = self.cone
        while ref in cone.steps:
            _, op, raw = cone.steps[ref]
            operands = [_through_copies(cone, typed) for typed in zip(raw, op.operands)]
            varying = [typed for typed in operands if not _is_constant(cone, typed)]
            off = [typed[0] for typed in varying if not self.families.has(cone.sample(*typed))]
            factors = [typed for product in self._products(cone, ref) for typed in product]
            if not off or off[0] not in cone.steps or any(_is_constant(cone, f) for f in factors):
                break
            ref = off[0]
        reason = "its result is off by a factor, which nothing later makes good"
        return Blamed(reason, ref if ref in cone.steps else None)

    def _nearest_sum(self, families: set[int | None]) -> list[_Term]:
        """The sum in the reference with the most of these terms, and then the largest."""
        cone, tops, votes = self.reference, dict[int, int](), Counter[int]()
        for ref, op, _ in reversed(cone.order):
            for _, factors in _addends(cone, ref) if op.name in _SUMS else ():
                top = tops.setdefault(ref, ref)
                if len(inner := _factors(cone, factors)) == 1:
                    tops.setdefault(inner[0][0], top)
                votes[top] += self.families.find(_product(cone, factors)) in families - {None}
        best = [top for top, number in votes.most_common(1) if number]
        return list(_terms(cone, best[0])) if best else []

    def _incomplete(self, ref: int, user: int | None) -> Blamed:
        """For a sum that is used as if it were whole."""
        cone, find = self.cone, self.families.find
        if _name(cone, ref) not in _SUMS:
            reason = f"this `{_name(cone, ref)}` is not over the same values as in the reference"
            return Blamed(reason, ref)
        own = sorted(_terms(cone, ref), key=lambda term: term.node & INDEX_MASK)
        wanted = self._nearest_sum({find(it.sample) for it in own})
        totals: list[dict[int | None, float]] = [defaultdict(float), defaultdict(float)]
        for side, terms in zip(totals, (own, wanted)):
            for term in terms:
                side[find(term.sample)] += term.sample.value
        ratios = {
            key: totals[0][key] / it for key, it in totals[1].items() if it and key in totals[0]
        }
        if not ratios:
            return Blamed("the reference has no such sum", ref)
        usual = median_low(ratios.values())
        for term in own:
            if (key := find(term.sample)) is None or key not in ratios:
                return Blamed("it adds a term that the reference's sum lacks", term.node)
            if not are_near(ratios[key], usual):
                reason = f"it gives a term {ratios[key] / usual:.4g} times its right weight"
                return Blamed(reason, term.node)
        if not (missing := [it for it in wanted if find(it.sample) not in totals[0]]):
            return Blamed("the reference has no such sum", ref)
        alike = [it for it in own if _form(cone, it) == _form(self.reference, missing[0])]
        factors = missing[0].factors[::-1]
        example = " times ".join(self._formula(it, self.reference) for it in factors)
        reason = f"the sum lacks {count(len(missing), 'term')}, such as {example or 'a constant'}"
        return Blamed(reason, alike[-1].node if alike else user)


def _form(cone: Cone, term: _Term) -> list[str]:
    """The same for the terms that one loop adds."""
    refs = (ref for ref, _ in term.factors)
    return sorted(_name(cone, ref).replace("ex2", "exp") or str(source_of(ref)) for ref in refs)
