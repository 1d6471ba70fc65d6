"""Writes a finding as a folder that reproduces it with no warpproof."""

import json
import re
import shutil
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import asdict

from warpproof.flesh.oracle import expect
from warpproof.flesh.program import Case
from warpproof.flesh.results import FleshFinding
from warpproof.flesh.targets import Target
from warpproof.flesh.trials import Limits, emitter_of, source_of

_RUNNERS = "warpproof.flesh.runners"
_IMPORT = re.compile(r"^from (warpproof[\w.]*) import (\w+)?", re.MULTILINE)
_STAND_IN = "from warpproof.findings import InputError", "from common import Missing as InputError"
_README = """\
{kind} in {target}: {symptom}

{version}
Test {test}, reduced from {original_blocks} blocks to {blocks}.
The test is {source}. Each thread writes the numbers of the blocks that it runs, then a hash.

{detail}

To see it again: python3 reproduce.py
That needs the compiler, and the Python packages that {runner}.py uses. test.json has the
compiler's options, the input and the expected output.
"""


def _standalone(module: str, files: dict[str, str]) -> None:
    """Adds the module, and those of ours that it imports, as files of one folder."""
    spec = find_spec(module)
    assert spec and spec.origin
    text = Path(spec.origin).read_text().replace(*_STAND_IN)

    def flattened(match: re.Match[str]) -> str:
        origin, name = match[1], match[2] or ""
        if origin in (_RUNNERS, "warpproof.vulkan.spirv"):
            _standalone(f"{origin}.{name}", files)
            return f"import {name}"
        _standalone(origin, files)
        return f"from {origin.rpartition('.')[2]} import {name}"

    files[f"{module.rpartition('.')[2]}.py"] = _IMPORT.sub(flattened, text)


def save(
    finding: FleshFinding, target: Target, version: str, limits: Limits, case: Case, original: Case
) -> None:
    expectation, suffix = expect(case), emitter_of(target).SUFFIX
    source, (launch,) = source_of(target, [(case, expectation)])
    test = {
        "runner": target.runner,
        "options": target.options,
        "environment": dict(target.environment),
        "limits": asdict(limits),
        "source": f"test{suffix}",
        "launch": launch._asdict(),
        "words_a_thread": expectation.trace_length,
        "expected": expectation.outputs,
    }
    fields = {**asdict(finding), **test, "original_blocks": len(original.program.blocks)}
    files = {
        "README.txt": _README.format(version=version, **fields),
        f"test{suffix}": source,
        f"original{suffix}": source_of(target, [(original, expect(original))])[0],
        "test.json": json.dumps(test) + "\n",
    }
    for module in ("reproduce", target.runner):
        _standalone(f"{_RUNNERS}.{module}", files)
    folder = Path(finding.folder)
    with TemporaryDirectory(dir=folder.parent) as scratch:  # it appears whole or not at all
        (draft := Path(scratch, "draft")).mkdir()
        for name, text in files.items():
            (draft / name).write_text(text, "utf-8", "replace")
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
