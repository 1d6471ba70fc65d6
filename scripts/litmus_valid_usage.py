"""Every combination of instruction, scope, semantics and storage class, and whether it is valid.

The rules are the valid-usage statements of the Vulkan specification's appendix "Vulkan Environment
for SPIR-V", by their numbers, and the SPIR-V specification's for memory operands.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from warpproof.findings import InputError
from warpproof.litmus.vulkan import mnemonics
from warpproof.vulkan.spirv import tools
from warpproof.vulkan.spirv.builder import Builder

CROSS_DEVICE, DEVICE, WORKGROUP, SUBGROUP, INVOCATION, QUEUE_FAMILY, SHADER_CALL = SCOPES = range(7)
ACQUIRE, RELEASE, BOTH, SEQUENTIAL = 0x2, 0x4, 0x8, 0x10
CLASSES = UNIFORM, SHARED, IMAGE, OUTPUT = 0x40, 0x100, 0x800, 0x1000
IGNORED, AVAILABLE, VISIBLE = 0x80, 0x2000, 0x4000
OPERANDS = {
    "av": "MakePointerAvailable",
    "vis": "MakePointerVisible",
    "nonpriv": "NonPrivatePointer",
}
_HOLES = 0x7A7A0001, 0x7A7A0002, 0x7A7A0003


class Use(NamedTuple):
    opcode: str
    storage_class: str = ""
    scope: int = DEVICE
    semantics: int = 0
    execution: int = WORKGROUP
    operands: tuple[str, ...] = ()


def uses() -> Iterator[Use]:
    orders = (0, ACQUIRE, RELEASE, BOTH, SEQUENTIAL, ACQUIRE | RELEASE)
    classes = (0, *CLASSES, sum(CLASSES), IGNORED)
    semantics = [sum(it) for it in product(orders, classes, (0, AVAILABLE), (0, VISIBLE))]
    pointers = ("StorageBuffer", "Workgroup", "Private")
    atomics = ("OpAtomicLoad", "OpAtomicStore", "OpAtomicExchange")
    yield from (Use(*it) for it in product(atomics, pointers, SCOPES, semantics))
    yield from (Use("OpMemoryBarrier", "", *it) for it in product(SCOPES, semantics))
    yield from (Use("OpControlBarrier", "", *it) for it in product(SCOPES, semantics, SCOPES))
    for opcode, pointer, *flags in product(("OpLoad", "OpStore"), pointers, *[(0, 1)] * 3):
        operands = tuple(name for name, is_set in zip(OPERANDS, flags) if is_set)
        for scope in SCOPES if any(flags[:2]) else [DEVICE]:
            yield Use(opcode, pointer, scope, operands=operands)


def broken_rules(use: Use) -> list[str]:
    order = use.semantics & (ACQUIRE | RELEASE | BOTH)
    acquires, releases = order & (ACQUIRE | BOTH), order & (RELEASE | BOTH)
    has_class = use.semantics & sum(CLASSES)
    is_private, operands = use.storage_class == "Private", {*use.operands}
    rules = {
        "04636": use.execution not in (WORKGROUP, SUBGROUP),
        "04638": use.scope == CROSS_DEVICE,
        "04640": use.scope == SHADER_CALL,
        "04641": use.scope == INVOCATION and order,
        "04686": "Atomic" in use.opcode and is_private,
        "10865": order.bit_count() > 1,
        "10866": use.semantics & SEQUENTIAL,
        "10867": use.opcode == "OpAtomicStore" and acquires,
        "10868": use.opcode == "OpAtomicLoad" and releases,
        "10869": use.opcode == "OpMemoryBarrier" and not order,
        "10870": order and not has_class,
        "10871": has_class and not order,
        "10872": use.semantics & AVAILABLE and not releases,
        "10873": use.semantics & VISIBLE and not acquires,
        "operand's direction": ("av" if use.opcode == "OpLoad" else "vis") in operands,
        "operand needs NonPrivatePointer": operands and "nonpriv" not in operands,
        "NonPrivatePointer's storage class": "nonpriv" in operands and is_private,
    }
    return [name for name, is_broken in rules.items() if is_broken]


@cache
def _template(opcode: str, storage_class: str, operands: tuple[str, ...]) -> bytes:
    scope, semantics, execution = _HOLES
    code = Builder(1)
    code.capabilities.add("VulkanMemoryModelDeviceScope")
    pointer = code.word(0) if storage_class == "StorageBuffer" else code.shared_word(0)
    mask = ["|".join(OPERANDS[it] for it in operands) or "None"]
    mask += [scope for it in operands if it != "nonpriv"]
    words = {
        "OpLoad": [pointer, *mask],
        "OpStore": [pointer, 1, *mask],
        "OpAtomicLoad": [pointer, scope, semantics],
        "OpMemoryBarrier": [scope, semantics],
        "OpControlBarrier": [execution, scope, semantics],
    }.get(opcode, [pointer, scope, semantics, 1])
    (code.value if opcode.endswith(("Load", "Exchange")) else code.do)(opcode, *words)
    text = code.text()
    if storage_class == "Private":
        text = text.replace(" Workgroup ", " Private ").replace(" Workgroup\n", " Private\n")
    return tools.assemble(text)


def validator_accepts(use: Use) -> bool:
    module = _template(use.opcode, use.storage_class, use.operands)
    for hole, value in zip(_HOLES, (use.scope, use.semantics, use.execution)):
        module = module.replace(hole.to_bytes(4, "little"), value.to_bytes(4, "little"))
    try:
        tools.validate(module)
    except tools.InvalidModule:
        return False
    return True


def reader_accepts(use: Use) -> bool | None:
    """Whether warpproof reads the instruction, or None if the litmus formats cannot spell it."""
    scopes = dict(zip((SUBGROUP, WORKGROUP, QUEUE_FAMILY, DEVICE), mnemonics.SCOPES))
    if (
        use.scope not in scopes
        or use.execution != WORKGROUP
        or use.storage_class == "Private"
        or use.semantics & (SEQUENTIAL | IGNORED)
        or (use.semantics & ACQUIRE and use.semantics & RELEASE)
        or (use.operands and "nonpriv" not in use.operands)
    ):
        return None
    kinds = {"Load": "ld", "Store": "st", "Exchange": "rmw", "Memory": "membar", "Control": "cbar"}
    tokens = {token for word, token in (kinds | {"Atomic": "atom"}).items() if word in use.opcode}
    bits = {"acq": ACQUIRE | BOTH, "rel": RELEASE | BOTH, "semav": AVAILABLE, "semvis": VISIBLE}
    bits |= {f"semsc{at}": bit for at, bit in enumerate(CLASSES)}
    tokens |= {token for token, mask in bits.items() if use.semantics & mask}
    tokens |= {f"sc{int(use.storage_class == 'Workgroup')}"} if use.storage_class else set()
    try:
        mnemonics.decode({*tokens, *use.operands, scopes[use.scope]}, 1)
    except InputError:
        return False
    return True
