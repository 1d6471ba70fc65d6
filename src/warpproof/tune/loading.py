"""Gives a command the function that `FILE.py:NAME` names, and examples for it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from warpproof.findings import InputError
from warpproof.frontend import require_torch
from warpproof.launch import arg_syntax


def _example(text: str, number: int) -> Any:
    import torch

    from warpproof.frontend.torch.heap import MAX_ELEMENTS, TYPE_NAMES

    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    array = arg_syntax.array(f"input{number}", f"{text}:in")
    if array.length > MAX_ELEMENTS:
        raise InputError(f"`{text}` is past the limit of {MAX_ELEMENTS:,} elements")
    dtype = next(it for it, name in TYPE_NAMES.items() if name == array.type)
    return torch.empty(array.shape, dtype=dtype, device="meta")


@contextmanager
def subject(text: str, inputs: Sequence[str], arch: str) -> Iterator[tuple[Any, list[Any]]]:
    """Text that names no function is a file, and stays as it is."""
    file, _, name = text.rpartition(":")
    if not file.lower().endswith(".py"):
        yield text, list(inputs)
        return
    require_torch()
    from warpproof.frontend.kernelbench.model_files import ModelFile
    from warpproof.runtime.streams import output_to_standard_error
    from warpproof.subjects.models import users_code

    examples = [_example(it, number) for number, it in enumerate(inputs, 1)]
    with output_to_standard_error(), ExitStack() as stack:
        source = ModelFile(Path(file))
        with users_code(arch):
            names = stack.enter_context(source.loaded({}))
        if not callable(names.get(name)):
            raise InputError(f"{file}: the file does not define a function `{name}`")
        yield names[name], examples
