"""The canonical form of a value: its tree of operations, named by a 256-bit BLAKE2 digest.

A form does not depend on the graph that it was read from, so forms of different runs can be
compared. Beyond swapping the operands of a commutative operation, it allows only what keeps every
bit: regrouping a maximum or a minimum, moving a `+ 0` out of a sum, and repeating a step whose
products are all of +0 and +0. Where ptxas has a choice, its situation is part of the form.
"""

from collections.abc import Callable, Mapping
from hashlib import blake2b

from warpproof.graph.enclosures import is_constant
from warpproof.graph.refs import CLOSED, INDEX_MASK, NODE, source_of
from warpproof.graph.terms import Terms
from warpproof.graph.traversal import walk
from warpproof.ir.operations import COMMUTATIVE, Operation, is_approximate
from warpproof.ir.situations import Situation
from warpproof.ir.types import Lanes, Type
from warpproof.runtime.budget import Budget

Form = bytes
Namer = Callable[[str, int], str]
"""From an input's array and flat index to what it is called in a form."""
_PLUS_ZERO = b"+"
"""After a digest, for a value to which +0 is added. That changes only -0."""
_SIZE = 32


def digest(*parts: bytes) -> Form:
    return blake2b(b"".join(parts), digest_size=_SIZE).digest()


def operator_of(mark: str) -> str:
    """The name of the outermost of PyTorch's operators in a mark of `Forms.library`."""
    return mark.partition(";")[0].split()[0]


def named(text: str) -> Form:
    return digest(b"\0", text.encode(errors="backslashreplace"))


class Forms:
    def __init__(
        self,
        terms: Terms,
        budget: Budget,
        target: str,
        library: Mapping[int, str],
        namer: Namer = "{} {}".format,
    ) -> None:
        """`target` names the architecture, and `library` what PyTorch's operators made."""
        self.terms, self.graph, self.budget = terms, terms.graph, budget
        self.target, self.library, self.namer = target, library, namer
        self.known: dict[int, Form] = {}
        self.choices: dict[int, Situation] = {}
        """The nodes whose bits ptxas decides, operands first."""
        self._kinds: dict[Operation, Form] = {}
        self._constants: dict[int, Form] = {}
        self._extremes: dict[int, tuple[Form, frozenset[Form]]] = {}
        self._is_exact: set[int] = set()
        self._paddings: dict[int, Form] = {}

    def describe(self, op: Operation) -> str:
        """All that decides what an operation does to bits."""
        flags = op.flags - {"rn"}
        detail = self.graph.sources[op.detail].name if op.name == "gather" else op.detail
        detail = 0 if op.situation else detail
        where = self.target if is_approximate(op) else ""
        where = where or self.target[:2] * _goes_by_vendor(op)
        return f"{op.name} {op.type} {op.operands} {sorted(flags)} {detail} {where}"

    def _kind(self, op: Operation) -> Form:
        if op not in self._kinds:
            self._kinds[op] = named(self.describe(op))
        return self._kinds[op]

    def _constant(self, bits: int) -> Form:
        if bits not in self._constants:
            self._constants[bits] = named(str(bits))
        return self._constants[bits]

    def _leaf(self, ref: int) -> Form:
        if ref >= 0:
            return self._constant(ref)
        source = self.graph.sources[source_of(ref)]
        form = self.known[ref] = named(f"input {self.namer(source.name, ref & INDEX_MASK)}")
        return form

    def of(self, ref: int, type: Type) -> Form:
        root, known = self.terms.read(ref, type), self.known
        if NODE <= root < 0 and root not in known:
            for node, op, operands in walk(self.terms.parts, [root], known)[0]:
                if not len(known) % 256:
                    self.budget.check()
                forms = [known.get(operand) or self._leaf(operand) for operand in operands]
                form = self._node(node, op, operands, forms)
                mark = self.library.get(node)
                known[node] = form if mark is None else digest(named(mark), form)
        return known.get(root) or self._leaf(root)

    def of_all(self, refs: Lanes, type: Type) -> Form:
        return digest(*(_whole(self.of(ref, type)) for ref in refs.tolist()))

    def _node(self, ref: int, op: Operation, operands: tuple[int, ...], forms: list[Form]) -> Form:
        name = op.name
        is_closed = ref >= CLOSED and not is_approximate(op)
        if is_closed and all(it >= 0 or it in self._is_exact for it in operands):
            self._is_exact.add(ref)  # one compiler works it out, and another leaves it
            return self._constant(int(self.graph.hardware[ref - CLOSED]))
        if name == "bitcast":
            return _whole(forms[0])  # a zero of one type is not moved into a sum of another
        kind = self._kind(op)
        if name in ("max", "min"):
            return self._extreme(ref, kind, operands, forms)
        if name in ("fma", "dot") and not any(operands[:-1]):
            self._paddings[ref] = kind  # the first turns -0 into +0, and the rest change nothing
            if self._paddings.get(operands[-1]) == kind and operands[-1] not in self.library:
                return forms[-1]
        if name == "dot":
            return self._dot(kind, op, operands, forms)
        if op.detail and (situation := self._situation(ref, op, operands)):
            kind = digest(kind, named(f"{self.target} {situation.options} {situation.site}"))
            if {*situation.products} <= {None, "rounded"} and not situation.constants:
                kind = digest(kind, b"rounded")
            else:
                return self._chosen(kind, name, situation, forms)
        if name == "add" and op.type.is_float and op.flags <= {"rn"}:
            return self._sum(kind, forms)
        if name in COMMUTATIVE and forms[0] > forms[1]:
            forms[0], forms[1] = forms[1], forms[0]
        return digest(kind, *map(_whole, forms))

    def _situation(self, ref: int, op: Operation, operands: tuple[int, ...]) -> Situation | None:
        """As much of it as matters for these operands."""
        situation = self.graph.situations.numbered[op.situation]
        products, constants = situation.products, situation.constants
        fates = zip(products, operands)
        if not any(fate == "rounded" or (fate and own < 0) for fate, own in fates):
            products = ()  # an exact product is the same, fused or not
        if constants and is_constant(self.graph, operands[-1]):
            pairs = zip(constants, operands)
            constants = tuple(it if is_constant(self.graph, own) else None for it, own in pairs)
        else:
            constants = ()
        if not (products or constants):
            return None
        site = situation.site * ("open" in products + constants)
        self.choices[ref] = Situation(products, constants, situation.options, site)
        return self.choices[ref]

    def _chosen(self, kind: Form, name: str, situation: Situation, forms: list[Form]) -> Form:
        """Of two products ptxas fuses the first, so those cannot swap."""
        fates = situation.products or [None] * len(forms)
        parts = [digest(named(str(fate)), _whole(form)) for fate, form in zip(fates, forms)]
        may_swap = name in COMMUTATIVE and None in fates
        parts = sorted(parts) if may_swap else parts
        return digest(kind, named(str(situation.constants)), *parts)

    def _sum(self, kind: Form, forms: list[Form]) -> Form:
        """`(a + 0) + b` and `(a + b) + 0` agree, since a sum is -0 only if both terms are."""
        zero, (a, b) = self._constant(0), sorted(form[:_SIZE] for form in forms)
        if zero in (a, b):
            return (a if b == zero else b) + _PLUS_ZERO
        return digest(kind, a, b) + _PLUS_ZERO * (len(forms[0]) + len(forms[1]) > 2 * _SIZE)

    def _extreme(self, ref: int, kind: Form, operands: tuple[int, ...], forms: list[Form]) -> Form:
        """A set. It stays one with a single member, since `max(x, x)` may change a NaN."""
        members: frozenset[Form] = frozenset()
        for operand, form in zip(operands, forms):
            inner, own = self._extremes.get(operand, (b"", members))
            members |= own if inner == kind and operand not in self.library else {_whole(form)}
        self._extremes[ref] = kind, members
        return digest(kind, *sorted(members))

    def _dot(self, kind: Form, op: Operation, operands: tuple[int, ...], forms: list[Form]) -> Form:
        half = len(operands) // 2
        vectors = [digest(*map(_whole, part)) for part in (forms[:half], forms[half:-1])]
        is_symmetric = op.operands[0] is op.operands[half]
        return digest(kind, *(sorted(vectors) if is_symmetric else vectors), _whole(forms[-1]))


def _goes_by_vendor(op: Operation) -> bool:
    """No standard says what is flushed, or what integer a NaN becomes; with 64 bits they differ."""
    is_to_integer = op.name == "convert" and op.operands[0].is_float and not op.type.is_float
    return "ftz" in op.flags or (is_to_integer and 64 in (op.operands[0].bits, op.type.bits))


def _whole(form: Form) -> Form:
    """All parts of a digest have one length, so that they cannot run together."""
    return form if len(form) == _SIZE else digest(form)
