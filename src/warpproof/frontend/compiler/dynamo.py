"""Lets Dynamo capture host code in the midst of a run, as it would for a GPU's tensors.

Autograd cannot trace for a GPU that is absent. So Dynamo is told that tensors are on one, its
graphs are traced on the CPU, and `inductor` moves them back.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy
from torch._dynamo import config, eval_frame
from torch._dynamo.exc import BackendCompilerFailed, InternalTorchDynamoError
from torch._dynamo.output_graph import SubgraphTracer
from torch._dynamo.types import ConvertFrameReturn
from torch._dynamo.variables import ConstantVariable, TensorVariable
from torch._dynamo.variables.streams import SymbolicStreamState
from torch._dynamo.variables.torch_function import SymbolicTorchFunctionState
from torch.fx.node import map_aggregate

from warpproof.frontend.torch.fake_cuda import FakeCudaMode
from warpproof.frontend.torch.frames import is_users_file
from warpproof.frontend.torch.patches import around, for_a_compiler, patched
from warpproof.frontend.torch.placement import CPU, GPU, named_device
from warpproof.frontend.torch.session import Session

_OURS = f"{Path(__file__).parents[2]}/"
_EAGER_INSIDE = ConvertFrameReturn(
    frame_exec_strategy=_FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)
)
_NO_LIMIT = 1 << 20


def _on_the_cpu(original: Any, tracer: Any, op: str, target: Any, *rest: Any, **more: Any) -> Any:
    def moved(value: Any) -> Any:
        is_gpu = isinstance(value, str | torch.device) and named_device(value) == GPU
        return CPU if is_gpu else value

    args, kwargs, *others = (*rest, *(more.pop(it, None) for it in ("args", "kwargs")[len(rest) :]))
    if (op, target) == ("call_method", "cuda"):
        target, args, kwargs = "to", (args[0], CPU), {}
    return original(tracer, op, target, *map_aggregate((args, kwargs), moved), *others, **more)


def _type_on_the_gpu(original: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if isinstance(result, ConstantVariable):
        return ConstantVariable.create(result.value.replace("torch.", "torch.cuda."))
    return result


def _without_our_mode(original: Any, state: Any, modes: Any, *args: Any, **more: Any) -> None:
    """It stays in the guards, which keep this code apart from any that was compiled for a CPU."""
    original(state, modes, *args, **more)
    pairs = list(zip(modes, state.mode_stack))
    state.mode_stack.clear()
    state.mode_stack.extend(it for mode, it in pairs if not isinstance(mode, FakeCudaMode))


def _with_no_gpu(original: Any, *args: Any) -> Any:
    with patched(*((it, "is_available", lambda: False) for it in (torch.accelerator, torch.cuda))):
        return original(*args)


@contextmanager
def _capturing(host: Session) -> Iterator[None]:
    from warpproof.frontend.compiler import inductor

    def answer(value: object) -> Any:
        return lambda *_: ConstantVariable.create(value)

    with ExitStack() as stack:
        stack.enter_context(for_a_compiler())
        stack.enter_context(host.set_aside())
        stack.enter_context(inductor.compiling_for_a_gpu())
        # Each run is a first call to its user, and past a limit Dynamo would stop compiling.
        limits = {"recompile_limit": _NO_LIMIT, "accumulated_recompile_limit": _NO_LIMIT}
        stack.enter_context(config.patch({**limits, "suppress_errors": False}))
        stack.enter_context(
            patched(
                (TensorVariable, "method_attr_device", answer(GPU)),
                (TensorVariable, "method_attr_is_cuda", answer(True)),
                (TensorVariable, "method_attr_is_cpu", answer(False)),
                (TensorVariable, "method_get_device", answer(0)),
                around(TensorVariable, "method_type", _type_on_the_gpu),
                around(SubgraphTracer, "create_node", _on_the_cpu),
                around(SymbolicTorchFunctionState, "__init__", _without_our_mode),
                around(SymbolicStreamState, "__init__", _with_no_gpu),
            )
        )
        yield


class _Callback:
    """Dynamo looks through it for the back end."""

    def __init__(self, host: Session, callback: Any) -> None:
        self._host, self._torchdynamo_orig_backend = host, callback

    def __call__(self, frame: Any, *args: Any, **kwargs: Any) -> Any:
        if frame.f_code.co_filename.startswith(_OURS):
            return _EAGER_INSIDE
        try:
            with _capturing(self._host):
                result = self._torchdynamo_orig_backend(frame, *args, **kwargs)
        except (BackendCompilerFailed, InternalTorchDynamoError) as error:
            reason = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0]
            raise self._host.refusal(f"`torch.compile` failed with no GPU: {reason}") from error
        code = frame.f_code
        if result.guarded_code is None and is_users_file(code.co_filename, ""):
            self._host.record.notes[f"Dynamo leaves `{code.co_name}` to run eagerly."] = None
        return result


def _callback(original: Any, callback: Any) -> Any:
    chosen = original(callback)
    if not chosen:
        return chosen
    return _Callback(Session.current, chosen) if Session.current else None  # eager, as on import


def stand_in() -> Any:
    return patched(
        around(eval_frame, "_callback_from_stance", _callback),
        around(torch._dynamo, "reset", _with_no_gpu),
    )
