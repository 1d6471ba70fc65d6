"""`pytest --warpproof`. Without that flag it imports nothing more, and changes nothing."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("warpproof").addoption
    add("--warpproof", action="store_true", help="Simulate the GPU, and prove what tests compare.")
    add("--warpproof-arch", default="sm_80", metavar="ARCH", help="Default: sm_80.")
    for name, default, what in (("timeout", 300, "run"), ("proof-timeout", 60, "prove")):
        text = f"The time to {what} one test. Default: {default}."
        add(f"--warpproof-{name}", type=float, default=default, metavar="SECONDS", help=text)
    add("--warpproof-sarif", type=Path, metavar="FILE", help="Write the faults as SARIF.")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, Any]:
    early_config.addinivalue_line("markers", "warpproof_only_run: run it, and prove nothing")
    given = early_config.known_args_namespace
    if not given.warpproof:
        return (yield)
    from warpproof.findings import InputError
    from warpproof.frontend import require_torch
    from warpproof.options import Options

    try:
        require_torch()
        from warpproof.suites.hooks import Hooks
        from warpproof.suites.trials import Trial

        options = Options(arch=given.warpproof_arch, timeout=given.warpproof_timeout, mode="reals")
        hooks = Hooks(options, given.warpproof_proof_timeout, given.warpproof_sarif)
        trial = Trial("conftest.py", options)
    except InputError as error:
        raise pytest.UsageError(f"warpproof: {error}") from None
    early_config.pluginmanager.register(hooks)
    with trial.running():
        return (yield)
    raise pytest.UsageError(f"warpproof: while loading conftest.py: {trial.host.stop}")
