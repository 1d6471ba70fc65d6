"""Finds inlined library routines, such as `expf`, and calls the functions instead.

Compilers inline them as polynomials and bit tricks, which mean nothing over the reals. A routine is
recognised only whole, constants included; a near miss stays as it is.
"""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from warpproof.ir.dataflow import Choice, Dataflow, Expression, Place, without_dead_code
from warpproof.ir.instructions import Compute, Instr, Move
from warpproof.ir.operations import COMMUTATIVE, INNER, Operation, operation
from warpproof.ir.program import Block, Program
from warpproof.ir.routines import (
    ADDEND,
    ANYTHING,
    IS_HUGE,
    ONE,
    SQUARE,
    WIDE,
    Pattern,
    X,
    Y,
    routines,
)
from warpproof.ir.types import F32

Bindings = dict[Pattern, Expression | Choice]


def _matched(
    flow: Dataflow, pattern: Pattern | int, value: Expression | Choice | None, found: Bindings
) -> Bindings | None:
    """`found` has the variables so far, and also each larger pattern that has matched."""
    if pattern is ANYTHING or value is None:
        return found if pattern is ANYTHING else None
    if isinstance(pattern, int):
        return found if flow.constant(value) == pattern else None
    if found.get(pattern) == value:
        return found
    if pattern is WIDE:
        return found if X in found and flow.shape(found[X]) == ("narrow", "rn", (value,)) else None
    if pattern is SQUARE:
        name, _, operands = flow.shape(found[X]) or ("", "", ())
        roots = [found[X], *operands] if name == "neg" else [found[X]]
        return found if flow.shape(value) in [("mul", "rn", (it, it)) for it in roots] else None
    if not pattern.operands:
        return None if pattern in found or isinstance(value, Choice) else found | {pattern: value}
    if pattern.name == "either":
        return next(
            (
                matched
                for option in pattern.operands
                if (matched := _matched(flow, option, value, found)) is not None
            ),
            None,
        )
    shape = flow.shape(value)
    if shape is None or shape[:2] != (pattern.name, pattern.rounding):
        return None
    operands = shape[2]
    swapped = (
        [(operands[1], operands[0], *operands[2:])]
        if pattern.name.partition(".")[0] in COMMUTATIVE
        else []
    )
    for order in (operands, *swapped):
        attempt: Bindings | None = found
        for part, operand in zip(pattern.operands, order):
            attempt = None if attempt is None else _matched(flow, part, operand, attempt)
        if attempt is not None:
            return attempt | {pattern: value}
    return None


def recognised(program: Program) -> Program:
    """The program as it is read over the reals."""
    present = set(program.constants.values())
    expected = [(name, pattern) for telltale, name, pattern in routines() if telltale in present]
    if not expected:
        return program
    flow, editor = Dataflow(program), _Editor(program)
    roots = flow.joins() + [
        Expression(instr.results[0], Place(number, index + 1))
        for number, block in enumerate(program.blocks)
        for index, instr in enumerate(block.body)
        if isinstance(instr, Compute) and instr.op.name in ("mul", "fma", "select")
    ]
    for root in roots:
        for name, pattern in expected:
            if (found := _matched(flow, pattern, root, {})) is not None:
                editor.call(name, root, found)
    return editor.program()


class _Editor:
    def __init__(self, program: Program) -> None:
        self.original, self.widths, self.calls = program, dict(program.widths), set[str]()
        self._zero = 1 + max([*program.widths, *program.constants])
        self._one = self._last_register = self._zero + 1
        self._calls_at: dict[Place, list[Instr]] = {}
        self._copies_at: dict[Place, list[Instr]] = {}

    def _emit(
        self,
        where: dict[Place, list[Instr]],
        place: Place,
        result: int | None,
        operands: list[int],
        op: Operation | None,
    ) -> int:
        if result is None:
            result = self._last_register = self._last_register + 1
            self.widths[result] = 32
        block = self.original.blocks[place.block]
        location = (*block.body, block.last)[max(place.index - 1, 0)].location
        parts = (result,), tuple(operands), location
        where.setdefault(place, []).append(Compute(*parts, op) if op else Move(*parts))
        return result

    def _kept(self, value: Expression | Choice) -> int:
        """A register of its own, since the one that held the value may be reused."""
        assert isinstance(value, Expression)
        if value.since is None:
            return value.register
        return self._emit(self._copies_at, value.since, None, [value.register], None)

    def call(self, name: str, root: Expression, found: Bindings) -> None:
        assert root.since is not None
        place, arguments = root.since, [self._kept(found[it]) for it in (X, Y) if it in found]

        def do(name: str, *operands: int, flags: frozenset[str] = frozenset()) -> int:
            op = operation(name, F32, *[F32] * len(operands), flags=flags)
            return self._emit(self._calls_at, place, None, list(operands), op)

        def halved(x: int) -> int:
            return do("div", x, do("add", self._one, self._one))

        inner = partial(do, flags=INNER)
        compound: dict[str, Callable[[int], int]] = {
            "-exp": lambda x: do("exp", do("neg", x)),
            "expm1": lambda x: do("sub", inner("exp", x), self._one),
            "log1p": lambda x: do("log", inner("add", x, self._one)),
            "log2": lambda x: do("lg2", x),
            "-log": lambda x: do("neg", do("log", x)),
            "-log2": lambda x: do("neg", do("lg2", x)),
            "cosh": lambda x: halved(do("add", do("exp", x), do("exp", do("neg", x)))),
            "sinh": lambda x: halved(do("sub", inner("exp", x), inner("exp", do("neg", x)))),
        }
        result = compound[name](*arguments) if name in compound else do(name, *arguments)
        if ADDEND in found:
            result = do("add", result, self._kept(found[ADDEND]))
        self._emit(self._calls_at, place, root.register, [result], None)
        self.calls.add(f"inlined `{name.removeprefix('-')}f` is its function")
        if isinstance(guard := found.get(IS_HUGE), Expression) and guard.since:
            # The path for huge angles is not recognised, so it is assumed away.
            self._emit(self._calls_at, guard.since, guard.register, [self._zero], None)
            self.calls.add("the arguments of `sinf` and `cosf` are below 105,615 in size")

    def program(self) -> Program:
        blocks = []
        for number, block in enumerate(self.original.blocks):
            body: list[Instr] = []
            for index in range(len(block.body) + 1):
                place = Place(number, index)
                body += (
                    self._calls_at.get(place, [])
                    + self._copies_at.get(place, [])
                    + block.body[index : index + 1]
                )
            blocks.append(Block(body, block.last, block.successors))
        if not self.calls:
            return self.original
        return replace(
            self.original,
            blocks=without_dead_code(blocks),
            constants=self.original.constants | {self._zero: 0, self._one: ONE},
            widths=self.widths,
            assumptions=self.calls,
        )
