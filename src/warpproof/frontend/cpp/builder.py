"""Takes the place of the builder in `torch.utils.cpp_extension`, once something imports that."""

import inspect
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from types import ModuleType
from typing import Any

from warpproof.findings import Stop
from warpproof.frontend.imports import when_imported
from warpproof.frontend.torch.patches import patched

_NAME = "torch.utils.cpp_extension"


@contextmanager
def stand_in_builder(arch: str, refuse: Callable[[Stop], None]) -> Iterator[None]:
    with ExitStack() as stack:

        def folder(*_: object) -> str:
            return stack.enter_context(tempfile.TemporaryDirectory(prefix="warpproof"))

        def take_over(module: ModuleType) -> None:
            original = inspect.unwrap(module._jit_compile)

            @wraps(original)
            def build(*args: Any, **kwargs: Any) -> Any:
                from warpproof.frontend.cpp import extensions

                given = inspect.signature(original).bind(*args, **kwargs).arguments
                is_inline = sys._getframe(1).f_code.co_name == "load_inline"
                return extensions.build(
                    given["name"], given["sources"], given, arch, refuse, is_inline
                )

            stand_ins = {
                "_jit_compile": build,
                "_get_build_directory": folder,
                "CUDA_HOME": module.CUDA_HOME or "/usr/local/cuda",
            }
            stack.enter_context(patched(*((module, *it) for it in stand_ins.items())))

        # The module is slow to import, and most checks never need it.
        with when_imported(_NAME, take_over):
            yield
