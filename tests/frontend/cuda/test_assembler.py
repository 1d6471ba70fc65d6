"""What ptxas decides of CUDA source: registers, static shared memory, inline PTX, the stack."""

import pytest

import warpproof as wp


@pytest.fixture
def analyze(tmp_path):
    def analyze(body, bounds="", **options):
        (path := tmp_path / "k.cu").write_text(f"__global__ void {bounds} k(int* x) {{ {body} }}")
        options = {"block": 32, "arch": "sm_90a"} | options
        return wp.analyze(path, arrays=["x=i32[512]:inout"], params=["ptr:x"], **options).verdict

    return analyze


def registers(action, count):
    return f'asm volatile("setmaxnreg.{action}.sync.aligned.u32 {count};");'


MORE, SYNC = registers("inc", 240), "__syncthreads();"


@pytest.mark.parametrize(
    ("producer", "consumers", "expected"),
    [
        (registers("dec", 24), MORE, "clean"),
        (registers("dec", 40), MORE, "deadlock"),
        ("", MORE, "deadlock"),
        ("if (threadIdx.x < 32)" + registers("dec", 24), "", "deadlock"),
    ],
)
def test_the_pool_of_registers_must_hold_what_is_asked(analyze, producer, consumers, expected):
    body = f"if (threadIdx.x < 128) {{ {producer} }} else {{ {consumers} }} x[threadIdx.x] = 1;"
    assert analyze(body, "__launch_bounds__(384, 1)", block=384) == expected


@pytest.mark.parametrize("is_freed_first", [True, False])
def test_registers_that_are_freed_after_a_barrier_come_too_late(analyze, is_freed_first):
    steps = [f"if (threadIdx.x < 128) {registers('dec', 24)}", f"if (threadIdx.x >= 128) {MORE}"]
    body = SYNC.join(steps if is_freed_first else steps[::-1])
    expected = "clean" if is_freed_first else "deadlock"
    assert analyze(body, "__launch_bounds__(384, 1)", block=384) == expected


@pytest.mark.parametrize(("arch", "expected"), [("sm_90a", "clean"), ("sm_90", "unable-to-launch")])
def test_only_a_specific_architecture_has_more_static_shared_memory(analyze, arch, expected):
    body = "__shared__ volatile int s[16384]; s[threadIdx.x] = 1;"
    assert analyze(body, arch=arch) == expected


def test_inline_assembly_must_assemble(analyze):
    with pytest.raises(wp.InputError, match="ptxas cannot assemble it"):
        analyze('asm("add.f16 %0, %0, %0;" : "+r"(x[threadIdx.x]));')
    assert analyze('asm("add.f16x2 %0, %0, %0;" : "+r"(x[threadIdx.x]));') == "clean"


@pytest.mark.parametrize("name", ["a", "b"])
@pytest.mark.parametrize(("last", "expected"), [(7, "clean"), (8, "out-of-bounds")])
def test_a_local_array_does_not_run_into_the_next(analyze, name, last, expected):
    body = "int a[8], b[8], t = threadIdx.x; for (int i = 0; i < 8; i++) a[i] = i * t, b[i] = i;"
    body += f"x[t] = a[t % 8] * b[t % 7] + {name}[min(t, {last})];"
    assert analyze(body) == expected


def test_the_runtime_has_the_calls_of_a_dependent_launch(analyze):
    body = "cudaGridDependencySynchronize(); cudaTriggerProgrammaticLaunchCompletion();"
    assert analyze(body) == "clean"


@pytest.mark.parametrize(("least", "expected"), [(1, "unable-to-launch"), (32, "in-bounds")])
def test_a_grid_has_blocks_at_every_size(tmp_path, least, expected):
    (path := tmp_path / "k.cu").write_text("__global__ void k(int* x) { x[threadIdx.x] = 1; }")
    report = wp.prove_bounds(
        path,
        grid="n // 32",
        block=32,
        arrays=["x=i32[n]:out"],
        params=["ptr:x"],
        requires=[f"{least} <= n <= 1000"],
    )
    assert report.verdict == expected
