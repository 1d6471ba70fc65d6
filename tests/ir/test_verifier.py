"""The IR keeps orders, scopes and fences, and its verifier refuses what is malformed."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests import support
from warpproof.frontend.ptx.lower import program_of
from warpproof.frontend.ptx.parser import parse_text
from warpproof.ir import verifier
from warpproof.ir.instructions import Compute, Fence, Jump, Load, Order, order_of


def lowered(body):
    module = parse_text(support.module(body, {"x": "u32[4]"}), Path("k.ptx"))
    return program_of(module, module.entries[0])


@pytest.mark.parametrize(
    ("line", "order", "scope"),
    [
        ("ld.acquire.gpu.global.u32 %r1, [%x];", "acquire", "gpu"),
        ("st.release.cta.global.u32 [%x], 1;", "release", "cta"),
        ("atom.global.add.u32 %r1, [%x], 1;", "relaxed", "gpu"),
        ("red.release.sys.global.add.u32 [%x], 1;", "release", "sys"),
        ("fence.sc.cluster;", "sc", "cluster"),
        ("fence.gpu;", "acq_rel", "gpu"),
        ("membar.gl;", "sc", "gpu"),
    ],
)
def test_orders_and_scopes_survive_lowering(line, order, scope):
    program = lowered(line)
    (instr,) = filter(order_of, program.instructions())
    assert (order_of(instr), (instr if isinstance(instr, Fence) else instr.access).scope) == (
        order,
        scope,
    )
    assert program.has_fences == (order != "relaxed")


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        (Compute, lambda instr: replace(instr, operands=instr.operands[:1])),
        (Compute, lambda instr: replace(instr, results=(10**6,))),
        (Compute, lambda instr: Jump((), (), instr.location)),
        (Load, lambda instr: replace(instr, access=replace(instr.access, order=Order.ACQUIRE))),
        (Load, lambda instr: replace(instr, access=replace(instr.access, space="texture"))),
    ],
)
def test_a_malformed_instruction_is_found(kind, spoil):
    program = lowered("ld.global.u32 %r1, [%x_t]; add.u32 %r2, %r1, %t; st.global.u32 [%x], %r2;")
    body = program.blocks[0].body
    at = max(number for number, instr in enumerate(body) if isinstance(instr, kind))
    body[at] = spoil(body[at])
    assert len(verifier.problems(program)) == 1


def test_a_block_must_lead_somewhere():
    program = lowered("bar.sync 0;")
    program.blocks[0].successors = ()
    assert "successors" in verifier.problems(program)[0]
