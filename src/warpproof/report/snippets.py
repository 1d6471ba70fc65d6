"""Python that shows a witness on a GPU. Every name from a user goes in through `repr`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from warpproof.findings import Report, Witness
from warpproof.ir import floats
from warpproof.ir.program import Program, Variable
from warpproof.ir.types import TYPES, Type
from warpproof.launch.model import (
    CALL_MARK,
    ORDINALS,
    Array,
    Case,
    Launch,
    Parameter,
    Pointer,
    Scalar,
    Symbol,
)

_ROLES = ("reference", "candidate")
NARROW_FLOATS = {
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    **{it: f"float8_{it}" for it in ("e5m2", "e4m3fnuz", "e5m2fnuz")},
}
"""Those that NumPy lacks, by their names in ml_dtypes. An archive has their values as f32."""


def _picked(report: Report) -> tuple[str | None, int | None]:
    return (report.witness.array, report.witness.index) if report.witness else (None, None)


def tensor(name: str, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...] | None) -> str:
    if strides is None or 0 in strides:
        return f"load({name!r}).to({dtype})"
    empty = f"torch.empty_strided({shape}, {strides}, dtype={dtype}, device='cuda')"
    return f"{empty}.copy_(load({name!r}))"


def imports(functions: Sequence[Callable[..., Any]]) -> str:
    lines = []
    for role, function in zip(_ROLES[-len(functions) :], functions):
        module, name = (
            getattr(function, "__module__", None) or "",
            getattr(function, "__qualname__", ""),
        )
        if name.isidentifier() and re.fullmatch(r"[\w.]+", module) and module != "__main__":
            lines.append(f"from {module} import {name} as {role}")
        else:
            lines.append(f"{role} = ...  # your function or module")
    return "\n".join(lines)


def seed(name: str, layout: tuple[tuple[int, ...], tuple[int, ...]] | None) -> str:
    return f"load({name!r})" + (f".as_strided({layout[0]}, {layout[1]})" if layout else "")


class Call(Struct):
    arguments: list[str]
    seeds: list[str]
    """The gradients that flow into its outputs."""
    trained: list[str]
    """The parameters that change before it."""


def _refills(call: Call, number: int, role: str, keys: dict[str, str]) -> list[str]:
    """From the third call on, the tensors are those of the call before."""
    state = ", ".join(f"{keys[it]!r}: load({it + CALL_MARK * number!r})" for it in call.trained)
    return [
        f"for x, values in zip(inputs, [{', '.join(call.arguments)}]):",
        "    if torch.is_tensor(x): x.detach().copy_(values)",
        *[f"{role}.load_state_dict({{{state}}}, strict=False)"] * bool(state),
    ]


def for_functions(
    preamble: str,
    calls: list[Call],
    state_names: list[dict[str, str]],
    is_numpy: bool,
    report: Report,
) -> str:
    (array, index), roles = _picked(report), _ROLES[-len(state_names) :]
    array = array and array.rstrip("'")
    lines = ["import torch", preamble, "load = lambda name: torch.from_numpy(data[name]).cuda()"]
    lines += [f"# The fault needs the config {report.config!r}."] * bool(report.config)
    for role, names in zip(roles, state_names):
        if names:
            state = ", ".join(f"{key!r}: load({name!r})" for name, key in names.items())
            lines.append(f"{role}.cuda().load_state_dict({{{state}}}, strict=False)")
        for number, call in enumerate(calls):
            lines += [f"{ORDINALS[number - 1]}_output = output"] * bool(number)
            fresh = f"inputs = [{', '.join(call.arguments)}]"
            lines += _refills(call, number, role, names) if number > 1 else [fresh]
            if is_numpy and role == "reference":
                on_host = "x.cpu().numpy() if torch.is_tensor(x) else x"
                lines.append(f"inputs = [{on_host} for x in inputs]")
            leaves = "[x for x in inputs if torch.is_tensor(x) and x.is_floating_point()]"
            lines += [f"variables = [x.requires_grad_() for x in {leaves}]"] * bool(call.seeds)
            lines.append(f"output = {role}(*inputs)")
            if call.seeds and number == 1:
                lines.append(f"{role}({', '.join(calls[0].arguments)})")
            if call.seeds:
                lines.append(f"torch.autograd.backward(output, [{', '.join(call.seeds)}])")
        if calls[-1].seeds and array and array.startswith("grad_"):
            lines += [f"variables += {role}.parameters()"] * bool(names)
            lines.append(f"print({role!r}, [x.grad for x in variables])")
        elif array in ("output", *(f"{it}_output" for it in ORDINALS)) and index is not None:
            lines.append(f"print({role!r}, {array}.reshape(-1)[{index}].item())")
        else:
            lines.append(f"print({role!r}, output, inputs)")
    return "\n".join(lines)


def _as_bytes(values: str, type: Type) -> str:
    """CuPy lacks the narrow floats too, so they travel as unsigned integers."""
    if type.name not in NARROW_FLOATS:
        return values
    return f"{values}.astype(ml_dtypes.{NARROW_FLOATS[type.name]}).view('u{type.bits // 8}')"


def _as_numbers(array: str, type: Type) -> str:
    if type.name not in NARROW_FLOATS:
        return array
    return f"cupy.asnumpy({array}).view(ml_dtypes.{NARROW_FLOATS[type.name]}).astype(float)"


def _argument(given: Parameter, declared: Variable, symbols: Mapping[str, str]) -> str:
    bits = 8 * (declared.size or 0)
    if isinstance(given, Pointer):
        return f"numpy.uint64(arrays[{given.array!r}].data.ptr + {given.offset})"
    if isinstance(given, Scalar):
        if not isinstance(given.value, float):
            return f"numpy.uint{bits}({given.value % (1 << bits)})"
        if given.type in NARROW_FLOATS:
            return f"numpy.uint{bits}({floats.encode_one(given.value, TYPES[given.type]):#x})"
        return f"numpy.float{bits}({str(given.value)!r})"
    if isinstance(given, Symbol):
        value = f"data[{given.name!r}].item() if {given.name!r} in data else 0"
        type = TYPES.get(given.type or symbols.get(given.name, ""), declared.type)
        if type.name in NARROW_FLOATS:
            return _as_bytes(f"numpy.float32({value})", type)
        if type.is_float:
            return f"numpy.float{bits}({value})"
        return f"numpy.uint{bits}(int({value}) % 2**{bits})"
    return "..."


def _start(array: Array, type: Type) -> str:
    values = f"data[{array.name!r}]"
    if array.kind == "index":
        values = f"numpy.arange({array.length}).astype({values}.dtype)"
    return f"{array.name!r}: cupy.asarray({_as_bytes(values, type)})"


def for_case(
    case: Case, sides: Mapping[str, Sequence[tuple[Program, Launch]]], report: Report
) -> str:
    (array, index), witness = _picked(report), report.witness or Witness({})
    types = {name: TYPES[it.partition("[")[0]] for name, it in witness.arrays.items()}
    numbers = {name: _as_numbers(f"arrays[{name!r}]", type) for name, type in types.items()}
    lines = []
    for role, launches in sides.items():
        if not launches:
            continue
        lines.append(f"arrays = {{{', '.join(_start(it, types[it.name]) for it in case.arrays)}}}")
        for program, launch in launches:
            tool = "clang -x assembler" if program.wave else "nvcc -ptx"
            suffix = ".hsaco" if program.wave else ".ptx"
            path = launch.file
            if path.suffix.lower() != suffix:
                lines.append(f"# Compile {path.name!r} with {tool}.")
                path = path.with_suffix(suffix)
            lines += [f"# Set the globals {dict(launch.globals)!r}."] * bool(launch.globals)
            pairs = zip(launch.parameters, program.parameters)
            arguments = [_argument(given, declared, witness.symbols) for given, declared in pairs]
            shared = f", shared_mem={launch.dynamic_shared}" * bool(launch.dynamic_shared)
            lines += [
                f"kernel = cupy.RawModule(path={str(path)!r}).get_function({program.name!r})",
                f"arguments = ({''.join(f'{it}, ' for it in arguments).rstrip()})",
                f"kernel({launch.grid}, {launch.block}, arguments{shared})",
            ]
        every = ", ".join(f"{name!r}: {it}" for name, it in numbers.items())
        shown = f"{numbers[array]}.ravel()[{index}]" if array in numbers else f"{{{every}}}"
        lines.append(f"print({role!r}, {shown})")
    needs_types = any("ml_dtypes." in it for it in lines)
    return "\n".join(["import cupy, ml_dtypes" if needs_types else "import cupy", *lines])
