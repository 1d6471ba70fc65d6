"""The `probe` command."""

import importlib
import importlib.util
import math
import re
import sys
from functools import reduce
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click import argument, option

from warpproof.cli.flags import json_flag
from warpproof.cli.logs import LOG
from warpproof.cli.terminal import progress_shown
from warpproof.findings import InputError
from warpproof.frontend import require_torch
from warpproof.report import text as render
from warpproof.runtime.streams import output_to_standard_error

if TYPE_CHECKING:
    from warpproof.tune.probing import Probe

_MOST_ELEMENTS, _WIDEST_VALUE = 1 << 28, 72


@click.command()
@argument("function")
@argument("examples", nargs=-1, required=True, metavar="ARRAY [ARRAY]")
@option("--device", metavar="DEVICE", help="Pass PyTorch tensors on it, and not NumPy arrays.")
@option("--arch", metavar="ARCH", help="Whose tensor cores it uses. Default: the device's, or any.")
@option("--seed", type=click.IntRange(0), default=0, help="For the random inputs.")
@option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Default 600; 0 for none.")
@json_flag
def probe(
    function: str, examples: tuple[str, ...], device: str | None, as_json: bool, **options: Any
) -> None:
    """Find, by testing it, the order in which a closed sum or matrix product adds.

    FUNCTION is MODULE:NAME or FILE.py:NAME, and is run. An ARRAY reads like f32[64,512].
    """
    from warpproof.tune import probing

    with output_to_standard_error(), progress_shown() as progress:
        arrays = [_example(it, device) for it in examples]
        found = probing.probe(_function(function), *arrays, progress=progress, **options)
    LOG.record(f"{function}: {found.verdict}: {found.summary}")
    print(msgspec.json.encode(found).decode() if as_json else _text(found))
    sys.exit(found.status)


def _example(text: str, device: str | None) -> Any:
    from warpproof.tune.black_box import DTYPES

    match = re.fullmatch(r"(\w+)\[(\d{1,12}(?:,\d{1,12}){0,7})\]", text.replace(" ", ""))
    if not match or match[1] not in DTYPES:
        raise InputError(f"`{text}` should read like f32[64,512], with one of {' '.join(DTYPES)}")
    dtype, shape = DTYPES[match[1]], tuple(map(int, match[2].split(",")))
    if math.prod(max(it, 1) for it in shape) > _MOST_ELEMENTS:
        raise InputError(f"`{text}` is past the limit of {_MOST_ELEMENTS:,} elements")
    if device is None:
        import ml_dtypes
        import numpy as np

        return np.zeros(shape, getattr(ml_dtypes, dtype, dtype))
    require_torch()
    import torch

    try:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
    except Exception as error:  # each back end has its own
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"cannot make a tensor on `{device}`: {reason}") from None


def _function(text: str) -> Any:
    place, _, name = text.rpartition(":")
    if not (place and name):
        raise InputError(f"`{text}` should read like numpy:sum or library.py:matmul")
    try:
        is_file = place.lower().endswith(".py")
        module = _file(Path(place)) if is_file else importlib.import_module(place)
        return reduce(getattr, name.split("."), module)
    except (Exception, SystemExit) as error:
        raise InputError(f"cannot load `{text}`: {type(error).__name__}: {error}") from None


def _file(path: Path) -> ModuleType:
    loader = SourceFileLoader("warpproof_probed", str(path))  # whatever the suffix's case
    spec = importlib.util.spec_from_file_location(loader.name, path, loader=loader)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    loader.exec_module(module)
    return module


def _text(found: "Probe") -> str:
    from warpproof.tune.orders import drawing

    lines = []
    if found.order is not None:
        lines += render.tree_lines(drawing(found.terms, found.order))
    fields = msgspec.structs.asdict(found.descriptor) if found.descriptor else {}
    for name, value in fields.items():
        text = msgspec.json.encode(value).decode().replace('"', "") or "any"
        text = text if len(text) <= _WIDEST_VALUE else f"{text[:_WIDEST_VALUE]}..."
        lines.append(f"{name:17} {text}" + "  (undecided)" * (name in found.undecided))
    lines.append(f"calls: {found.calls:,}")
    return "\n  ".join([f"{found.verdict}: {found.summary}", *lines])
