"""The languages, each of which is taken over only once something has imported it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from types import ModuleType

from msgspec import Struct

from warpproof.frontend.imports import when_imported
from warpproof.frontend.languages.host_side import compiling, refusing
from warpproof.frontend.torch.patches import patched


class Language(Struct, frozen=True):
    package: str
    """What a user imports."""
    ours: str
    """The module of this package whose `stand_in()` lasts as long as the pretence."""
    gate: tuple[str, str]
    """A class and a method that kernels are called through, in the versions that we do not know."""


LANGUAGES = [
    Language("helion", "helion", ("helion:Kernel", "__call__")),
    Language("tilelang", "tilelang", ("tilelang:JITKernel", "__init__")),
    Language("cutlass", "cute", ("cutlass.base_dsl.dsl:BaseDSL", "_func")),
    Language("numba.cuda", "numba", ("numba.cuda.dispatcher:CUDADispatcher", "__getitem__")),
]


def _take_over(stack: ExitStack, language: Language, _: ModuleType) -> None:
    """A version that does not fit must not stop the check of code that never calls it."""
    try:
        with compiling():
            stack.enter_context(import_module(f"{__package__}.{language.ours}").stand_in())
    except (ImportError, AttributeError) as error:
        message = f"this version of `{language.package}` is not modelled: {error}"
        closed, (owner, method) = refusing(message, "See docs/languages.md."), language.gate
        with suppress(ImportError, AttributeError):
            stack.enter_context(patched((resolve_name(owner), method, closed)))


@contextmanager
def stand_in_languages() -> Iterator[None]:
    with ExitStack() as stack:
        for it in LANGUAGES:
            stack.enter_context(when_imported(it.package, partial(_take_over, stack, it)))
        yield
