"""An instruction's dotted name, such as `st.atom.rel.scopewg.sc0.semsc0`, in both formats."""

import re
from typing import cast

from warpproof.findings import InputError
from warpproof.vulkan.litmus.program import Instruction, Kind, Scope

SCOPES = ("scopesg", "scopewg", "scopeqf", "scopedev")
LARGEST = 2**31 - 1

_KINDS = {"ld", "st", "rmw", "membar", "cbar", "avdevice", "visdevice"}
_FLAGS = {"atom", "acq", "rel", "av", "vis", "semav", "semvis", "nonpriv"}
_CLASSES = ("sc0", "sc1", "sc2", "sc3")
_SEMANTICS = tuple(f"sem{it}" for it in _CLASSES)
_KNOWN = {*_KINDS, *_FLAGS, *SCOPES, *_CLASSES, *_SEMANTICS}


def quoted(text: str) -> str:
    return f"`{text if len(text) <= 60 else text[:57] + '...'}`"


def number(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]+", text):
        raise InputError(f"{quoted(text)} is not a number")
    if len(text) > 20 or abs(int(text)) > LARGEST:
        raise InputError(f"{quoted(text)} does not fit in 32 bits")
    return int(text)


def decode(tokens: set[str], line: int) -> Instruction:
    """The instruction that the tokens name, without its operands."""
    if unknown := tokens - _KNOWN:
        raise InputError(f"{quoted(min(unknown))} is no instruction or modifier")
    if "rmw" in tokens or {"ld", "st", "atom"} <= tokens:
        tokens = tokens - {"ld", "st"} | {"rmw", "atom"}
    if "cbar" in tokens:
        tokens = tokens - {"membar"}
    kinds = tokens & _KINDS
    scopes = [scope for scope in Scope if SCOPES[scope] in tokens]
    classes = [at for at, name in enumerate(_CLASSES) if name in tokens]
    if len(kinds) != 1:
        raise InputError(f"an instruction is exactly one of {', '.join(sorted(_KINDS))}")
    if len(scopes) > 1 or len(classes) > 1:
        raise InputError("an instruction has at most one scope and one storage class")
    it = Instruction(
        cast(Kind, kinds.pop()),
        atomic="atom" in tokens,
        non_private=bool(tokens & {"nonpriv", "atom", "av", "vis"}),
        coherent=bool(tokens & {"av", "vis"}) and "atom" not in tokens,
        scope=scopes[0] if scopes else None,
        storage_class=classes[0] if classes else None,
        acquire="acq" in tokens,
        release="rel" in tokens,
        semantics=tuple(at for at, name in enumerate(_SEMANTICS) if name in tokens),
        make_available="semav" in tokens,
        make_visible="semvis" in tokens,
        line=line,
    )
    if ("av" in tokens and not it.writes) or ("vis" in tokens and not it.reads):
        raise InputError("`av` is for writes, and `vis` for reads")
    if fault := misuse(it):
        raise InputError(fault)
    return it


def misuse(it: Instruction) -> str | None:
    """Why Vulkan has no such instruction, if it has none."""
    is_access, orders = it.reads or it.writes, it.acquire or it.release
    can_acquire = it.is_barrier or (it.atomic and it.reads)
    can_release = it.is_barrier or (it.atomic and it.writes)
    faults = {
        "an access needs a storage class": is_access and it.storage_class is None,
        "only an access is atomic, non-private or in a storage class": not is_access
        and (it.non_private or it.storage_class is not None),
        "this instruction needs a scope": it.scope is None
        and (it.atomic or it.coherent or it.is_barrier),
        "only an atomic read or a barrier can acquire": it.acquire and not can_acquire,
        "only an atomic write or a barrier can release": it.release and not can_release,
        "a memory barrier must acquire or release": it.kind == "membar" and not orders,
        "an acquire or a release needs a `semsc`": orders and not it.semantics,
        "`semsc` needs an acquire or a release": bool(it.semantics) and not orders,
        "`semav` needs a release": it.make_available and not it.release,
        "`semvis` needs an acquire": it.make_visible and not it.acquire,
    }
    return next((text for text, applies in faults.items() if applies), None)


def spell(it: Instruction) -> str:
    """The instruction as Khronos's format writes it, or as near as that format comes."""
    operands = [str(operand) for operand in it.operands]
    if it.kind == "compute":
        return f"{it.operation} {', '.join([it.register, *operands])}"
    tokens = {
        it.kind: True,
        "atom": it.atomic and it.kind != "rmw",
        "av" if it.writes else "vis": it.coherent,
        "nonpriv": it.non_private and not (it.atomic or it.coherent),
        "acq": it.acquire,
        "rel": it.release,
        SCOPES[it.scope or 0]: it.scope is not None,
        f"sc{it.storage_class}": it.storage_class is not None,
        **{_SEMANTICS[at]: True for at in it.semantics},
        "semav": it.make_available,
        "semvis": it.make_visible,
        it.operation: it.operation != "copy",
    }
    name = ".".join(token for token, is_there in tokens.items() if is_there)
    if not it.reference:
        return name if it.barrier is None else f"{name} {it.barrier}"
    if it.register:
        return f"{name} {', '.join([it.register, it.reference, *operands])}"
    if it.reads and (it.expected is not None or operands):
        operands.insert(0, "?" if it.expected is None else str(it.expected))
    return f"{name} {it.reference} = {' '.join(operands)}" if operands else f"{name} {it.reference}"
