"""Ballots and prefix counts, proved by decision diagrams."""

import random

import pytest
import torch

import warpproof as wp
from warpproof.graph.build import Graph
from warpproof.graph.terms import Terms
from warpproof.ir.operations import binary, extract, operation, pack
from warpproof.ir.types import S32, S64, U32, U64
from warpproof.prove.circuits import Circuits

NAMES = ["and", "or", "xor", "add", "sub", "mul", "shl", "shr", "eq", "lt", "le", "min", "max"]
OPERATIONS = [
    *(binary(name, type) for name in NAMES for type in (U32, S32)),
    *(operation("convert", *it) for it in ((S64, S32), (U64, U32), (U32, S64))),
    operation("popc", U32, U32),
    extract(32, 8, 8),
    pack(16),
]


@pytest.mark.parametrize("op", OPERATIONS, ids=repr)
def test_each_circuit_computes_its_operation(op):
    graph, draw = Graph(), random.Random(1)
    circuits = Circuits(Terms(graph))
    for _ in range(60):
        values = [draw.getrandbits(draw.choice([2, 6, it.bits])) for it in op.operands]
        word = circuits._applied(op, *map(circuits._word, values, op.operands))
        assert sum(bit << at for at, bit in enumerate(word)) == graph.apply(op, *values)


SOURCE = """
__global__ void serial(const float* x, TYPE* kept) {
  for (int i = 0, slot = 0; i < 12 && slot < 3; ++i)
    if (x[i] > 0.f) kept[slot++] = VALUE;
}

__global__ void parallel(const float* x, TYPE* kept) {
  int i = threadIdx.x;
  bool good = x[i] > 0.f;
  int slot = __popc(__ballot_sync(~0u, good) & ((1u << i) - 1));
  if (good && slot < 3) kept[slot] = VALUE;
}
"""


@pytest.mark.parametrize(
    ("dtype", "edit", "verdict"),
    [
        (torch.int32, ("", ""), "equivalent"),
        (torch.float32, ("", ""), "equivalent"),
        (torch.int32, ("good = x[i] > 0.f", "good = x[i] >= 0.f"), "different"),
        (torch.float32, ("if (good &&", "if (good && i < 11 &&"), "different"),
        (torch.int32, ("((1u << i) - 1)", "((1u << i) - 1) & ~4u"), "race"),
    ],
)
def test_a_compaction_that_keeps_the_order(tmp_path, dtype, edit, verdict):
    type, value = ("float", "x[i]") if dtype.is_floating_point else ("int", "i")
    text = SOURCE.replace("TYPE", type).replace("VALUE", value).replace(*edit)
    (source := tmp_path / "compact.cu").write_text(text)

    def host(name, threads):
        def compact(x):
            kept = torch.full((3,), -1, dtype=dtype, device="cuda")
            wp.kernel(source, name)[1, threads](x, kept)
            return kept

        return compact

    report = wp.compare(host("serial", 1), host("parallel", 12), torch.empty(12), timeout=20)
    assert report.verdict == verdict
