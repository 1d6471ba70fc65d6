"""What orders accesses besides barriers: proxies, whole warps, caches and dependent launches."""

import pytest

import warpproof as wp
from tests import support
from tests.support.protocols import (
    DONE,
    DONE_READING,
    PUT,
    READ,
    WRITE,
    arrive,
    fetch,
    first,
    init,
    split,
    table,
    verdict,
    wait,
)

FENCE, SYNC = "fence.proxy.async;", "bar.sync 0;"
STORE = first(PUT + DONE)
COPY = "cp.async.ca.shared.global [%mine], [%x_t], 4;"
LAST = "setp.eq.u32 %p5, %t, 63;"
GLOBAL = "st.global.u32 [%y_t], %t;"
FETCH = fetch(source="%y") + wait()


@table(
    [
        ("writers fence", WRITE + FENCE + SYNC + STORE, "clean"),
        ("the issuer fences", WRITE + SYNC + first(FENCE + PUT + DONE), "clean"),
        ("a third thread", WRITE + SYNC + LAST + "@%p5 " + FENCE + SYNC + STORE, "clean"),
        ("no fence", WRITE + SYNC + STORE, "race"),
        ("before the write", FENCE + WRITE + SYNC + STORE, "race"),
        ("the issuer, too early", WRITE + first(FENCE) + SYNC + STORE, "race"),
        ("a third, unheard of", WRITE + SYNC + LAST + "@%p5 " + FENCE + STORE, "race"),
        ("another space", WRITE + "fence.proxy.async.global;" + SYNC + STORE, "race"),
        ("an ordinary fence", WRITE + "fence.sc.gpu;" + SYNC + STORE, "race"),
        ("first lap only", WRITE + FENCE + 2 * (SYNC + STORE + SYNC + WRITE), "race"),
        ("every lap", 3 * (WRITE + FENCE + SYNC + STORE + SYNC), "clean"),
        ("after cp.async", COPY + "cp.async.wait_all;" + FENCE + SYNC + STORE, "clean"),
        ("before its wait", COPY + FENCE + "cp.async.wait_all;" + SYNC + STORE, "race"),
        ("reads need none", WRITE + FENCE + SYNC + READ + SYNC + STORE, "clean"),
        ("global", init(1) + GLOBAL + FENCE + SYNC + FETCH, "clean"),
        ("global, unfenced", init(1) + GLOBAL + "fence.proxy.async.shared::cta;" + SYNC + FETCH, "race"),
        ("by an mbarrier", init(64) + WRITE + FENCE + arrive() + first(wait() + PUT + DONE), "clean"),
        ("after the arrival", init(64) + WRITE + arrive() + FENCE + first(wait() + PUT + DONE), "race"),
    ]
)  # fmt: skip
def test_a_proxy_fence_must_lie_between_the_two_accesses(body, expected):
    assert verdict(body) == expected


@table(
    [
        ("waits for its reads", WRITE + FENCE + SYNC + first(PUT + DONE_READING), "clean"),
        ("only commits", WRITE + FENCE + SYNC + first(PUT + "cp.async.bulk.commit_group;"), "race"),
        ("another thread waits", init(1) + fetch() + split("", wait()), "clean"),
        ("a load that nobody awaits", init(1) + fetch(), "race"),
    ]
)
def test_a_block_must_outlast_its_bulk_copies(body, expected):
    assert verdict(body) == expected


ROW = "and.b32 %r1, %t, 7; mad.lo.u32 %r1, %r1, 16, %r9;"
LOAD = ROW + "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r2}, [%r1];"
PLAIN_LOAD = LOAD.replace(".trans", "")
SAVE = ROW + "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r1], {%t};"


@table(
    [
        ("after the lanes' stores", WRITE + LOAD, "clean"),
        ("before them", WRITE + "bar.warp.sync -1;" + LOAD + WRITE, "clean"),
        ("a store, then the lanes' loads", SAVE + READ, "clean"),
        ("no barrier for others", WRITE + LOAD + READ, "race"),
        ("nor for the lane that it gave a word", WRITE + PLAIN_LOAD + READ, "race"),
    ]
)
def test_only_a_matrix_access_itself_is_ordered_with_its_warp(body, expected):
    assert verdict(body, block=32) == expected


@table(
    [
        ("one lane speaks for the warp", init(1) + split(SAVE + first(arrive()), wait() + LOAD), "clean"),
        ("but not for its own stores", init(1) + split(WRITE + first(arrive()), wait() + LOAD), "race"),
        ("another warp", split(SAVE, LOAD), "race"),
    ]
)  # fmt: skip
def test_a_matrix_access_counts_as_every_lanes(body, expected):
    assert verdict(body) == expected


MULTIPLY = (
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%f0,%f1,%f2,%f3}, "
    "{%r20,%r21,%r22,%r23}, %rd1, 1, 1, 1, 0;"
)
ARRIVE = "wgmma.fence.sync.aligned;"
AWAIT = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
ZERO = "".join(f"mov.f32 %f{n}, 0f00000000; mov.b32 %r2{n}, 0;" for n in range(4))
TILE = WRITE + FENCE + SYNC + "cvt.u64.u32 %rd1, %r9; bfe.u64 %rd1, %rd1, 4, 14;"
SCALE, RELOAD = "mul.f32 %f1, %f1, %f1;", "ld.global.b32 %r21, [%x];"


@table(
    [
        ("fenced", ZERO + ARRIVE + MULTIPLY + MULTIPLY + AWAIT, "clean"),
        ("constants after the fence", ARRIVE + ZERO + MULTIPLY + AWAIT, "clean"),
        ("never", ZERO + MULTIPLY + AWAIT, "race"),
        ("scaled", ZERO + ARRIVE + MULTIPLY + AWAIT + SCALE + MULTIPLY + AWAIT, "race"),
        ("scaled, fenced", ZERO + 2 * (SCALE + ARRIVE + MULTIPLY + AWAIT), "clean"),
        ("scaled after the fence", ZERO + ARRIVE + SCALE + MULTIPLY + AWAIT, "race"),
        ("A loaded after the fence", ZERO + ARRIVE + RELOAD + MULTIPLY + AWAIT, "race"),
        ("zeroed again", ARRIVE + 2 * (ZERO + MULTIPLY + AWAIT), "race"),
    ]
)
def test_wgmma_needs_its_fence(body, expected):
    assert verdict(TILE + body, block=128) == expected


def test_wgmma_needs_a_proxy_fence():
    body = TILE.replace(FENCE, "") + ZERO + ARRIVE + MULTIPLY + AWAIT
    assert verdict(body, block=128) == "race"


CACHED, PLAIN = "ld.global.nc.u32 %r1, [%x{}];", "st.global.u32 [%x], %r1;"
EITHER = "ld.global.u32 %r1, [%y]; setp.eq.u32 %p1, %r1, 0;"


@table(
    [
        ("read, then written", CACHED.format("") + PLAIN, "clean"),
        ("written, then read", CACHED.format("") + PLAIN + CACHED.format(""), "race"),
        ("another element", CACHED.format("") + PLAIN + CACHED.format("+4"), "clean"),
        ("on other inputs", EITHER + "@%p1 " + PLAIN + "@!%p1 " + CACHED.format(""), "clean"),
        ("on some inputs", EITHER + "@%p1 " + PLAIN + CACHED.format(""), "race"),
    ]
)
def test_the_read_only_cache_does_not_see_the_kernels_stores(body, expected):
    assert support.analyze(body, {"x": "u32[2]:inout", "y": "u32[1]:in"}).verdict == expected


@pytest.mark.parametrize(("load", "expected"), [("ld.global.nc", "race"), ("ld.global", "clean")])
def test_no_barrier_orders_a_cached_load_before_another_threads_store(load, expected):
    body = f"{load}.u32 %r1, [%x_t+4]; bar.sync 0; st.global.u32 [%x_t], %r1;"
    assert support.analyze(body, {"x": "u32[65]:inout"}, block=64).verdict == expected


GO, HOLD = "griddepcontrol.launch_dependents;", "griddepcontrol.wait;"
MAKE, USE = "st.global.u32 [%y_t], %t;", "ld.global.u32 %r1, [%y_t];"
PEEK, CLOBBER = "ld.global.u32 %r1, [%x_t];", "st.global.u32 [%x_t], 1;"
ONE = "setp.eq.u32 %p1, %t, 0; @%p1 " + HOLD


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ([GO + MAKE, HOLD + USE], "clean"),
        ([GO + MAKE, USE + HOLD], "race"),
        ([MAKE, USE + HOLD], "race"),
        ([GO + MAKE, USE], "clean"),
        ([GO + MAKE, "/* dependent */" + USE], "race"),
        ([GO + MAKE, HOLD + USE.replace("global", "global.nc")], "race"),
        ([GO + MAKE, HOLD + PEEK.replace("global", "global.nc")], "clean"),
        ([GO + MAKE, PEEK + HOLD + USE], "clean"),
        ([GO + MAKE, ONE + SYNC + USE], "clean"),
        ([GO + MAKE, ONE + USE], "race"),
        ([GO + PEEK, CLOBBER + HOLD], "race"),
        ([PEEK, CLOBBER + HOLD], "clean"),
        ([GO + MAKE, GO + HOLD, USE + HOLD], "race"),
        ([GO + MAKE, HOLD + GO, USE + HOLD], "clean"),
    ],
)
def test_a_kernel_that_waits_for_the_last_may_start_before_its_end(tmp_path, kernels, expected):
    arrays = {"x": "u32[64]:inout", "y": "u32[64]:out"}
    lines = ["[[case]]", 'name = "chain"', 'arrays = { x = "u32[64]:inout", y = "u32[64]:out" }']
    for number, body in enumerate(kernels):
        (tmp_path / f"{number}.ptx").write_text(support.module(body, arrays))
        lines += ["[[case.candidate]]", f'file = "{number}.ptx"', "block = [64]"]
        lines.append('params = ["ptr:x", "ptr:y"]')
        lines += ["dependent = true"] * ("dependent */" in body)
    (tmp_path / "case.toml").write_text("\n".join(lines))
    assert [it.verdict for it in wp.verify(tmp_path / "case.toml")] == [expected]


MAP = "cvta.param.u64 %rd0, map;"
TILED = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%rd0, {{{}, {}}}], [tile];" + DONE
TO_LOCAL = ".local .align 64 .b8 copy[128]; cvta.local.u64 %rd1, copy;"
COPIED = "".join(f"ld.u64 %rd2, [%rd0+{n}]; st.u64 [%rd1+{n}], %rd2;" for n in range(0, 128, 8))
COPIED += "mov.u64 %rd0, %rd1;"
TO_GLOBAL = "mov.u64 %rd1, %scratch;" + COPIED
RELEASE = "fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "fence.proxy.tensormap::generic.acquire.gpu [%rd0{}], 128;"


@table(
    [
        ("over the far edges", TILED.format(12, 14), "clean"),
        ("inside a piece of 16 bytes", TILED.format(3, 0), "misaligned"),
        ("below zero", TILED.format(0, -1), "out-of-bounds"),
        ("a local map", TO_LOCAL + COPIED + TILED.format(0, 0), "out-of-bounds"),
        ("a global map", TO_GLOBAL + RELEASE + ACQUIRE.format("") + TILED.format(0, 0), "clean"),
        ("not acquired", TO_GLOBAL + RELEASE + TILED.format(0, 0), "race"),
        ("not released", TO_GLOBAL + ACQUIRE.format("") + TILED.format(0, 0), "race"),
        ("another is acquired", TO_GLOBAL + RELEASE + ACQUIRE.format("+128") + TILED.format(0, 0), "race"),
    ]
)  # fmt: skip
def test_a_tensor_copy_obeys_the_rules_for_its_map_and_corner(body, expected):
    fill = "".join(f"st.shared.u32 [tile+{n}], 1;" for n in range(0, 128, 4)) + FENCE
    arrays = {"y": "f32[16,16]:zeros", "scratch": "u64[32]:zeros"}
    parameters = {".param .align 64 .b8 map[128]": "tensormap:y:box=4x8"}
    top = ".shared .align 128 .b8 tile[128];"
    assert support.analyze(fill + MAP + body, arrays, top, parameters).verdict == expected


@pytest.mark.parametrize(
    "access",
    [
        "ldmatrix.sync.aligned.m8n8.x1.b16 {%r2}, [ADDRESS];",
        "mbarrier.init.b64 [ADDRESS], 1;",
    ],
)
def test_a_generic_address_must_be_in_the_space_that_the_instruction_needs(access):
    shared = "cvta.shared.u64 %rd1, tile;" + access.replace("ADDRESS", "%rd1")
    assert verdict(shared, block=32) == "clean"
    assert verdict(access.replace("ADDRESS", "%y"), block=32) == "out-of-bounds"
