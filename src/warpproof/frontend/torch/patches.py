"""Puts stand-ins in the place of PyTorch's and Triton's attributes, for a while."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from unittest.mock import patch

Patch = tuple[object, str, object]
"""An owner, the name of its attribute, and the stand-in."""


def around(owner: object, name: str, wrapper: Callable[..., object]) -> Patch:
    """`wrapper` takes the function that it stands in for, and then that function's arguments."""
    original = getattr(owner, name)
    return owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs)


@contextmanager
def patched(*patches: Patch) -> Iterator[None]:
    """Where two have one name, the later one counts. A version or a build may lack a name."""
    with ExitStack() as stack:
        for owner, name, stand_in in patches:
            stack.enter_context(patch.object(owner, name, stand_in, create=True))
        yield


_originals: list[Patch] = []


@contextmanager
def patched_but_for_compilers(*patches: Patch) -> Iterator[None]:
    count = len(_originals)
    _originals.extend((at, name, getattr(at, name)) for at, name, _ in patches if hasattr(at, name))
    try:
        with patched(*patches):
            yield
    finally:
        del _originals[count:]


def for_a_compiler() -> AbstractContextManager[None]:
    """Gives PyTorch its own functions and classes back, since Dynamo knows them by identity."""
    return patched(*reversed(_originals))
