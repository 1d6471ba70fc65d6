"""What the stand-in for a language asks of the run: to compile, refuse, tune and launch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from msgspec import Struct

from warpproof.findings import InputError, Stop
from warpproof.frontend.ptx.lower import program_of
from warpproof.frontend.ptx.syntax import Module
from warpproof.frontend.ptx.targets import architecture
from warpproof.frontend.torch import cuda_streams, launches
from warpproof.frontend.torch.launches import Argument, Manner
from warpproof.frontend.torch.session import Session
from warpproof.frontend.torch.tuning import Tuning

_waiting: list[Session] = []
"""The runs that are set aside for a compiler."""


@contextmanager
def compiling() -> Iterator[None]:
    """A compiler's own tensors, threads and clocks are not the user's, so nothing traces them."""
    with ExitStack() as stack:
        if host := Session.current:
            _waiting.append(host)
            stack.callback(_waiting.pop)
            stack.enter_context(host.set_aside())
        yield


def aside(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """For `around`."""
    with compiling():
        return original(*args, **kwargs)


def refusal(message: str, advice: str = "") -> BaseException:
    """Outside a run, as on import, there is no report to say `unsupported`."""
    if host := Session.current or next(reversed(_waiting), None):
        return host.refusal(message, advice)
    return InputError(f"{message}. {advice}" if advice else message)


def refusing(message: str, advice: str = "") -> Callable[..., Any]:
    """A stand-in for a function that is not modelled."""

    def function(*_: object, **__: object) -> None:
        raise refusal(message, advice)

    return function


def launch_failure(message: str) -> BaseException:
    if host := Session.current:
        return host.abort(host.at_launch(Stop("unable-to-launch", message)))
    return InputError(message)


def capability(language: str) -> tuple[int, int]:
    """That of the pretended GPU, for a language that is modelled only on NVIDIA's."""
    if torch.version.hip:
        raise refusal(f"{language} is modelled only on NVIDIA's GPUs")
    return torch.cuda.get_device_capability()


class _Site(tuple[tuple[str, ...], int]):
    """Its labels, and how many earlier ones have the same. A run may make its kernels anew."""

    owner: object


def _site_of(owner: object, labels: list[str], tuning: Tuning) -> _Site:
    alike = [it for it in tuning.sites if isinstance(it, _Site) and it[0] == tuple(labels)]
    site = next((it for it in alike if it.owner is owner), _Site((tuple(labels), len(alike))))
    site.owner = owner
    return site


@contextmanager
def config_in_turn(
    kernel: str, owner: object, configs: Sequence[dict[str, Any]], rejections: type[Exception]
) -> Iterator[int]:
    """The position of the config that this run checks, where an autotuner would time them all.

    The autotuner passes over one that cannot launch, or that raises one of the `rejections`.
    """
    if (host := Session.current) is None:
        yield 0
        return
    labels = [f"{kernel}({', '.join(f'{k}={v}' for k, v in it.items())})" for it in configs]
    tuning, site = host.tuning, _site_of(owner, labels, host.tuning)
    at = tuning.pick(site, labels)
    tuning.note(kernel, configs[at])
    if tuning.wants_comparison(site):  # so that it runs with every config of the kernels after it
        tuning.compared(site, is_alike=False)
    tuning.running = site
    try:
        yield at
    except rejections as error:
        if len(configs) == 1:
            raise
        reason = str(error).strip().partition("\n")[0]
        raise launch_failure(f"`{kernel}` does not compile: {reason}") from None
    finally:
        if not (host.stop and host.stop.finding.verdict == "unable-to-launch"):
            tuning.running = None


def note_unsearched(kernel: str) -> None:
    if host := Session.current:
        host.tuning.unsearched[f"`{kernel}`"] = None


class Request(Struct):
    """A launch, as a language's host side hands it to CUDA's driver."""

    module: Module
    entry: str
    name: str
    grid: Sequence[int]
    block: Sequence[int]
    shared: int
    arguments: list[Argument]
    stream: int
    manner: Manner

    def require_shared_within(self, most: int) -> None:
        """Where the host side does not opt in to all the shared memory that the GPU has."""
        entry = self.module.functions[self.entry]
        if (
            self.shared
            and (needed := self.shared + program_of(self.module, entry).static_shared) > most
        ):
            message = f"`{self.name}` needs {needed:,} bytes of shared memory, and has {most:,}"
            raise launch_failure(message)

    def launch(self) -> None:
        built, (major, minor) = architecture(self.module.target), torch.cuda.get_device_capability()
        if not (built and 10 * major <= built.number <= 10 * major + minor):
            message = f"`{self.name}` was compiled for {self.module.target}, not for this GPU"
            raise refusal(message, "Give the check and `pretend_gpu` the same `arch`.")
        for what, extents in (("grid", self.grid), ("block", self.block)):
            if min(extents) < 1:
                raise launch_failure(f"`{self.name}` is launched with an empty {what}")
        entry, shape = self.module.functions[self.entry], (self.grid, self.block, self.shared)
        with cuda_streams.numbered(self.stream):
            launches.launch(
                self.module, entry, self.name, *shape, lambda _: self.arguments, self.manner
            )
