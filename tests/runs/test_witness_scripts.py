"""A witness's script, run on the simulator with the very bytes that a GPU would get."""

import sys
import types
import zipfile

import numpy as np
import pytest

import warpproof
from tests import support


class OnGpu(np.ndarray):
    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.ctypes.data)


@pytest.fixture(autouse=True)
def cupy(monkeypatch):
    held = {}

    def asarray(values):
        assert values.dtype.kind in "biuf", "CuPy has no narrow floats"
        array = np.array(values)
        held[array.ctypes.data] = array.reshape(-1).view("u1")
        return array.view(OnGpu)

    def launch(path, name, grid, block, arguments):
        device, given, buffers = warpproof.Device(arch="sm_90"), [], {}
        for argument in arguments:
            bits = int.from_bytes(argument.tobytes(), "little")
            if bits in held:
                buffers[bits] = device.allocate(len(held[bits]), "u8")
                device.write(buffers[bits], held[bits])
            given.append(buffers.get(bits, f"u{8 * argument.nbytes}:{bits}"))
        assert device.launch(path, name, grid, block, *given).verdict == "ran"
        for address, buffer in buffers.items():
            held[address][:] = device.read(buffer)

    def module(path):
        return types.SimpleNamespace(
            get_function=lambda name: lambda *arguments: launch(path, name, *arguments)
        )

    stand_in = types.SimpleNamespace(asarray=asarray, asnumpy=np.asarray, RawModule=module)
    monkeypatch.setitem(sys.modules, "cupy", stand_in)


BF16 = "ld.global.b16 %h0, [%x+6]; cvt.f32.bf16 %f0, %h0;"
E4M3 = "ld.global.b16 %h0, [%x+2]; cvt.rn.f16x2.e4m3x2 %r0, %h0; mov.b32 {%h1, %h2}, %r0;"
E4M3 += "cvt.f32.f16 %f0, %h2;"
SCALAR = "ld.param.b16 %h0, [a]; cvt.f32.bf16 %f0, %h0;"
STORES = {
    "f32": "st.global.f32 [%y], %f0;",
    "bf16": "cvt.rn.bf16.f32 %h9, %f0; st.global.b16 [%y], %h9;",
    "e5m2": "cvt.rn.satfinite.e5m2x2.f32 %h9, %f0, %f0; st.global.b16 [%y], %h9;",
}


@pytest.mark.parametrize(
    ("load", "x", "scalar", "y"),
    [
        (BF16, "bf16[8]:in", "int:0", "f32"),
        (BF16, "bf16[8]:in", "int:0", "bf16"),
        (BF16, "bf16[8]:index", "int:0", "bf16"),
        (E4M3, "e4m3[8]:in", "int:0", "e5m2"),
        (E4M3.replace("e4m3", "e5m2"), "e5m2[8]:in", "int:0", "f32"),
        (SCALAR, "f32[1]:in", "bf16:1.5", "f32"),
        (SCALAR, "f32[1]:in", "sym:a:bf16", "f32"),
        (SCALAR, "f32[1]:in", "sym:a", "f32"),
    ],
)
def test_narrow_floats_travel_as_their_own_bytes(tmp_path, capsys, load, x, scalar, y):
    arrays, files = {"x": x, "y": f"{y}[2]:out"}, [tmp_path / "a.ptx", tmp_path / "b.PTX"]
    for file, change in zip(files, ("", "neg.f32 %f0, %f0;")):
        file.write_text(support.module(load + change + STORES[y], arrays, "", [".param .b16 a"]))
    witness = warpproof.compare(
        *files,
        arrays=[f"{name}={it}" for name, it in arrays.items()],
        params=["ptr:x", "ptr:y", scalar],
        witness=(path := tmp_path / "witness.npz"),
    ).witness
    with zipfile.ZipFile(path) as archive:
        exec(archive.read("reproduce.py"), names := {})
    names["data"].close()
    shown = [float(it.split()[1]) for it in capsys.readouterr().out.splitlines()]
    assert shown == [witness.reference, witness.candidate] and shown[0] == -shown[1] != 0
