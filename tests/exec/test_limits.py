"""What a GPU would refuse to launch, and how its variables are aligned."""

import pytest

import warpproof as wp
from tests import support
from warpproof.findings import InputError

STAGE = """
__global__ void stage(const float* x, float* y) {
  DECLARATIONS
  int t = threadIdx.x;
  ((float4*)tile)[t] = ((const float4*)x)[t];
  if (t < 3) bias[t] = x[t];
  __syncthreads();
  y[t] = tile[t] + bias[t % 3];
}
"""
HUNGRY = """
__global__ void BOUNDS hungry(const float* x, float* y) {
  float kept[96];
  #pragma unroll
  for (int i = 0; i < 96; ++i) kept[i] = ((const volatile float*)x)[i];
  __syncthreads();
  #pragma unroll
  for (int i = 0; i < 96; ++i) y[i * blockDim.x + threadIdx.x] = kept[95 - i];
}
"""


@pytest.fixture
def analyze(tmp_path):
    def check(source, length=128, **options):
        (tmp_path / "kernel.cu").write_text(source)
        arrays = ["x=f32[128]:in", f"y=f32[{length}]:out"]
        return wp.analyze(
            tmp_path / "kernel.cu", arrays=arrays, params=["ptr:x", "ptr:y"], **options
        )

    return check


@pytest.mark.parametrize(
    ("declarations", "expected"),
    [
        ("__shared__ float bias[3]; __shared__ float tile[128];", "misaligned"),
        ("__shared__ float bias[6]; __shared__ __align__(8) float tile[128];", "misaligned"),
        ("__shared__ float bias[3]; __shared__ __align__(16) float tile[128];", "clean"),
        ("__shared__ float bias[4]; __shared__ float tile[128];", "clean"),
    ],
)
def test_a_shared_variable_is_aligned_as_declared_or_as_it_must_be_packed(
    analyze, declarations, expected
):
    assert analyze(STAGE.replace("DECLARATIONS", declarations), block=32).verdict == expected


def test_dynamic_shared_memory_after_a_small_variable_is_not_aligned_for_a_tensor_copy():
    body = "st.shared.u32 [flag], 0; mov.u32 %r1, rest; and.b32 %r1, %r1, 127; st.global.u32 [%y], %r1;"
    top = ".shared .u32 flag; .extern .shared .align {} .b8 rest[];"
    arrays = {"y": "u32[1]:out"}
    assert support.outputs(body, arrays, top=top.format(128)) == {"y": [0]}
    assert support.outputs(body, arrays, top=top.format(16)) != {"y": [0]}


@pytest.mark.parametrize(
    ("floats", "dynamic", "arch", "expected"),
    [
        (12_000, 0, "sm_80", "clean"),
        (13_000, 0, "sm_80", "unable-to-launch"),
        (13_000, 0, "sm_90a", "clean"),
        (12_000, 110_000, "sm_80", "clean"),
        (12_000, 120_000, "sm_80", "unable-to-launch"),
        (12_000, 60_000, "sm_86", "unable-to-launch"),
    ],
)
def test_shared_memory_must_fit(analyze, floats, dynamic, arch, expected):
    source = STAGE.replace("DECLARATIONS", f"__shared__ float tile[{floats}], bias[3];")
    assert analyze(source, block=32, dyn_shared=dynamic, arch=arch).verdict == expected


def test_ptx_with_much_static_shared_memory_says_what_it_must_be_assembled_for():
    top = ".shared .b8 big[60000];"
    report = support.analyze("st.shared.u8 [big], 0;", top=top, target="sm_80")
    assert report.verdict == "clean" and any("sm_90a" in it for it in report.assumptions)


@pytest.mark.parametrize(
    ("bounds", "block", "expected"),
    [
        ("", 1024, "unable-to-launch"),
        ("", 384, "clean"),
        ("__launch_bounds__(1024)", 1024, "clean"),
    ],
)
def test_a_block_must_fit_the_registers(analyze, bounds, block, expected):
    report = analyze(HUNGRY.replace("BOUNDS", bounds), 96 * block, block=block)
    assert report.verdict == expected


def test_a_block_is_at_most_64_deep():
    assert support.analyze("", block=(1, 1, 64)).verdict == "clean"
    with pytest.raises(InputError, match="along z"):
        support.analyze("", block=(1, 1, 65))


def test_constant_memory_must_fit():
    body, top = "ld.const.u8 %r1, [table];", ".const .b8 table[{}] = {{1}};"
    assert support.analyze(body, top=top.format(65536)).verdict == "clean"
    assert support.analyze(body, top=top.format(65537)).verdict == "unable-to-launch"
