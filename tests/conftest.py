import pytest

from warpproof.cli.logs import LOG

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    """Keeps the tests out of the user's caches and logs."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("WARPPROOF_CACHE", "TRITON_CACHE_DIR", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_log():
    """A command that is invoked without `main` leaves the log open, and its flags set."""
    yield
    LOG.close()
    LOG.__init__()
