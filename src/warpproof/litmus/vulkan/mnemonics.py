"""An instruction's dotted name, such as `st.atom.rel.scopewg.sc0.semsc0`, in both formats."""

from typing import cast

from warpproof.findings import InputError
from warpproof.litmus.parsing import quoted
from warpproof.litmus.program import Instruction, Kind, Scope

SCOPES = ("scopesg", "scopewg", "scopeqf", "scopedev")

_KINDS = {"ld", "st", "rmw", "membar", "cbar", "avdevice", "visdevice"}
_FLAGS = {"atom", "acq", "rel", "av", "vis", "semav", "semvis", "nonpriv"}
_CLASSES = ("sc0", "sc1", "sc2", "sc3")
_SEMANTICS = tuple(f"sem{it}" for it in _CLASSES)
_KNOWN = {*_KINDS, *_FLAGS, *SCOPES, *_CLASSES, *_SEMANTICS}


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
    instr = Instruction(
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
    if ("av" in tokens and not instr.writes) or ("vis" in tokens and not instr.reads):
        raise InputError("`av` is for writes, and `vis` for reads")
    if fault := misuse(instr):
        raise InputError(fault)
    return instr


def misuse(instr: Instruction) -> str | None:
    """Why Vulkan has no such instruction, if it has none."""
    is_access, orders = instr.reads or instr.writes, instr.acquire or instr.release
    can_acquire = instr.is_barrier or (instr.atomic and instr.reads)
    can_release = instr.is_barrier or (instr.atomic and instr.writes)
    faults = {
        "an access needs a storage class": is_access and instr.storage_class is None,
        "only an access is atomic, non-private or in a storage class": not is_access
        and (instr.non_private or instr.storage_class is not None),
        "this instruction needs a scope": instr.scope is None
        and (instr.atomic or instr.coherent or instr.is_barrier),
        "only an atomic read or a barrier can acquire": instr.acquire and not can_acquire,
        "only an atomic write or a barrier can release": instr.release and not can_release,
        "a memory barrier must acquire or release": instr.kind == "membar" and not orders,
        "an acquire or a release needs a `semsc`": orders and not instr.semantics,
        "`semsc` needs an acquire or a release": bool(instr.semantics) and not orders,
        "`semav` needs a release": instr.make_available and not instr.release,
        "`semvis` needs an acquire": instr.make_visible and not instr.acquire,
    }
    return next((text for text, applies in faults.items() if applies), None)


def spell(instr: Instruction) -> str:
    """The instruction as Khronos's format writes it, or as near as that format comes."""
    operands = [str(operand) for operand in instr.operands]
    if instr.kind == "compute":
        return f"{instr.operation} {', '.join([instr.register, *operands])}"
    tokens = {
        instr.kind: True,
        "atom": instr.atomic and instr.kind != "rmw",
        "av" if instr.writes else "vis": instr.coherent,
        "nonpriv": instr.non_private and not (instr.atomic or instr.coherent),
        "acq": instr.acquire,
        "rel": instr.release,
        SCOPES[instr.scope or 0]: instr.scope is not None,
        f"sc{instr.storage_class}": instr.storage_class is not None,
        **{_SEMANTICS[at]: True for at in instr.semantics},
        "semav": instr.make_available,
        "semvis": instr.make_visible,
        instr.operation: instr.operation != "copy",
    }
    name = ".".join(token for token, is_there in tokens.items() if is_there)
    if not instr.reference:
        return name if instr.barrier is None else f"{name} {instr.barrier}"
    if instr.register:
        return f"{name} {', '.join([instr.register, instr.reference, *operands])}"
    if instr.reads and (instr.expected is not None or operands):
        operands.insert(0, "?" if instr.expected is None else str(instr.expected))
    access = f"{name} {instr.reference}"
    return f"{access} = {' '.join(operands)}" if operands else access
