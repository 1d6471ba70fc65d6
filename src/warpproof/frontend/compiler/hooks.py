"""Takes over each part of PyTorch's compiler once something has imported it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch

from warpproof.frontend.imports import when_imported
from warpproof.frontend.languages.host_side import compiling, refusing
from warpproof.frontend.torch.patches import patched


def _take_over(stack: ExitStack, ours: str, _: ModuleType) -> None:
    """A version that does not fit must not stop the check of code that compiles nothing."""
    try:
        with compiling():
            stack.enter_context(import_module(f"{__package__}.{ours}").stand_in())
    except (ImportError, AttributeError) as error:
        refuse = refusing(
            f"`torch.compile` is not modelled in PyTorch {torch.__version__}: {error}"
        )
        frames = import_module("torch._dynamo.eval_frame")
        stack.enter_context(patched((frames, "_callback_from_stance", lambda it: it and refuse())))


@contextmanager
def stand_in_compiler() -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(when_imported("torch._dynamo", partial(_take_over, stack, "dynamo")))
        if find_spec("triton"):
            action = partial(_take_over, stack, "wrappers")
            stack.enter_context(when_imported("torch._inductor.async_compile", action))
        yield
