"""Encodings, the case of suffixes, and locales."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
import torch

import warpproof
from tests import support
from tests.support.models import KERNEL, module, problem
from warpproof.runtime.text import read_text

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
CASE = """
[[case]]
name = "größe"
arrays = { x = "f32[1]:in" }
[[case.candidate]]
file = "größe.PTX"
block = [1]
params = ["ptr:x"]
"""


@pytest.mark.parametrize("suffix", [".py", ".PY", ".ptx"])
@pytest.mark.parametrize(
    ("data", "text"),
    [
        ("# é\r\nx\r\n".encode("utf-16") + b"\0", "# é\nx\n"),
        ("\ufeff# é\nx".encode("utf-16-be"), "# é\nx\n"),
        ("\ufeff# é\rx\n\x1a\0".encode(), "# é\nx\n"),
        ("# é\nx".encode("latin-1"), "# \ufffd\nx\n"),
        ("x\n\n\n# é".encode("latin-1"), "x\n\n\n# \ufffd\n"),
        ("# coding: nonesuch\n# é".encode(), "# coding: nonesuch\n# é\n"),
        ("# coding: hex\n# é".encode(), "# coding: hex\n# é\n"),
    ],
)
def test_every_kind_of_file_is_read_alike(tmp_path, suffix, data, text):
    (file := tmp_path / f"a{suffix}").write_bytes(data)
    assert read_text(file) == text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_triton_and_the_witness_read_what_we_read(tmp_path, monkeypatch, encoding):
    kernel = KERNEL.replace("    i = ", "    # größe\n    i = ")
    candidate = module("ModelNew", "größe = ord('€') - 8363\nreturn launch(x) + größe")
    text = f"# coding: cp1252\n{problem()}{kernel}{candidate}"
    (file := tmp_path / "model.PY").write_bytes(text.encode(encoding))
    witness = warpproof.compare(file, witness=(path := tmp_path / "witness.npz")).witness
    assert witness.candidate - witness.reference == 1
    monkeypatch.setattr(sys, "path", list(sys.path))
    with zipfile.ZipFile(path) as archive, warpproof.pretend_gpu(), torch.random.fork_rng([]):
        loader = archive.read("reproduce.py").decode().partition("\ntorch.manual_seed")[0]
        exec(loader, names := {})
    names["data"].close()
    assert "# größe" in names["files"][0]["twice"].fn.src


@pytest.mark.parametrize("settings", [ASCII, {"PYTHONIOENCODING": "ascii"}])
def test_names_pass_whatever_the_locale(tmp_path, settings):
    (tmp_path / "größe.PTX").write_text(support.module("", {"x": "f32[1]"}))
    (tmp_path / "fälle.TOML").write_text(CASE, encoding="utf-8")
    page = tmp_path / "größe.html"
    done = subprocess.run(
        [sys.executable, "-m", "warpproof", "verify", tmp_path, "--json", "--html", page],
        capture_output=True,
        env=os.environ | settings,
    )
    assert (done.returncode, json.loads(done.stdout)["name"]) == (0, "größe")
    assert "größe" in page.read_text(encoding="utf-8")
