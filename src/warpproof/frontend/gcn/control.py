"""Lowers waits, barriers and modes."""

import re

from warpproof.frontend.gcn.statement import Statement, integer, lowers
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir.instructions import Barrier, Exit, Requirement, Trap
from warpproof.ir.types import U32

_NO_WAIT = {"vmcnt": 63, "lgkmcnt": 15}


@lowers("s_waitcnt")
def _wait(stmt: Statement) -> None:
    """Using a load's register before the wait that covers it is a `race`."""
    counts = {name: int(n) for name, n in re.findall(r"(\w+)\((\d{1,2})\)", stmt.text)}
    if not counts:
        bits = integer(stmt.text)
        counts = {"vmcnt": bits & 15 | bits >> 10 & 48, "lgkmcnt": bits >> 8 & 15}
    for counter, most in _NO_WAIT.items():
        if counts.get(counter, most) < most:
            stmt.wave.wait(counter, counts[counter])
    stmt.operands, stmt.modifiers = [], {}


@lowers("s_barrier")
def _barrier(stmt: Statement) -> None:
    """A write to LDS that no wait has covered by then gives `unknown`."""
    wave = stmt.wave
    problem = "a write to LDS may still be on its way at a barrier, for want of `s_waitcnt lgkmcnt`"
    wave.require(
        wave.get("lds written").do("le", wave.get("lds done")), Requirement("unknown", problem)
    )
    wave.emit(Barrier, [], [wave.constant(0)] * 2, True, False)


@lowers(r"s_setreg(?:_imm32)?_b32")
def _set_mode(stmt: Statement) -> None:
    """Only the mode bit `FP16_OVFL`."""
    if not re.fullmatch(r"hwreg\((HW_REG_MODE|1), ?23, ?1\)", stmt.next()):
        raise Unsupported("a change of this mode")
    stmt.wave.set("clamps", (stmt.value(stmt.next(), U32) & 1).equals(1))


@lowers(r"(s_nop|v_nop|s_sleep|s_setprio|s_dcache_inv|s_icache_inv|buffer_inv|buffer_wbl2)")
def _no_effect(stmt: Statement, name: str) -> None:
    """No effect. Wait states and caches are not checked."""
    stmt.operands, stmt.modifiers = [], {}
    if name == "buffer_wbl2":
        stmt.wave.issue("vm")


@lowers(r"s_(endpgm|trap)")
def _end(stmt: Statement, name: str) -> None:
    """Ending a wave."""
    stmt.operands = []
    if name == "endpgm":
        stmt.wave.emit(Exit, [], [])
    else:
        stmt.wave.emit(Trap, [], [], "`s_trap`")
