"""The GPU that host code believes it has: for PyTorch, and for Triton where that is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import NoReturn

from warpproof.findings import InputError, Stop
from warpproof.frontend.compiler.hooks import stand_in_compiler
from warpproof.frontend.cpp.builder import stand_in_builder
from warpproof.frontend.languages.table import stand_in_languages
from warpproof.frontend.torch import versions
from warpproof.frontend.torch.fake_cuda import fake_cuda
from warpproof.frontend.torch.patches import patched
from warpproof.frontend.torch.session import Session


@contextmanager
def pretend_gpu(arch: str, stop: Callable[[Stop], None] | None = None) -> Iterator[None]:
    """`stop` is told of what is not modelled, where no run is under way."""
    with (
        fake_cuda(arch, stop),
        stand_in_builder(arch, stop or (lambda _: None)),
        ExitStack() as stack,
    ):
        if find_spec("triton"):
            _enter_triton(stack, arch)
        with stand_in_languages(), stand_in_compiler():
            yield


def _enter_triton(stack: ExitStack, arch: str) -> None:
    """A version that we cannot drive fails only a launch."""
    try:
        from warpproof.frontend.triton.driver import stand_in_driver

        stack.enter_context(stand_in_driver(arch))
    except (ImportError, AttributeError) as error:
        if (refusal := versions.mismatch("triton", error)) is None:
            raise
        from triton.runtime.jit import KernelInterface

        def refuse(*_: object) -> NoReturn:
            raise Session.current.abort(refusal) if Session.current else InputError(str(refusal))

        stack.enter_context(patched((KernelInterface, "__getitem__", refuse)))
