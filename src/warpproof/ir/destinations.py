"""Which of a kernel's pointer parameters it may store through, on any inputs."""

from collections import defaultdict

from warpproof.ir.instructions import (
    Atomic,
    BulkCopy,
    Collective,
    Instr,
    Load,
    Masked,
    MatrixAccess,
    Store,
    Turn,
)
from warpproof.ir.program import Program

_ANY = -1


def _address_stored_to(instr: Instr) -> int | None:
    """The register, if it may point to global memory."""
    match instr:
        case Store() | Atomic() if "global" in instr.access.spaces:
            return instr.operands[0]
        case BulkCopy() if "global" in instr.copy.destination.spaces:
            return instr.operands[0]
        case Collective(mode=MatrixAccess(access)) if not instr.results:
            return instr.operands[1] if "global" in access.spaces else None
    return None


def _parameter_loaded(program: Program, load: Load) -> int:
    if load.access.space != "param" or load.operands[0] not in program.constants:
        return _ANY
    address = program.constants[load.operands[0]] + load.access.offset
    places = enumerate(program.parameters)
    return next((at for at, it in places if 0 <= address - it.address < (it.size or 0)), _ANY)


def stored_through(program: Program, pointers: set[int]) -> set[int] | None:
    """Of the parameters at these positions. None if an address may come from elsewhere."""
    makers: dict[int, list[Instr]] = defaultdict(list)
    addresses = set()
    for instr in program.instructions():
        if isinstance(instr, Masked | Turn):
            return None
        addresses.add(_address_stored_to(instr))
        for result in instr.results:
            makers[result].append(instr)
    found = set()
    for address in (it for it in addresses if it is not None):
        seen, waiting, origins = {address}, [address], set()
        while waiting:
            for maker in makers[waiting.pop()]:
                if not isinstance(maker, Load | Atomic):
                    waiting += {*maker.operands} - seen
                    seen.update(maker.operands)
                elif isinstance(maker, Load) and maker.access.space != "global":
                    origins |= (
                        {_parameter_loaded(program, maker)} if maker.access.size == 8 else set()
                    )
        if _ANY in origins or not origins & pointers:
            return None
        found |= origins & pointers
    return found
