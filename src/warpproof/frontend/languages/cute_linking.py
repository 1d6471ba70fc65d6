"""Rewrites the host code that CuTe DSL has lowered to LLVM, to call `cute_runtime` and not CUDA."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from cutlass._mlir import ir
from cutlass._mlir.dialects import llvm

from warpproof.frontend.cuda.loading import parse_assembly
from warpproof.frontend.languages import cute_runtime
from warpproof.frontend.languages.cute_runtime import Layout, Leaf, Site
from warpproof.frontend.languages.host_side import refusal
from warpproof.frontend.ptx.syntax import Module

_LOADERS = (
    "cuda_init",
    "cuda_load",
    "cuda_load_to_device",
    "_cudaLibraryUnload",
    "cuda_dialect_init_library_once",
    "cuda_dialect_unload_library_once",
)
"""There is nothing for them to do."""
_ACCESSES = ("llvm.load", "llvm.store", "llvm.intr.memcpy", "llvm.addrspacecast")
_GLOBAL_POINTER = "!llvm.ptr<1>"


def _operations(operation: Any) -> Iterator[Any]:
    for region in operation.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield inner.operation
                yield from _operations(inner)


def _made_by(value: Any, name: str) -> Any:
    if getattr(getattr(value.owner, "operation", None), "name", None) != name:
        raise refusal("CuTe DSL's host code launches in a way that is not modelled")
    return value.owner.operation


def _layout(type: Any) -> tuple[Layout, int]:
    """As LLVM lays it out on the host, with its alignment."""
    text = str(type)
    if text.startswith("!llvm.struct"):
        members, is_packed = llvm.StructType(type).body, llvm.StructType(type).packed
    elif text.startswith(("!llvm.array", "vector")):
        count, _, element = text.partition("<")[2][:-1].partition("x")
        members, is_packed = [_parsed(element.strip())] * int(count), False
    else:
        is_pointer = text.startswith("!llvm.ptr")
        size = 8 if is_pointer else -(-type.width // 8)
        return Layout([Leaf(0, size, is_pointer)], size), size
    whole, widest = Layout([], 0), 1
    for part, alignment in map(_layout, members):
        alignment = 1 if is_packed else alignment
        start, widest = whole.size + -whole.size % alignment, max(widest, alignment)
        whole.leaves += [Leaf(start + it.offset, it.size, it.is_pointer) for it in part.leaves]
        whole.size = start + part.size
    if text.startswith("vector"):
        widest = 1 << (whole.size - 1).bit_length()
    whole.size += -whole.size % widest
    return whole, widest


def _parsed(text: str) -> Any:
    """Inside one of LLVM's types, others are spelled without their dialect."""
    return ir.Type.parse("!llvm." * text.startswith(("struct", "array", "ptr")) + text)


def _layouts(table: Any) -> list[Layout]:
    """Each argument is put in a slot on the stack, whose address goes into the table."""
    found = {}
    for entry in (it.owner.operation for it in table.uses):
        if entry.name == "llvm.getelementptr":
            index = ir.IntegerAttr(
                _made_by(entry.operands[1], "llvm.mlir.constant").attributes["value"]
            )
            (store,) = (it.owner.operation for it in entry.result.uses)
            slot = _made_by(store.operands[0], "llvm.alloca")
            found[index.value] = _layout(ir.TypeAttr(slot.attributes["elem_type"]).value)[0]
    return [found[at] for at in range(len(found))]


@cache
def _module_of(ptx: str) -> Module:
    return parse_assembly(ptx.rstrip("\0"), Path("cute.ptx"))


def _name_site(call: Any, ptx: str, names: dict[str, str]) -> None:
    """In the place of the kernel's handle, a launch gets the number of what we know about it."""
    handle = _made_by(_made_by(call.operands[1], "llvm.load").operands[0], "llvm.mlir.addressof")
    symbol, module = ir.FlatSymbolRefAttr(handle.attributes["global_name"]).value, _module_of(ptx)
    if (entry := symbol.removeprefix("kernels_")) not in module.functions:
        raise refusal("CuTe DSL's host code launches a kernel of another module")
    name = names.get(entry.removeprefix("kernel_").rpartition("_")[0], entry)
    number = cute_runtime.number_of(Site(module, entry, name, _layouts(call.operands[2])))
    with ir.InsertionPoint(call):
        wide = ir.IntegerType.get_signless(64)
        constant = llvm.ConstantOp(wide, ir.IntegerAttr.get(wide, number))
        call.operands[1] = llvm.IntToPtrOp(call.operands[1].type, constant).result


def _definition(function: Any, name: str) -> str:
    """One that hands its first arguments to `cute_runtime.serve`, or else only succeeds."""
    type = llvm.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value)
    inputs = list(map(str, type.inputs))
    parameters = ", ".join(f"%a{at}: {it}" for at, it in enumerate(inputs))
    if name in _LOADERS and str(type.return_type) == "!llvm.void":
        return f"llvm.func internal @{name}({parameters}) {{ llvm.return }}"
    head = f"llvm.func internal @{name}({parameters}) -> i32"
    if name in _LOADERS:
        return f"{head} {{ %ok = llvm.mlir.zero : i32 llvm.return %ok : i32 }}"
    lines = [
        f"%name = llvm.mlir.constant({cute_runtime.number_of(name)} : i64) : i64",
        f"%address = llvm.mlir.constant({cute_runtime.ADDRESS} : i64) : i64",
        "%serve = llvm.inttoptr %address : i64 to !llvm.ptr",
    ]
    for at, given in enumerate([*inputs, "", "", ""][:3]):
        casts = {"i32": "llvm.sext", "!llvm.ptr": "llvm.ptrtoint"}
        word = (
            f"{casts[given]} %a{at} : {given} to i64" if given in casts else "llvm.mlir.zero : i64"
        )
        lines.append(f"%w{at} = {word}")
    lines.append(
        "%status = llvm.call %serve(%name, %w0, %w1, %w2) : !llvm.ptr, (i64, i64, i64, i64) -> i32"
    )
    return f"{head} {{ {' '.join(lines)} llvm.return %status : i32 }}"


def linked(lowered: Any, ptx: str, names: dict[str, str]) -> Any:
    """A copy. The original may be exported."""
    with lowered.context, ir.Location.unknown():
        module = ir.Module.parse(lowered.operation.get_asm())
        for operation in list(_operations(module.operation)):
            types = {str(it.type) for it in operation.operands[-1:]}
            if operation.name in _ACCESSES and _GLOBAL_POINTER in types:
                raise refusal("CuTe DSL's host code uses the elements of a tensor on the GPU")
            is_call = operation.name == "llvm.call" and "callee" in operation.attributes
            if is_call and str(operation.attributes["callee"]) == "@_cudaLaunchKernelEx":
                _name_site(operation, ptx, names)
        for function in [it.operation for it in module.body.operations]:
            if function.name != "llvm.func":
                continue
            name = ir.StringAttr(function.attributes["sym_name"]).value
            if name in _LOADERS or name.startswith("_cu"):
                source = ir.Module.parse(_definition(function, name))
                function.erase()
                module.body.append(source.body.operations[0])
    return module
