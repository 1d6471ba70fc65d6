import pytest

from warpproof.cli.logs import LOG
from warpproof.frontend.gcn import parser as gcn
from warpproof.frontend.ptx import lower as ptx
from warpproof.ir import library, verifier

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    """Keeps the tests out of the user's caches and logs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WARPPROOF_CACHE", "TRITON_CACHE_DIR", "TILELANG_CACHE_DIR", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_log():
    """A command that is invoked without `main` leaves the log open, and its flags set."""
    yield
    LOG.close()
    LOG.__init__()


@pytest.fixture(scope="session", autouse=True)
def verified_programs():
    """Every program that any test makes, in this process, must be well formed."""

    def checked(lower):
        def function(*arguments):
            program = lower(*arguments)
            assert verifier.problems(program) == []
            return program

        return function

    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((ptx, "lower"), (gcn, "lower"), (library, "recognised")):
            patch.setattr(module, name, checked(getattr(module, name)))
        yield
