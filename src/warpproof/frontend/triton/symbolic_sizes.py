"""Runs host code on tensors with no data and symbols for sizes, and keeps its launches."""

import ast
import itertools
import math
import operator
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial, reduce
from typing import Any
from unittest.mock import patch

import sympy
import torch
import triton
from msgspec import Struct
from msgspec.structs import replace
from torch import SymBool, SymFloat, SymInt, Tensor
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from warpproof.findings import InputError, Stop
from warpproof.frontend.ptx.syntax import Function, Module
from warpproof.frontend.torch import placement
from warpproof.frontend.torch.examples import argument_names
from warpproof.frontend.torch.fake_cuda import fake_cuda
from warpproof.frontend.torch.frames import explained, is_users, place_of
from warpproof.frontend.torch.heap import TYPE_NAMES
from warpproof.frontend.torch.overlaps import written_operands
from warpproof.frontend.torch.patches import around, patched
from warpproof.frontend.torch.python_state import Snapshot
from warpproof.frontend.torch.torch_cuda import gpu_of
from warpproof.frontend.triton import driver
from warpproof.frontend.triton.autotuner import describe_config, run_config
from warpproof.frontend.triton.driver import module_of_kernel
from warpproof.launch import family
from warpproof.launch.model import Launch, Shaped, ShapedLaunch

_INFIX = {
    "Add": "+",
    "Mul": "*",
    "FloorDiv": "//",
    "CleanDiv": "//",
    "Mod": "%",
    "PythonMod": "%",
    "Pow": "**",
    "PowByNatural": "**",
    "And": "and",
    "Or": "or",
}
_EVALUATED: dict[type[ast.AST] | str, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    "min": torch.sym_min,
    "max": torch.sym_max,
}
_MOST_CHOICES = 256
HostCode = Callable[..., Any]
Hints = Mapping[str, int]
Choices = dict[int, int]
"""A number for each autotuned launch, by its place among them."""
_DTYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}


class Size(Struct):
    """An integer argument."""

    text: str


class Kept(Struct):
    module: Module
    entry: Function
    arrays: tuple[Shaped, ...]
    shaped: ShapedLaunch
    launch: Launch
    config: str | None


class Region(Struct):
    conditions: list[str]
    """At any sizes that meet these, the code makes the same launches."""
    launches: list[Kept]
    refusal: str = ""
    refused_at: str = ""
    """The line that raised it. Its text may differ between a symbol and a value."""


def described(function: HostCode, inputs: Sequence[Any]) -> list[Any]:
    def one(name: str, given: Any) -> Any:
        if isinstance(given, Tensor):
            raise InputError(f'describe `{name}` by text, such as "f32[rows,cols]"')
        if isinstance(given, str) and given.startswith("int:"):
            return Size(family.listed([given.removeprefix("int:")])[0])
        return family.array(name, given) if isinstance(given, str) and "[" in given else given

    return list(map(one, argument_names(function, len(inputs)), inputs))


def expressions_in(inputs: Sequence[Any]) -> tuple[list[str], list[str]]:
    """The extents, and the others."""
    arrays = [it for it in inputs if isinstance(it, Shaped)]
    others = [it.text for it in inputs if isinstance(it, Size)]
    contents = [n for it in arrays for n in it.contents]
    return [n for it in arrays for n in it.shape], others + contents


def traced(function: HostCode, inputs: Sequence[Any], hints: Hints, arch: str) -> Region:
    """Where host code looks at an autotuner's choice, it runs once for each."""
    first, observed = _traced(function, inputs, hints, arch, {})
    if math.prod(observed.values()) > _MOST_CHOICES:
        raise Stop("unknown", f"host code looks at more than {_MOST_CHOICES} choices of configs")
    for choice in list(itertools.product(*map(range, observed.values())))[1:]:
        other, seen = _traced(function, inputs, hints, arch, dict(zip(observed, choice)))
        if seen.items() - observed.items():
            raise Stop("unknown", "which autotuners run depends on what another one chose")
        first.conditions += [it for it in other.conditions if it not in first.conditions]
        known = {(id(it.module), it.arrays, it.shaped) for it in first.launches}
        for launch in other.launches:
            if (id(launch.module), launch.arrays, launch.shaped) not in known:
                first.launches.append(launch)
        first.refusal = first.refusal or other.refusal
    return first


def _traced(
    function: HostCode, inputs: Sequence[Any], hints: Hints, arch: str, winners: Choices
) -> tuple[Region, Choices]:
    """Code can tell a symbol from an integer, so it must be seen to do the same with integers."""
    tracers = [_Tracer(hints, arch, is_symbolic, winners) for is_symbolic in (True, False)]
    tracers[1].unpruned = tracers[0].unpruned
    region, plain = (it.run(function, inputs) for it in tracers)
    steps = [[it.refused_at, *(one.module.lines for one in it.launches)] for it in (region, plain)]
    if steps[0] != steps[1]:
        message = "the host code treats a size's symbol differently from its value"
        raise Stop("unsupported", message, advice=region.refusal)
    return region, tracers[0].observed()


class _Writes(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.storages: set[int] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        written = written_operands(func, args, kwargs or {})
        self.storages.update(it.untyped_storage()._cdata for it in written)
        return func(*args, **kwargs or {})


def _is_refusal(error: Exception) -> bool:
    """An `assert` or a `ValueError` of the user's own."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, AssertionError | ValueError) and is_users(frame)


def _length(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else len(value)


def _device(real: property, tensor: Tensor) -> Any:
    """A tensor with no data answers by itself, and PyTorch must still hear the truth."""
    if not is_users(sys._getframe(1)):
        return real.__get__(tensor)
    return placement.CPU if placement.is_on_cpu(tensor) else placement.GPU


def _candidates(tuner: Any, keywords: dict[str, Any], unpruned: set[int]) -> Any:
    """Pruning by a size that the key lacks rules nothing out: a winner is kept for other sizes."""
    if len(tuner.configs) <= 1 or id(tuner) in unpruned:
        return tuner.configs
    with patch.object(SymNode, "evaluate", autospec=True, side_effect=SymNode.evaluate) as asked:
        kept = tuner.prune_configs(keywords)
    values = ((tuner.nargs | keywords).get(name) for name in tuner.keys)
    known = {it.node._expr: sympy.Dummy(integer=True) for it in values if isinstance(it, SymInt)}
    questions = (call.args[0]._expr.subs(known) for call in asked.call_args_list)
    if all(it.free_symbols <= {*known.values()} for it in questions):
        return kept
    unpruned.add(id(tuner))  # for the run on plain integers too, which asks no questions
    return tuner.configs


def _next_power_of_two(number: Any) -> int:
    power = 1
    while number > power:  # which leaves a condition on a symbol
        power *= 2
    return power if number > 0 else 0


class _Tracer:
    def __init__(self, hints: Hints, arch: str, is_symbolic: bool, winners: Choices) -> None:
        self.winners = winners
        self.unpruned: set[int] = set()
        self.tuned: list[tuple[Any, int, bool]] = []
        """Each autotuned launch: its tuner, how many configs, and whether its grid took note."""
        self.symbols, self.arch = ShapeEnv(duck_shape=False), arch
        self.values: dict[str, Any] = dict(hints)
        self.names: dict[Any, str] = {}
        # PyTorch takes a symbol to be 2 or more.
        self.conditions = [
            f"{name} == {n}" if n < 2 else f"{name} >= 2" for name, n in hints.items()
        ]
        for name, hint in hints.items():
            if is_symbolic and hint >= 2:
                symbol = self.symbols.create_symbol(hint, ConstantSource(name), DimDynamic.DYNAMIC)
                self.values[name] = self.symbols.create_symintnode(symbol, hint=hint)
                self.names[symbol] = name
        self.inputs: dict[int, tuple[Shaped, Tensor]] = {}
        self.launches: list[Kept] = []
        self.config: str | None = None
        self.stop: Stop | None = None

    def run(self, function: HostCode, inputs: Sequence[Any]) -> Region:
        refusal, place, self.writes = "", "", _Writes()
        with ExitStack() as stack:
            stack.enter_context(FakeTensorMode(shape_env=self.symbols, allow_non_fake_inputs=True))
            arguments = list(map(self.argument, inputs))
            stack.enter_context(fake_cuda(self.arch))
            stack.enter_context(driver.stand_in_driver(self.arch))
            stack.enter_context(self.writes)
            stand_ins = patched(
                around(JITFunction, "run", self.launch),
                around(Autotuner, "run", self.tune),
                (FakeTensor, "device", property(partial(_device, vars(FakeTensor)["device"]))),
                (triton, "next_power_of_2", _next_power_of_two),
                (driver, "launch", self._launch_compiled),
            )
            stack.enter_context(stand_ins)
            # The built-in `len` would turn a symbol into its value.
            names = getattr(getattr(function, "func", function), "__globals__", {})
            if names.setdefault("len", _length) is _length:
                stack.callback(names.pop, "len")
            try:
                function(*arguments)
            except Exception as error:
                if self.stop is None and not _is_refusal(error):
                    raise explained(error, "the function") from error
                refusal, place = str(explained(error, "it")), place_of(error)
        if self.stop is not None:
            raise self.stop
        guards = [self.text(it.expr) for it in self.symbols.guards]
        return Region(list(dict.fromkeys(self.conditions + guards)), self.launches, refusal, place)

    def _launch_compiled(self, *_: object) -> None:
        raise self._unsupported("a launch of a kernel that was compiled beforehand is not covered")

    def _unsupported(self, message: str) -> Stop:
        self.stop = self.stop or Stop("unsupported", message)
        return self.stop

    def _evaluated(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, kind, right):
                return _EVALUATED[type(kind)](self._evaluated(left), self._evaluated(right))
            case ast.UnaryOp(sign, inner):
                return _EVALUATED[type(sign)](self._evaluated(inner))
            case ast.Call(ast.Name(name), parts):
                return reduce(_EVALUATED[name], map(self._evaluated, parts))
        return self.values[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)

    def argument(self, given: Any) -> Any:
        if not isinstance(given, Shaped):
            return (
                self._evaluated(family.expression(given.text)) if isinstance(given, Size) else given
            )
        shape = [self._evaluated(family.expression(n)) for n in given.shape]
        tensor = torch.empty(shape, dtype=_DTYPES[given.type])
        self.inputs[tensor.untyped_storage()._cdata] = given, tensor
        return tensor

    def text(self, expr: Any) -> str:
        expr = expr.node._expr if isinstance(expr, SymInt) else expr
        if isinstance(expr, int | sympy.Integer):
            return str(int(expr))
        kind, parts = type(expr).__name__, [f"({self.text(part)})" for part in expr.args]
        if expr in self.names:
            return self.names[expr]
        if isinstance(expr, sympy.Rel) or kind in _INFIX:
            return f" {_INFIX.get(kind) or expr.rel_op} ".join(parts)
        if kind in ("Min", "Max", "Not"):
            return f"{kind.lower()}({', '.join(parts)})"
        message = f"a size that host code works out as `{expr}` is not covered; use integers"
        raise self._unsupported(message)

    def tune(self, _: object, tuner: Any, *arguments: Any, **keywords: Any) -> None:
        """No launch changes anything, so every config can go in turn. The winner is the last."""
        tuner.nargs = dict(zip(tuner.arg_names, arguments))
        configs = list(_candidates(tuner, keywords, self.unpruned))
        turn, grid = self.winners.get(len(self.tuned), 0), Snapshot(keywords.get("grid"))
        for config in configs[turn:] + configs[:turn]:
            self.config = f"{tuner.base_fn.__name__}({describe_config(config)})"
            launched = len(self.launches)
            with suppress(CompileTimeAssertionFailure):
                run_config(tuner, config, arguments, keywords)
            if len(self.launches) > launched:
                tuner.best_config = config
        self.config = None
        self.tuned.append((tuner, len(configs), bool(grid.first_change())))

    def observed(self) -> Choices:
        """How many configs each launch has whose choice host code has looked at."""
        return {
            place: configs
            for place, (tuner, configs, is_noted) in enumerate(self.tuned)
            if is_noted or vars(tuner).get("warpproof_is_observed")
        }

    def _stand_in(self, value: Any, is_constant: bool) -> Any:
        """Asks of a symbol all that Triton specialises on, so that each answer is a condition."""
        if isinstance(value, SymBool | SymFloat):
            return (
                bool(value) if isinstance(value, SymBool) else float(value) if is_constant else 0.5
            )
        if isinstance(value, SymInt):
            if is_constant or value == 1:
                return int(value)
            bool(value % 16 == 0), bool(value < 1 << 31), bool(value >= -(1 << 31))
            return value.node.hint
        if isinstance(value, Tensor):
            is_aligned = bool(value.storage_offset() * value.element_size() % 16 == 0)
            with unset_fake_temporarily():
                return torch.empty(2, dtype=value.dtype)[0 if is_aligned else 1 :]
        if isinstance(value, tuple | list) or hasattr(value, "base"):
            kind = type(value).__name__
            raise self._unsupported(f"an argument that is a {kind} is not covered by `bounds`")
        return value

    def launch(
        self, run: Any, kernel: Any, *args: Any, grid: Any, warmup: bool = False, **kwargs: Any
    ) -> Any:
        declared = {it.name: it for it in kernel.params}
        named = {name: it.default for name, it in declared.items() if it.has_default}
        named |= dict(zip(declared, args)) | kwargs
        plain = {
            name: self._stand_in(value, name not in declared or declared[name].is_constexpr)
            for name, value in named.items()
        }
        with unset_fake_temporarily():
            compiled = run(kernel, grid=(1,), warmup=True, **plain)
        if warmup or (self.config and compiled.metadata.shared > gpu_of(self.arch).shared):
            return compiled  # it is not launched

        for name, argument in named.items():
            if isinstance(argument, Tensor) and placement.is_on_cpu(argument):
                self.stop = self.stop or placement.refusal(compiled.name, name)
                raise self.stop
        module, arrays = module_of_kernel(compiled), dict[int, Shaped]()
        entry = module.entries[0]
        types = {name: it for name, it in compiled.src.signature.items() if it != "constexpr"}
        parameters = [self._parameter(name, it, named[name], arrays) for name, it in types.items()]
        parameters += ["int:0"] * (len(entry.parameters) - len(parameters))
        extents = [self.text(it) for it in (grid(named) if callable(grid) else grid)]
        shaped = family.launch(extents, parameters, compiled.metadata.shared)
        threads = entry.directives.get("reqntid", (32 * compiled.metadata.num_warps,))[0]
        launch = Launch(module.path, compiled.name, (1, 1, 1), (threads, 1, 1), ())
        self.launches.append(Kept(module, entry, (*arrays.values(),), shaped, launch, self.config))
        return compiled

    def _parameter(self, name: str, type: str, value: Any, arrays: dict[int, Shaped]) -> str:
        if not isinstance(value, Tensor):
            is_integer = isinstance(value, SymInt | int) and type[0] in "iu"
            return f"int:{self.text(value)}" if is_integer else f"sym:{name}_value"
        storage, width = value.untyped_storage(), value.element_size()
        if storage._cdata not in arrays:
            element = TYPE_NAMES.get(value.dtype, "pred").replace("pred", "u8")
            array = Shaped(name, element, family.listed([self.text(storage.nbytes() // width)]))
            array = self.inputs[storage._cdata][0] if storage._cdata in self.inputs else array
            if storage._cdata in self.writes.storages:
                array = replace(array, contents=(), counts=False)
            taken = [one.name for one in arrays.values()]
            arrays[storage._cdata] = replace(array, name=array.name + "_" * (array.name in taken))
        return f"ptr:{arrays[storage._cdata].name}+{self.text(value.storage_offset() * width)}"
