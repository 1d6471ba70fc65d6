"""Lowers waits, barriers and modes."""

import re

from warpproof.frontend.gcn.statement import Statement, integer, lowers
from warpproof.frontend.ptx.statement import Unsupported
from warpproof.ir.program import Barrier, Requirement
from warpproof.ir.types import U32

_NO_WAIT = {"vmcnt": 63, "lgkmcnt": 15}


@lowers("s_waitcnt")
def _wait(it: Statement) -> None:
    """Using a load's register before the wait that covers it is a `race`."""
    counts = {name: int(n) for name, n in re.findall(r"(\w+)\((\d{1,2})\)", it.text)}
    if not counts:
        bits = integer(it.text)
        counts = {"vmcnt": bits & 15 | bits >> 10 & 48, "lgkmcnt": bits >> 8 & 15}
    for counter, most in _NO_WAIT.items():
        if counts.get(counter, most) < most:
            it.wave.wait(counter, counts[counter])
    it.operands, it.modifiers = [], {}


@lowers("s_barrier")
def _barrier(it: Statement) -> None:
    """A write to LDS that no wait has covered by then gives `unknown`."""
    wave = it.wave
    problem = "a write to LDS may still be on its way at a barrier, for want of `s_waitcnt lgkmcnt`"
    wave.require(
        wave.get("lds written").do("le", wave.get("lds done")), Requirement("unknown", problem)
    )
    wave.emit("barrier", [], [wave.constant(0)] * 2, Barrier(waits=True, is_aligned=False))


@lowers(r"s_setreg(?:_imm32)?_b32")
def _set_mode(it: Statement) -> None:
    """Only the mode bit `FP16_OVFL`."""
    if not re.fullmatch(r"hwreg\((HW_REG_MODE|1), ?23, ?1\)", it.next()):
        raise Unsupported("a change of this mode")
    it.wave.set("clamps", (it.value(it.next(), U32) & 1).equals(1))


@lowers(r"(s_nop|v_nop|s_sleep|s_setprio|s_dcache_inv|s_icache_inv|buffer_inv|buffer_wbl2)")
def _no_effect(it: Statement, name: str) -> None:
    """No effect. Wait states and caches are not checked."""
    it.operands, it.modifiers = [], {}
    if name == "buffer_wbl2":
        it.wave.issue("vm")


@lowers(r"s_(endpgm|trap)")
def _end(it: Statement, name: str) -> None:
    """Ending a wave."""
    it.operands = []
    it.wave.emit("exit" if name == "endpgm" else "trap", [], [], "`s_trap`")
