"""A spare thread's read of what another stores, where the inputs decide the store's mask."""

import pytest

import warpproof as wp

KERNEL = """
__global__ void cap(float *y, float *z) {{
  float own = y[0];
  if (!threadIdx.x && own > 6) y[0] = 6;
  if ({copies}) z[threadIdx.x] = own;
}}"""


@pytest.mark.parametrize(("copies", "verdict"), [("!threadIdx.x", "clean"), ("true", "race")])
def test_it_is_excused_only_if_its_value_goes_nowhere(tmp_path, copies, verdict):
    (source := tmp_path / "cap.cu").write_text(KERNEL.format(copies=copies))
    arrays, params = ["y=f32[1]:inout", "z=f32[32]:inout"], ["ptr:y", "ptr:z"]
    assert wp.analyze(source, block=32, arrays=arrays, params=params).verdict == verdict
