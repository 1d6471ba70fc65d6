"""Wraps a few lines of gfx942 assembly in a kernel.

`v1`, `v2` and `v3` start as the lane's elements of the three rows of `x`, and what is left in `v4`
goes to `y`. `v10` is four times the thread's number, `s[4:5]` points at `x`, and `s[6:7]` at `y`.
Lines are separated by ` & `.
"""

import tempfile
from pathlib import Path

import warpproof as wp

_KERNEL = """\
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
k:
s_load_dwordx4 s[4:7], s[0:1], 0x0
v_lshlrev_b32_e32 v10, 2, v0
s_waitcnt lgkmcnt(0)
global_load_dword v1, v10, s[4:5]
global_load_dword v2, v10, s[4:5] offset:{row}
global_load_dword v3, v10, s[4:5] offset:{last}
v_mov_b32 v4, 0
s_waitcnt vmcnt(0)
{body}
global_store_dword v10, v4, s[6:7]
s_endpgm
.amdhsa_kernel k
.amdhsa_user_sgpr_kernarg_segment_ptr 1
.amdhsa_group_segment_fixed_size 1024
.amdhsa_float_denorm_mode_32 3
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.kernels:
  - .name: k
    .args:
      - {{.offset: 0, .size: 8, .value_kind: global_buffer}}
      - {{.offset: 8, .size: 8, .value_kind: global_buffer}}
.end_amdgpu_metadata
"""


def text(body, block=64):
    return _KERNEL.format(body=body.replace(" & ", "\n"), row=4 * block, last=8 * block)


def check(command, *bodies, type="f32", block=64, edit=str, **options):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"k{number}.s") for number in range(len(bodies))]
        for path, body in zip(paths, bodies):
            path.write_text(edit(text(body, block)))
        arrays = [f"x={type}[3,{block}]:in", f"y={type}[{block}]:out"]
        return command(*paths, block=block, arrays=arrays, params=["ptr:x", "ptr:y"], **options)


def result(body, x):
    run = check(wp.run, body, type="u32", block=x.shape[1], load={"x": x.view("u4")})
    assert run.report.verdict == "ran", run.report.summary
    return run.arrays["y"]
