"""The versions of PyTorch and Triton that the tests cover, and what to say of the others."""

from importlib.metadata import version
from pathlib import Path
from traceback import walk_tb

from warpproof.findings import Stop

_TESTED = {"torch": ((2, 9), (2, 13)), "triton": ((3, 5), (3, 9))}
_FRONTEND = Path(__file__).parents[1]


def mismatch(package: str, error: BaseException) -> Stop | None:
    """Puts an error down to the package's version, if that is an untested one."""
    oldest, newest = _TESTED[package]
    if oldest <= tuple(map(int, version(package).split(".")[:2])) <= newest:
        return None
    tested = " to ".join("{}.{}".format(*it) for it in (oldest, newest))
    message = f"{package} {version(package)} works otherwise than warpproof expects: {error}"
    return Stop("unsupported", message, advice=f"Install a version from {tested}.")


def behind(error: BaseException) -> Stop | None:
    """The same, for an error of our stand-ins that is the kind which a changed interface gives."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    folder = Path(frame.f_code.co_filename).parent
    is_of_a_name = isinstance(error, AttributeError | ImportError | KeyError | TypeError)
    packages = [it for it in _TESTED if folder.is_relative_to(_FRONTEND / it)]
    return mismatch(packages[0], error) if is_of_a_name and packages else None
