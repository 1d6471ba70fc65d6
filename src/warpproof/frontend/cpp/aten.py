"""Declares the PyTorch operators that a file names, with the signatures of the installed headers.

All of them together take a minute and a half to compile. Each body here only asks Python.
"""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import torch

HEADERS = Path(torch.__file__).parent / "include"
_DEFINITION = re.compile(
    r"^// aten::(?P<overload>[\w.]+)\(.*\n"
    r"inline (?P<result>.+?) (?:Tensor::)?(?P<name>\w+)\((?P<parameters>.*)\)(?: const)? \{\n"
    r" +return at::_ops::\w+::call\((?P<arguments>.*)\);",
    re.MULTILINE,
)
_DECLARATION = re.compile(r"^  \S.* (\w+)\((.*)\) const;$", re.MULTILINE)
_DEFAULT = re.compile(r"=(\{[^}]*\}|[^,]*)")
_NOT_DECLARED = re.compile(
    r"Dimname|Storage|Stream|c10::List|QScheme|Quantizer|OptionalSym|SymBool"
)
"""Types that our headers lack."""
_ITSELF = "const_cast<Tensor&>(*this)"


@cache
def _functions() -> frozenset[str]:
    return frozenset(name.removesuffix(".h") for name in os.listdir(HEADERS / "ATen" / "ops"))


@cache
def _tensor_body() -> str:
    return (HEADERS / "ATen" / "core" / "TensorBody.h").read_text(encoding="utf-8")


def _definitions(text: str, names: set[str]) -> Iterator[re.Match[str]]:
    for match in _DEFINITION.finditer(text):
        if match["name"] in names and not _NOT_DECLARED.search(
            match["result"] + match["parameters"]
        ):
            yield match


def _body(match: re.Match[str], is_method: bool) -> str:
    arguments = ", ".join(
        filter(None, ['"operator"', f'"{match["overload"]}"', match["arguments"]])
    )
    if "&" not in match["result"]:
        return f"{{ return ask<{match['result']}>({arguments}); }}"
    changed = re.findall(r"(?<!const )at::Tensor & (\w+)", match["parameters"])
    changed = [_ITSELF] if is_method else changed or ["self"]
    result = f"{{{', '.join(changed)}}}" if changed[1:] else changed[0]
    return f"{{ ask({arguments}); return {result}; }}"


def declarations(names: set[str]) -> dict[str, str]:
    """The text of the two files that `tensor.h` includes."""
    declared = {
        (match[1], _DEFAULT.sub("", match[2])): match[0]
        for match in _DECLARATION.finditer(_tensor_body())
        if match[1] in names
    }
    methods, operators = [], []
    for match in _definitions(_tensor_body(), names):
        methods.append(declared[match["name"], match["parameters"]])
        head = f"inline {match['result']} Tensor::{match['name']}({match['parameters']}) const"
        operators.append(f"{head} {_body(match, True)}")
    for stem in sorted({re.sub(r"(_outf?|_)$", "", name) for name in names} & _functions()):
        text = (HEADERS / "ATen" / "ops" / f"{stem}.h").read_text(encoding="utf-8")
        for match in _definitions(text, names):
            head = f"inline {match['result']} {match['name']}({match['parameters']})"
            operators.append(f"{head} {_body(match, False)}")
    return {"methods.inc": "\n".join(methods), "operators.inc": "\n".join(operators)}
