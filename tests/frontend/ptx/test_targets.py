"""A module is refused if its `.target` or `.version` lacks an instruction, as ptxas refuses it."""

import re
import subprocess
from pathlib import Path

import pytest
import torch

import warpproof
from tests import support
from warpproof import InputError
from warpproof.frontend.ptx import targets
from warpproof.frontend.ptx.parser import parse_text

R2, R4, F4 = "{%r, %r}", "{%r, %r, %r, %r}", "{%f, %f, %f, %f}"
D2, D4, F8 = "{%d, %d}", "{%d, %d, %d, %d}", "{%f, %f, %f, %f, %f, %f, %f, %f}"
BULK = "mbarrier::complete_tx::bytes"
INSTRUCTIONS = f"""
add.f16 %h, %h, %h
add.bf16x2 %r, %r, %r
add.s16x2 %r, %r, %r
add.f32x2 %a, %a, %a
add.f32.f16 %f, %h, %f
abs.f16 %h, %h
neg.bf16 %h, %h
fma.rn.bf16 %h, %h, %h, %h
fma.rn.relu.f16 %h, %h, %h, %h
fma.rn.oob.f16 %h, %h, %h, %h
tanh.approx.f32 %f, %f
tanh.approx.bf16 %h, %h
ex2.approx.f16 %h, %h
min.NaN.f32 %f, %f, %f
max.f16 %h, %h, %h
max.xorsign.abs.f32 %f, %f, %f
max.f32 %f, %f, %f, %f
max.relu.s32 %r, %r, %r
setp.lt.bf16 %p, %h, %h
set.lt.u32.f16 %r, %h, %h
dp4a.u32.u32 %r, %r, %r, %r
bmsk.clamp.b32 %r, %r, %r
lop3.or.b32 %r|%p, %r, %r, %r, 3, %p
cvt.pack.sat.u8.s32.b32 %r, %r, %r, %r
cvt.pack.sat.u4.s32.b32 %r, %r, %r, %r
cvt.rn.f16x2.f32 %r, %f, %f
cvt.rn.bf16.f32 %h, %f
cvt.f32.bf16 %f, %h
cvt.ftz.f32.bf16 %f, %h
cvt.rn.bf16.s32 %h, %r
cvt.rna.tf32.f32 %r, %f
cvt.rn.tf32.f32 %r, %f
cvt.rn.satfinite.tf32.f32 %r, %f
cvt.rn.satfinite.f16.f32 %h, %f
cvt.rn.satfinite.e4m3x2.f32 %h, %f, %f
cvt.rn.f16x2.e5m2x2 %r, %h
cvt.rn.satfinite.e2m3x2.f32 %h, %f, %f
cvt.rs.f16x2.f32 %r, %f, %f, %r
atom.global.add.f64 %d, [%a], %d
atom.global.add.noftz.f16x2 %r, [%a], %r
atom.global.cas.b16 %h, [%a], %h, %h
atom.gpu.global.add.u32 %r, [%a], %r
atom.acq_rel.cluster.global.add.u32 %r, [%a], %r
atom.global.exch.b128 %q, [%a], %q
red.global.add.noftz.bf16 [%a], %h
red.global.add.v4.f32 [%a], {F4}
ld.acquire.gpu.global.u32 %r, [%a]
ld.global.L1::evict_last.u32 %r, [%a]
ld.global.nc.L1::no_allocate.L2::128B.u32 %r, [%a]
ld.global.L2::256B.u32 %r, [%a]
ld.global.L2::cache_hint.u32 %r, [%a], %a
ld.global.v4.f64 {D4}, [%a]
ld.global.L2::evict_last.v8.f32 {F8}, [%a]
ld.global.b128 %q, [%a]
ld.relaxed.sys.global.b128 %q, [%a]
ld.mmio.relaxed.sys.global.u32 %r, [%a]
ld.shared::cta.u32 %r, [%r]
st.shared::cluster.u32 [%r], %r
st.async.weak.shared::cluster.{BULK}.u32 [%r], %r, [%r]
st.bulk.weak.shared::cta [%r], %a, 0
cvta.param.u64 %a, %a
prefetch.global.L2::evict_last [%a]
prefetch.tensormap [%a]
createpolicy.fractional.L2::evict_last.b64 %a
mapa.shared::cluster.u32 %r, %r, %r
cp.async.ca.shared.global [%r], [%a], 4
cp.async.cg.shared.global.L2::128B [%r], [%a], 16
cp.async.wait_all
cp.async.mbarrier.arrive.noinc.shared.b64 [%r]
cp.async.bulk.commit_group
cp.async.bulk.global.shared::cta.bulk_group [%a], [%r], 16
cp.async.bulk.shared::cluster.global.{BULK} [%r], [%a], 16, [%r]
cp.async.bulk.shared::cta.global.{BULK} [%r], [%a], 16, [%r]
cp.async.bulk.tensor.2d.shared::cta.global.{BULK} [%r], [%a, {R2}], [%r]
cp.async.bulk.tensor.2d.shared::cluster.global.{BULK}.cta_group::1 [%r], [%a, {R2}], [%r]
cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%a], [%r], 16
tensormap.replace.tile.rank.global.b1024.b32 [%a], %r
tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%a], [%r], 128
activemask.b32 %r
bar.cta.sync 0
barrier.cluster.arrive
barrier.cluster.wait.acquire
match.any.sync.b32 %r, %r, -1
redux.sync.add.s32 %r, %r, -1
redux.sync.max.f32 %f, %f, -1
nanosleep.u32 1
fence.acq_rel.gpu
fence.acquire.gpu
fence.release.cta
fence.proxy.alias
fence.proxy.async
fence.proxy.async.shared::cta
fence.mbarrier_init.release.cluster
fence.proxy.tensormap::generic.acquire.gpu [%a], 128
mbarrier.init.shared.b64 [%r], 1
mbarrier.arrive.shared.b64 %a, [%r]
mbarrier.arrive.shared.b64 %a, [%r], 2
mbarrier.arrive.noComplete.shared.b64 %a, [%r], 2
mbarrier.arrive.release.cta.shared.b64 %a, [%r]
mbarrier.arrive.relaxed.cta.shared.b64 %a, [%r]
mbarrier.arrive.expect_tx.shared.b64 %a, [%r], 2
mbarrier.expect_tx.relaxed.cta.shared.b64 [%r], 2
mbarrier.test_wait.parity.shared.b64 %p, [%r], 0
mbarrier.try_wait.shared.b64 %p, [%r], %a
griddepcontrol.wait
elect.sync %r|%p, -1
setmaxnreg.inc.sync.aligned.u32 232
wmma.load.a.sync.aligned.row.m16n16k16.s8 {R2}, [%a]
wmma.load.a.sync.aligned.row.m16n16k16.bf16 {R4}, [%a]
wmma.load.a.sync.aligned.row.m8n8k32.s4 {{%r}}, [%a]
wmma.store.d.sync.aligned.row.m16n16k8.f32 [%a], {F8}
mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {F4}, {R2}, {{%r}}, {F4}
mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {F4}, {R4}, {R2}, {F4}
mma.sync.aligned.m16n8k4.row.col.f32.tf32.tf32.f32 {F4}, {R2}, {{%r}}, {F4}
mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {F4}, {R4}, {R2}, {F4}
mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e5m2.f16 {R2}, {R4}, {R2}, {R2}
mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e3m2.e2m1.f32 {F4}, {R4}, {R2}, {F4}
mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {D2}, {{%d}}, {{%d}}, {D2}
mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {D4}, {D2}, {{%d}}, {D4}
mma.sp.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {F4}, {R2}, {R2}, {F4}, %r, 0
mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.f16.e4m3.e4m3.f16 {R2}, {R4}, {R4}, {R2}, %r, 0
ldmatrix.sync.aligned.m8n8.x2.shared.b16 {R2}, [%r]
ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {R2}, [%r]
stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r], {R2}
movmatrix.sync.aligned.m8n8.trans.b16 %r, %r
wgmma.fence.sync.aligned
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {F4}, %a, %a, %p, 1, 1, 0, 0
wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.s8 {R4}, %a, %a, %p
tcgen05.fence::before_thread_sync
mov.u32 %r, %cluster_ctarank
mov.u32 %r, %clusterid.x
mov.u32 %r, %aggr_smem_size
""".strip().split("\n")
FIRST_LINE = 6


def text(target, version, *instructions):
    registers = ".reg .pred %p; .reg .b16 %h; .reg .b32 %r; .reg .b64 %a; .reg .f32 %f;"
    registers += " .reg .f64 %d;" + " .reg .b128 %q;" * any("%q" in it for it in instructions)
    head = f".version {version}\n.target {target}\n.address_size 64\n.visible .entry k() {{"
    return "\n".join([head, registers, *(f"{it};" for it in instructions), "ret; }\n"])


def refusal(target, version, instruction):
    try:
        targets.check_target(parse_text(text(target, version, instruction), Path("k.ptx")))
    except InputError as error:
        return str(error)
    return None


def refused_by_ptxas(file, target, version, instructions):
    file.write_text(text(target, version, *instructions))
    arch = target if int(re.sub(r"\D", "", target)) >= 75 else "sm_75"
    command = ["ptxas", f"-arch={arch.replace('sm', 'compute')}", "-o", f"{file}.out", file]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    lines = {int(it) for it in re.findall(r"line (\d+); error", log)}
    return {it for line, it in enumerate(instructions, FIRST_LINE) if line in lines}


@pytest.mark.nvcc
@pytest.mark.parametrize(
    ("target", "version"),
    [
        *((f"sm_{it}", "9.0") for it in (50, 53, 60, 61, 70, 72, 75, 80, 86, 89, 90, 100, 120)),
        *((f"sm_{it}", "9.0") for it in ("90a", "100f", "100a", "103a", "110a", "120f", "121a")),
        *(("sm_75", it) for it in ("6.3", "6.4", "6.5")),
        *(("sm_86", f"7.{it}") for it in range(1, 9)),
        *(("sm_90a", f"8.{it}") for it in range(9)),
        *[("sm_80", "7.0"), ("sm_89", "8.0"), ("sm_90", "7.8"), ("sm_100a", "8.6")],
    ],
)
def test_the_table_agrees_with_ptxas(tmp_path, target, version):
    theirs = refused_by_ptxas(tmp_path / "k.ptx", target, version, INSTRUCTIONS)
    assert {it for it in INSTRUCTIONS if refusal(target, version, it)} == theirs


@pytest.mark.parametrize(
    ("target", "version", "instruction", "message"),
    [
        ("sm_90", "8.8", "wgmma.fence.sync.aligned", "needs sm_90a, but the target is sm_90;"),
        ("sm_100a", "8.8", "wgmma.fence.sync.aligned", "pass `--arch sm_90a`"),
        ("sm_75", "8.8", "cp.async.bulk.commit_group", "needs sm_90 or later"),
        ("sm_80, debug", "8.8", "elect.sync %r|%p, -1", "k.ptx:6: `elect.sync` needs sm_90"),
        ("sm_80", "8.8", "mov.u32 %r, %clusterid.x", "`%clusterid.x` needs sm_90"),
        ("sm_90", "7.8", "elect.sync %r|%p, -1", "needs `.version 8.0` or later, not 7.8"),
        ("sm_90a", "7.8", "ret", "`.target sm_90a` needs `.version 8.0`"),
        ("debug", "8.8", "ret", "no `.target` names an architecture"),
    ],
)
def test_the_message_says_what_to_change(target, version, instruction, message):
    assert message in refusal(target, version, instruction)


@pytest.mark.parametrize("command", [warpproof.analyze, warpproof.run, warpproof.prove_bounds])
def test_no_thread_need_reach_the_instruction(tmp_path, command):
    module = support.module("ret; griddepcontrol.wait;", {"x": "f32[1]"})
    (file := tmp_path / "k.ptx").write_text(module.replace("sm_90a", "sm_80"))
    with pytest.raises(InputError, match="griddepcontrol"):
        command(file, block=1, arrays=["x=f32[1]:in"], params=["ptr:x"])


def test_inline_assembly_needs_the_right_arch(tmp_path):
    file = tmp_path / "k.cu"
    file.write_text('__global__ void k() {\n  asm volatile("wgmma.fence.sync.aligned;");\n}\n')
    with pytest.raises(InputError, match=r"k\.cu:2.*--arch sm_90a"):
        warpproof.analyze(file, block=128, arch="sm_90")
    assert warpproof.analyze(file, block=128, arch="sm_90a").verdict == "clean"


@pytest.mark.parametrize(
    ("target", "arch", "verdict"),
    [
        ("sm_75", "sm_80", "equivalent"),
        ("sm_90a", "sm_90", "equivalent"),
        ("sm_89", "sm_86", "unable-to-launch"),
        ("sm_90a", "sm_80", "unable-to-launch"),
        ("sm_100f", "sm_90", "unable-to-launch"),
        ("sm_80", "gfx942", "unable-to-launch"),
    ],
)
def test_a_file_loads_only_on_a_gpu_that_has_its_target(tmp_path, target, arch, verdict):
    body = "ld.global.f32 %f0, [%x]; st.global.f32 [%y], %f0;"
    module = support.module(body, {"x": "f32[1]", "y": "f32[1]"})
    (file := tmp_path / "k.ptx").write_text(module.replace("sm_90a", target))

    def copy(x):
        warpproof.kernel(file)[1, 1](x, y := torch.empty_like(x))
        return y

    assert warpproof.compare(torch.clone, copy, torch.empty(1), arch=arch).verdict == verdict
