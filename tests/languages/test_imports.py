"""A language may first be imported in the midst of a check. The other files import it before."""

import subprocess
import sys

import pytest

_SOFTMAXES = {
    "helion": "module.helion.kernel(module.row_softmax)",
    "tilelang": "module.row_softmax",
    "cute": "module.row_softmax",
    "numba": "module.row_softmax",
}
_SCRIPT = """
import importlib, torch, warpproof as wp

def candidate(x):
    module = importlib.import_module("tests.languages.test_{language}")
    return {softmax}(x)

wp.assert_equivalent(lambda x: x.softmax(1), candidate, torch.empty(2, 64))
"""


@pytest.mark.parametrize("language", _SOFTMAXES)
def test_a_first_import_inside_a_check(language):
    script = _SCRIPT.format(language=language, softmax=_SOFTMAXES[language])
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
