"""How languages are taken over. `tests/languages` has the tests that need one installed."""

import sys
from importlib import import_module

import pytest
import torch

import warpproof as wp
from warpproof.frontend.imports import when_imported


@pytest.fixture
def old_helion(tmp_path, monkeypatch):
    """A package of that name, with none of the insides that we stand in for."""
    (tmp_path / "helion.py").write_text(
        "class Kernel:\n    def __call__(self, x):\n        return x\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("helion", None)


def test_a_module_is_acted_on_when_it_is_imported_or_if_it_was(old_helion):
    seen = []
    with when_imported("helion", seen.append):
        assert not seen
        module = import_module("helion")
        assert seen == [module]
    with when_imported("helion", seen.append):
        assert seen == [module, module]


def test_a_language_that_is_not_used_is_not_imported(old_helion):
    wp.assert_equivalent(torch.neg, lambda x: -x, torch.empty(3))
    assert "helion" not in sys.modules


def test_an_unknown_version_stops_only_the_code_that_calls_it(old_helion):
    kernel = import_module("helion").Kernel()
    wp.assert_equivalent(torch.neg, lambda x: -x, torch.empty(3))
    report = wp.analyze(kernel, torch.empty(3))
    assert report.verdict == "unsupported" and "this version of `helion`" in report.summary
    assert kernel(1) == 1
