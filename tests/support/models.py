"""Writes problems and solutions in KernelBench's convention."""

import textwrap

HEADER = "import os, sys, torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n"
MAKERS = """
rows = 3
columns = 5
def get_inputs(): return [torch.rand(rows, columns)]
def get_init_inputs(): return [columns]
"""
KERNEL = """
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=[])
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)

def launch(x):
    y = torch.zeros_like(x)
    twice[(1,)](x, y, x.numel())
    return y
"""


def module(name, forward, init="pass"):
    forward, init = (textwrap.indent(it, " " * 8) for it in (forward, init))
    return (
        f"class {name}(nn.Module):\n    def __init__(self, n):\n        super().__init__()\n"
        f"{init}\n    def forward(self, x):\n{forward}\n"
    )


def problem(forward="return x * 2", init="pass", makers=MAKERS):
    return HEADER + module("Model", forward, init) + makers


def solution(forward="return x + x", init="pass", top=""):
    return f"{HEADER}{top}\n{module('ModelNew', forward, init)}"
