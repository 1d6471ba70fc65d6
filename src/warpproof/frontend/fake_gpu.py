"""The GPU that host code believes it has: for PyTorch, and for Triton where that is installed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

from warpproof.findings import Stop
from warpproof.frontend.cpp.builder import stand_in_builder
from warpproof.frontend.torch.fake_cuda import fake_cuda


@contextmanager
def pretend_gpu(arch: str, stop: Callable[[Stop], None] | None = None) -> Iterator[None]:
    """`stop` is told of what is not modelled, where no run is under way."""
    with (
        fake_cuda(arch, stop),
        stand_in_builder(arch, stop or (lambda _: None)),
        ExitStack() as stack,
    ):
        if find_spec("triton"):
            from warpproof.frontend.triton.driver import stand_in_driver

            stack.enter_context(stand_in_driver(arch))
        yield
