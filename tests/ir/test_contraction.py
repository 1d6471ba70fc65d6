"""What ptxas may fuse: the verdicts, and the analysis against ptxas itself."""

import random
import re
import subprocess
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl

import warpproof as wp
from tests.support import HEADER, compare, module
from warpproof.frontend.ptx.lower import program_as_written
from warpproof.frontend.ptx.parser import parse_text
from warpproof.ir.contraction import Contraction, is_loose_sum
from warpproof.ir.foresight import Foresight

ARRAYS = {"x": "f32[8]:in", "y": "f32[16]:out"}
N = {".param .u32 n": "int:1"}
SHARED = ".shared .align 4 .f32 slot; "
CALLEE = """.func (.param .f32 r) plus(.param .f32 p, .param .f32 q) {
.reg .f32 %a, %b; ld.param.f32 %a, [p]; ld.param.f32 %b, [q];
add.f32 %a, %a, %b;
st.param.f32 [r], %a; ret; }"""
START = """ld.global.v4.f32 {%f1, %f2, %f3, %f4}, [%x]; ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%x+16];
    ld.param.u32 %r9, [n]; setp.lt.u32 %p1, %t, %r9; mov.f32 %f9, %f4; .local .align 4 .f32 own;"""
MUL, ADD, HALF = "mul.f32 %f5, %f1, %f2;", "add.f32 %f9, %f5, %f3;", "0f3F000000"
DIRECT, ROUNDED = MUL + ADD, "mul.rn.f32 %f5, %f1, %f2; add.rn.f32 %f9, %f5, %f3;"
KEEP = "st.global.f32 [%y+4], %f5;"
OTHER = "mul.f32 %f6, %f3, %f4;"
THROUGH_MEMORY = f"{MUL} st.shared.f32 [slot], %f5; bar.sync 0; ld.shared.f32 %f5, [slot]; {ADD}"
QUOTIENT = "div.full.f32 %f5, %f1, %f2;"
PAIRS = "mul.f16x2 %r5, %r1, %r2; add.f16x2 %r6, %r5, %r3; mov.b32 %f9, %r6;"
HALVES = """mov.b32 {%h1, %h2}, %r1; mov.b32 {%h3, %h4}, %r2; mul.f16 %h5, %h1, %h3;
    mul.f16 %h6, %h2, %h4; mov.b32 %r5, {%h5, %h6}; add.f16x2 %r6, %r5, %r3; mov.b32 %f9, %r6;"""
CARRIED = f"""mov.f32 %f5, 0f80000000; mov.u32 %r8, 0; AGAIN: PRAGMA {ADD} {MUL}
    add.u32 %r8, %r8, 1; setp.lt.u32 %p2, %r8, 2; @%p2 bra AGAIN;"""


def kernel(body):
    return f"{START} {body} st.global.f32 [%y], %f9;".replace("; ", ";\n")


def bits(first, second, parameters=N):
    bodies = (kernel(f"st.global.f32 [%y+4], %f1; {it}") for it in (first, second))
    return compare(*bodies, ARRAYS, SHARED + CALLEE, parameters, mode="bits")


def stored_then_lost(use):
    return f"{use} st.global.f32 [%y+4], %f1;"


@pytest.mark.parametrize(
    ("original", "same", "near_miss"),
    [
        (DIRECT, "mul.f32 %f6, %f2, %f1; mov.f32 %f5, %f6; add.f32 %f9, %f3, %f5;", THROUGH_MEMORY),
        (ROUNDED, THROUGH_MEMORY, DIRECT),
        (ROUNDED, f"mul.rn.f32 %f5, %f1, %f2; shfl.sync.idx.b32 %f5, %f5, 0, 31, 1; {ADD}", f"{MUL} shfl.sync.idx.b32 %f5, %f5, 0, 31, 1; {ADD}"),
        (ROUNDED, f"ld.global.f32 %f1, [%x_t]; {MUL} shfl.sync.idx.b32 %f5, %f5, 0, 31, 1; {ADD}", f"{MUL} st.local.f32 [own], %f5; ld.local.f32 %f5, [own]; {ADD}"),
        (ROUNDED, f"{MUL} add.rn.f32 %f9, %f5, %f3;", f"{MUL} mov.b64 %rd1, {{%f5, %f4}}; mov.b64 {{%f5, %f6}}, %rd1; {ADD}"),
        (DIRECT, f"{DIRECT} max.f32 %f6, %f5, %f4;", stored_then_lost(DIRECT + KEEP)),
        (stored_then_lost(DIRECT + KEEP), stored_then_lost(f"{MUL} {KEEP} {ADD}"), stored_then_lost(f"{DIRECT} neg.f32 %f5, %f5; {KEEP}")),
        (stored_then_lost(DIRECT + KEEP), stored_then_lost(f"{MUL} {KEEP} {ADD}"), f"{DIRECT} abs.f32 %f6, %f5; st.local.f32 [own], %f6;"),
        (DIRECT, f"{DIRECT} setp.eq.u32 %p2, 0, 1; @%p2 {KEEP}", f"{MUL} @%p1 {ADD}"),
        (stored_then_lost(DIRECT + KEEP), f"{MUL} selp.f32 %f5, %f5, %f4, %p1; {ADD}", f"{MUL} setp.eq.u32 %p2, 1, 1; selp.f32 %f5, %f5, %f4, %p2; {ADD}"),
        (DIRECT, f"{MUL} ld.global.f32 %f3, [%x+8]; {ADD}", f"{MUL} membar.gl; {ADD}"),
        (f"div.rn.f32 %f3, %f3, %f4; {DIRECT}", f"div.rn.f32 %f3, %f3, %f4; {OTHER} {DIRECT}", f"{MUL} div.rn.f32 %f3, %f3, %f4; {ADD}"),
        (DIRECT, f"{OTHER} {DIRECT}", f"{MUL} {{ .param .f32 a; .param .f32 b; .param .f32 c; st.param.f32 [a], %f5; st.param.f32 [b], %f3; call (c), plus, (a, b); ld.param.f32 %f9, [c]; }}"),
        (f"{MUL} {OTHER} add.f32 %f9, %f5, %f6;", f"{OTHER} {MUL} add.f32 %f9, %f5, %f6;", f"{MUL} {OTHER} add.f32 %f9, %f6, %f5;"),
        (QUOTIENT + ADD, f"{QUOTIENT} add.f32 %f9, %f3, %f5;", f"{QUOTIENT} add.rn.f32 %f9, %f5, %f3;"),
        (f"{MUL} mul.f32 %f9, %f5, {HALF};", f"{MUL} mul.rn.f32 %f9, {HALF}, %f5;", f"mul.rn.f32 %f5, %f1, %f2; mul.f32 %f9, %f5, {HALF};"),
        (PAIRS, PAIRS.replace("%r1, %r2", "%r2, %r1"), HALVES),
        (CARRIED.replace("PRAGMA", ""), CARRIED.replace("PRAGMA", "// the same\n"), CARRIED.replace("PRAGMA", '.pragma "nounroll";')),
        (DIRECT, f"{MUL} mov.f32 %f7, %f3; add.f32 %f9, %f5, %f7;", "fma.rn.f32 %f9, %f1, %f2, %f3;"),
    ],
)  # fmt: skip
def test_a_product_matches_only_one_in_its_own_situation(original, same, near_miss):
    report = bits(original, same)
    assert report.verdict == "bit-identical" and not report.warnings
    assert bits(near_miss, near_miss).verdict == "bit-identical"
    for report in (bits(original, near_miss), bits(near_miss, original)):
        assert report.verdict == "unknown" and "ptxas may fuse" in report.summary


def test_the_finding_has_both_lines_and_advice():
    finding = bits(f"{MUL} {ADD}", THROUGH_MEMORY).finding
    assert [it.location.text for it in finding.events] == [ADD, ADD]
    assert "__fmul_rn" in finding.advice


def test_another_tree_differs_whatever_ptxas_does():
    report = bits(DIRECT, "mul.f32 %f5, %f1, %f3; add.f32 %f9, %f5, %f2;")
    assert report.verdict == "bits-differ"


def test_a_product_of_parameters_is_fused_too():
    parameters = N | {".param .f32 s": "float:1.1"}
    square, product = "ld.param.f32 %f1, [s]; mul.f32 %f5, %f1, %f1;", "0f3F9AE148"
    assert bits(f"{square} add.rn.f32 %f9, %f5, %f3;", f"add.f32 %f9, {product}, %f3;", parameters).verdict == "bit-identical"  # fmt: skip
    assert (
        bits(square + ADD, f"add.f32 %f9, {product}, %f3;", parameters).verdict != "bit-identical"
    )


def test_two_threads_that_fuse_differently_do_not_store_one_value():
    body = kernel(f"@%p1 bra ONE; {ROUNDED} bra DONE; ONE: {DIRECT} DONE:")
    report = compare(body, body, ARRAYS, parameters=N, mode="bits", block=2)
    assert report.verdict in ("unknown", "race")


@triton.jit
def shifted_quotient(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at) / n + 0.3)


def launcher(BLOCK=32, **options):
    def launch(x):
        y = torch.empty_like(x)
        shifted_quotient[(len(x) // BLOCK,)](x, y, 7, BLOCK, num_warps=1, **options)
        return y

    return launch


@pytest.mark.parametrize(
    ("options", "verdict"),
    [
        ({"BLOCK": 128}, "bit-identical"),
        ({"enable_fp_fusion": False}, "unknown"),
        ({"ptx_options": "--opt-level 0"}, "unknown"),
    ],
)
def test_what_triton_tells_ptxas_counts(options, verdict):
    sides = launcher(enable_fp_fusion=True), launcher(**{"enable_fp_fusion": True} | options)
    assert wp.compare(*sides, torch.empty(128), mode="bits").verdict == verdict
    found = wp.classes(lambda x, at: sides[at](x), [{"at": 0}, {"at": 1}], torch.empty(128))
    assert len(found.classes) == 1 + (verdict == "unknown")


def test_a_row_that_ptxas_may_round_otherwise_is_not_invariant():
    def by_size(x):
        return launcher(enable_fp_fusion=len(x) == 1)(x.flatten()).view(x.shape)

    x = torch.empty(2, 32)
    assert wp.batch_invariant(by_size, x, sizes=[2, 3]).verdict == "bit-identical"
    assert wp.batch_invariant(by_size, x, sizes=[1, 2]).verdict == "unknown"


def random_body(coin):
    """Each instruction has operands of its own, so that no two can be merged."""
    lines, values, fresh, is_paired = [], [], iter(range(20, 512)), False
    base = coin.choice(["%x", "%x_t", "%x_t", "%rd9"])
    lines.append("shr.u32 %r8, %t, 5; mad.wide.u32 %rd9, %r8, 4, %x;")

    def loaded():
        number = next(fresh)
        lines.append(f"ld.volatile.global.f32 %f{number}, [{base}+{4 * number}];")
        return f"%f{number}"

    for step in range(coin.randrange(3, 9)):
        made = f"%f{next(fresh)}"
        a, b = (coin.choice(values[-3:]) if values and coin.random() < odds else None for odds in (0.9, 0.3))  # fmt: skip
        kind = coin.choice(["mul", "mul", "add", "add", "add", "sub", "one", "other", "other"] if a else ["mul"])  # fmt: skip
        if kind == "mul":
            lines.append(f"mul{coin.choice(['', '', '', '', '.rn', '.ftz'])}.f32 {made}, {loaded()}, {loaded()};")  # fmt: skip
        elif kind == "one":
            lines.append(f"{coin.choice(['mov', 'mov', 'neg', 'neg.ftz', 'abs'])}.f32 {made}, {a};")
        elif kind == "other":
            lines.append(coin.choice([
                f"max.f32 {made}, {a}, {loaded()};", f"selp.f32 {made}, {a}, {loaded()}, %p1;",
                f"setp.lt.u32 %p2, %t, 2048; selp.f32 {made}, {a}, {loaded()}, %p2;",
                f"shfl.sync.bfly.b32 {made}, {a}, 1, 31, -1;", f"membar.cta; mov.f32 {made}, {a};",
                f"st.shared.f32 [slot], {a}; ld.shared.f32 {made}, [slot];",
                f"@%p1 st.global.f32 [%y+{400 + 4 * step}], %f1; mov.f32 {made}, {a};",
                f"mul.f32 {made}, {a}, {coin.choice(['1.0', '-1.0', '0.5', '2.0', '3.0', loaded()])};",
                f"cvt.rn.f16.f32 %h1, {a}; cvt.f32.f16 {made}, %h1;", f"cvt.sat.f32.f32 {made}, {a};",
                f"setp.lt.f32 %p2, {a}, {coin.choice([a, '1.0'])}; selp.f32 {made}, {loaded()}, 2.0, %p2;",
                f"div.full.f32 {made}, {a}, {loaded()};", f"ex2.approx.f32 {made}, {a};",
                f"mov.f32 {made}, {loaded()}; @%p1 mov.f32 {made}, {a};",
                f"mov.b64 %rd1, {{{a}, %f1}}; mov.b64 {{{made}, %f2}}, %rd1;",
                f"mov.f32 {made}, {a}; L{step}: ld.volatile.u32 %r7, [%x]; setp.eq.u32 %p3, %r7, 7; @%p3 bra L{step};",
                f"st.local.f32 [own], {a}; ld.local.f32 {made}, [own];",
            ]))  # fmt: skip
        else:
            pair = coin.sample([a, b if b and b != a and not is_paired else loaded()], 2)
            is_paired |= b in pair
            flags = coin.choice(["", "", "", "", "", ".rn", ".ftz", ".sat"])
            lines.append(f"{kind}{flags}.f32 {made}, {', '.join(pair)};")
        values.append(made)
        if kind in ("add", "sub") or coin.random() < 0.15:
            lines.append(f"st.global.f32 [%y+{4 + 4 * step}], {made};")
    return kernel(" ".join(lines))


def fused_by_ptxas(texts, arch, folder):
    """For each kernel, how many FFMA it has that are not mere negations."""
    tools, source, binary = triton.knobs.nvidia, folder / "k.ptx", folder / "k.cubin"
    entries = (it.removeprefix(HEADER).replace(" k(", f" k{n}(") for n, it in enumerate(texts))
    source.write_text(f".version 8.0\n.target {arch}\n.address_size 64\n{SHARED}{''.join(entries)}")
    subprocess.run([tools.ptxas.path, "-arch", arch, source, "-o", binary], check=True)
    listing = subprocess.check_output([tools.nvdisasm.path, "-c", binary], text=True)
    found = dict(re.findall(r"\n\.text\.k(\d+):(.*?)(?=\n\.text\.|\Z)", listing, re.DOTALL))
    return [len(re.findall(r"FFMA.*, -?\|?R\d+\S* ;", found[str(n)])) for n in range(len(texts))]


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_ptxas_fuses_what_the_analysis_says(tmp_path, arch):
    coin, settled = random.Random(arch), 0
    texts = [module(random_body(coin), ARRAYS, parameters=N) for _ in range(150)]
    texts = [
        it.replace(")\n{", ") .reqntid 128\n{").replace("%ctaid.x, %ntid.x", "0, 0") for it in texts
    ]
    for text, count in zip(texts, fused_by_ptxas(texts, arch, tmp_path)):
        parsed = parse_text(text.replace(HEADER, HEADER + SHARED), Path("k.ptx"))
        program = program_as_written(parsed, parsed.entries[0])
        fates = Contraction(Foresight(program), program.assembly).fates
        doubtful = {user for (user, _), fate in fates.items() if fate == "open"}
        fused = {user for (user, _), fate in fates.items() if fate == "fused"} - doubtful
        fused = set(filter(is_loose_sum, fused))
        assert len(fused) <= count <= len(fused) + len(doubtful), text
        settled += bool(fused and not doubtful)
    assert settled > 20
