"""Puts stand-ins in the place of PyTorch's and Triton's attributes, for a while."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
