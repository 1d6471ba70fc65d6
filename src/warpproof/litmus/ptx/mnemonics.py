"""A PTX instruction's dotted name, such as `atom.acq_rel.gpu.add`, in both formats."""

from msgspec.structs import replace

from warpproof.findings import InputError
from warpproof.litmus.parsing import quoted
from warpproof.litmus.program import Instruction, Kind, NoAnswer, Scope

SCOPES = ("cta", "cluster", "gpu", "sys")
PROXIES = ("texture", "surface", "constant")

_ACCESSES: dict[str, tuple[Kind, str]] = {
    "ld": ("ld", "generic"),
    "st": ("st", "generic"),
    "atom": ("rmw", "generic"),
    "red": ("rmw", "generic"),
    "suld": ("ld", "surface"),
    "sust": ("st", "surface"),
    "suatom": ("rmw", "surface"),
    "sured": ("rmw", "surface"),
    "tld": ("ld", "texture"),
    "ldc": ("ld", "constant"),
    "cold": ("ld", "constant"),
}
_ORDERS = {
    "ld": ("weak", "relaxed", "acquire", "volatile"),
    "st": ("weak", "relaxed", "release", "volatile"),
    "rmw": ("relaxed", "acquire", "release", "acq_rel"),
    "membar": ("acq_rel", "acquire", "release", "sc"),
}
"""The first of each is the default."""
_OPERATIONS = ("add", "sub", "and", "or", "xor", "exch", "cas")
_NOT_MODELLED = {"mul", "div", "inc", "dec", "min", "max", "async", "mmio"}
_LEVELS = {"cta": "cta", "gl": "gpu", "sys": "sys"}


def has_result(mnemonic: str) -> bool:
    """Whether an access names a register first."""
    return mnemonic.split(".")[0] not in ("st", "sust", "red", "sured")


def decode(mnemonic: str, line: int) -> Instruction:
    """The access or fence that it names, without its operands."""
    name, *modifiers = mnemonic.split(".")
    if found := _NOT_MODELLED & {name, *modifiers}:
        raise NoAnswer(f"`{min(found)}` is not modelled")
    match name, modifiers:
        case (("fence" | "membar"), (["proxy", proxy] | ["alias" as proxy])):
            if proxy not in (*PROXIES, "alias"):
                raise InputError(f"{quoted(proxy)} is no proxy that has a fence")
            return Instruction("proxy_fence", proxy=proxy, line=line)
        case "membar", [level] if level in _LEVELS:
            return decode(f"fence.sc.{_LEVELS[level]}", line)
        case "fence", _:
            return _modified(Instruction("membar", line=line), name, modifiers)
    if name not in _ACCESSES:
        raise InputError(f"{quoted(mnemonic)} is no instruction")
    kind, proxy = _ACCESSES[name]
    return _modified(Instruction(kind, proxy=proxy, line=line), name, modifiers)


def _modified(instr: Instruction, name: str, modifiers: list[str]) -> Instruction:
    def one_of(choices: tuple[str, ...]) -> str:
        found = next((it for it in modifiers if it in choices), "")
        if found:
            modifiers.remove(found)
        return found

    orders = ("weak",) if instr.proxy in ("texture", "constant") else _ORDERS[instr.kind]
    order, scope = one_of(orders) or orders[0], ""
    if order not in ("weak", "volatile"):
        scope = one_of(SCOPES) or ("gpu" if instr.kind == "rmw" else "")
    operation = one_of(_OPERATIONS) if instr.kind == "rmw" else "copy"
    if modifiers:
        raise InputError(f"this `{name}` cannot have {quoted('.' + modifiers[0])}")
    if not operation or (operation in ("exch", "cas") and not has_result(name)):
        raise InputError(f"`{name}` needs an operation, such as `.add`")
    scope = "sys" if order == "volatile" else scope
    if order != "weak" and not scope:
        raise InputError(f"`{name}.{order}` needs a scope")
    return replace(
        instr,
        atomic=order != "weak",
        scope=Scope(SCOPES.index(scope)) if scope else None,
        acquire=order in ("acquire", "acq_rel", "sc"),
        release=order in ("release", "acq_rel", "sc"),
        sequential=order == "sc",
        operation="copy" if operation == "exch" else operation,
    )


def mnemonic(instr: Instruction) -> str:
    """Of an access, a fence or a barrier."""
    if instr.kind == "proxy_fence":
        return f"fence.proxy.{instr.proxy}"
    if instr.kind == "cbar" and instr.scope == Scope.CLUSTER:
        return f"barrier.cluster.{'wait' if instr.acquire else 'arrive'}"
    if instr.kind == "cbar":
        return f"bar.cta.{'sync' if instr.acquire else 'arrive'}"
    own = (instr.kind, instr.proxy), bool(instr.register)
    name = next((it for it, how in _ACCESSES.items() if (how, has_result(it)) == own), "fence")
    if instr.scope is None:
        return f"{name}.weak"
    order = ("relaxed", "acquire", "release", "acq_rel")[instr.acquire + 2 * instr.release]
    words = [name, "sc" if instr.sequential else order, SCOPES[instr.scope]]
    if instr.kind == "rmw":
        words.append("exch" if instr.operation == "copy" else instr.operation)
    return ".".join(words)


def spell(instr: Instruction) -> str:
    """The instruction as Dat3M's format writes it."""
    first = instr.register, instr.reference, instr.barrier
    operands = (*first, *instr.operands, instr.quorum, instr.label)
    if instr.kind == "branch":
        name = f"b{instr.operation}" if instr.operands else "goto"
    elif instr.kind == "compute":
        name = "ld" if instr.operation == "copy" else instr.operation
    else:
        name = mnemonic(instr)
    return f"{name} {', '.join(str(it) for it in operands if it not in ('', None))}".rstrip()
