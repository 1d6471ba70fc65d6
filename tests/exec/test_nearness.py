"""In a run, lanes of one store may hold floats that only rounding sets apart."""

import pytest

import warpproof as wp

KERNEL = """
__global__ void store(float *y) {{
  __shared__ {type} cell;
  float own = threadIdx.x ? {other} : 1.5f;
  cell = {value};
  __syncthreads();
  if (!threadIdx.x) *({type} *)y = cell;
}}"""


@pytest.mark.parametrize(("type", "value"), [("float", "own"), ("float2", "make_float2(0, own)")])
@pytest.mark.parametrize(("other", "verdict"), [("1.5000001f", "ran"), ("1.501f", "race")])
def test_only_the_last_bits_may_differ(tmp_path, type, value, other, verdict):
    (source := tmp_path / "store.cu").write_text(KERNEL.format(type=type, value=value, other=other))
    assert (
        wp.run(source, block=32, arrays=["y=f32[2]:out"], params=["ptr:y"]).report.verdict
        == verdict
    )
