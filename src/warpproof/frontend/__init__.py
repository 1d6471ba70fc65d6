"""From the user's kernels and host code to `ir` programs and their launches."""

from importlib.util import find_spec

from warpproof.findings import InputError


def require_torch() -> None:
    if find_spec("torch") is None:
        raise InputError("this needs PyTorch: run pip install '.[triton]' in warpproof's folder")
