"""Lowers a kernel to `ir`: labels, branches, and the removal of what nothing needs."""

import re

from warpproof.findings import InputError, Stop
from warpproof.frontend.gcn import control, entry, floats, integers, lanes, memory, scalar
from warpproof.frontend.gcn.entry import Descriptor
from warpproof.frontend.gcn.registers import Wave
from warpproof.frontend.gcn.statement import Statement, lowering_of
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.frontend.ptx.syntax import Function, Instruction, Label, Module, Name
from warpproof.ir import flow
from warpproof.ir.instructions import Trap, Unmodelled
from warpproof.ir.program import WAVE, Program
from warpproof.ir.types import PRED

FAMILIES = (scalar, integers, floats, lanes, memory, control)
"""Importing these fills `LOWERINGS`."""
PRELOADED = "start with preloaded arguments"
MAX_INSTRUCTIONS = 200_000
_BRANCH = re.compile(r"s_(?:branch|cbranch_(scc|vcc|exec)(0|1|z|nz))")
_REGISTER = re.compile(r"[vsa]\d+|m0|scc|(vcc|exec)(_lo|_hi)?")


def lower(
    descriptors: dict[str, Descriptor], module: Module, function: Function, as_written: bool
) -> Program:
    descriptor, location = descriptors[function.name], module.location(function.line)
    statements = function.body.statements if function.body else []
    if len(statements) > MAX_INSTRUCTIONS:
        raise InputError(f"{location}: past the limit of {MAX_INSTRUCTIONS:,} instructions")
    wave = Wave(location)
    wave.may_clamp = any(isinstance(it, Instruction) and "setreg" in it.opcode for it in statements)
    try:
        if module.target != "gfx942":
            raise Unsupported(f"the architecture {module.target}, unlike gfx942,")
        variables = descriptor.variables()
        entry.start(wave, descriptor)
    except Unsupported as problem:
        raise Stop("unsupported", f"{module.path}: {problem} is not modelled") from None
    labels = {it.name: wave.fresh() for it in statements if isinstance(it, Label)}
    if PRELOADED in labels:
        wave.jump(labels[PRELOADED])
    targets = {PRELOADED, *(_text(it) for it in statements if isinstance(it, Instruction))}
    for statement in statements:
        if isinstance(statement, Instruction):
            wave.location = module.location(statement.line, statement.source)
            _instruction(Statement(statement.opcode, _text(statement), wave), labels)
        elif isinstance(statement, Label) and statement.name in targets:
            wave.code.append(labels[statement.name])
            wave.forget()
    wave.emit(Trap, [], [], "the end of the kernel, with no `s_endpgm`,")
    wave.location = location
    wave.resolve_uses()
    return Program(
        name=function.name,
        location=location,
        blocks=flow.needed_only(flow.basic_blocks(wave.code), wave.shown if as_written else ()),
        constants=wave.constants,
        specials={word.register: name for name, word in wave.specials.items()},
        names={it.register: name for name, it in wave.state.items() if _REGISTER.fullmatch(name)},
        widths=wave.widths,
        variables=variables,
        parameters=descriptor.parameters(is_hidden=False),
        signature=f"{function.name}({', '.join(map(str, function.parameters))})",
        directives=function.directives,
        assumptions=wave.assumptions,
        wave=WAVE,
        hidden=descriptor.parameters(is_hidden=True),
    )


def _text(instr: Instruction) -> str:
    return "".join(operand.text for operand in instr.operands if isinstance(operand, Name))


def _instruction(stmt: Statement, labels: dict[str, int]) -> None:
    start = len(stmt.wave.code)
    try:
        if branch := _BRANCH.fullmatch(stmt.opcode):
            _branch(stmt, labels, *branch.groups(""))
        elif found := lowering_of(stmt.opcode):
            found[0](stmt, *found[1])
        else:
            raise Unsupported(f"`{stmt.opcode}`")
        stmt.finish()
    except Unsupported as problem:
        del stmt.wave.code[start:]
        stmt.wave.emit(Unmodelled, [], [], str(problem))


def _branch(stmt: Statement, labels: dict[str, int], tested: str, when: str) -> None:
    wave, name = stmt.wave, stmt.next()
    if name not in labels:
        raise InputError(
            f"{wave.location.file}:{wave.location.line}: the label `{name}` is not defined"
        )
    if not tested:
        wave.jump(labels[name])
        return
    is_set = (
        wave.get("scc", PRED) if tested == "scc" else wave.exchange("any", PRED, stmt.mask(tested))
    )
    targets = labels[name], wave.fresh()
    wave.branch(is_set, *(targets if when in ("1", "nz") else targets[::-1]))
    wave.code.append(targets[1])
