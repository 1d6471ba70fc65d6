"""LLVM's NVPTX back end. The options are its level, then the command line of ptxas, if any.

With ptxas the PTX is only compiled. Without, it runs in warpproof's simulator.
"""

import os
import re
from pathlib import Path

from warpproof.flesh.runners import jit
from warpproof.flesh.runners.common import Description, Failed, Launch, Run, call, package, require

PACKAGES = (*jit.PACKAGES, "warpproof.runs.device")
_ARCHITECTURE = "sm_80"


def describe(options: list[str]) -> Description:
    version = jit.describe(options).version
    if options[1:]:
        require(options[1], "install the CUDA toolkit")
        _assemble(_compiled("", options), options[1:])  # a misspelt flag is not a crash
        release = re.search(r"V(\d\S*)", call(options[1], "--version").decode())
        return Description(f"ptxas {release[1] if release else '?'}, after {version}")
    return Description(version)


def _compiled(source: str, options: list[str]) -> str:
    module, machine = jit.optimised(source, int(options[0]), "nvptx64-nvidia-cuda", _ARCHITECTURE)
    return str(machine.emit_assembly(module))


def _assemble(text: str, command: list[str]) -> None:
    call(*command, f"-arch={_ARCHITECTURE}", "-o", os.devnull, "-", given=text.encode())


def build(source: str, options: list[str]) -> Run | None:
    text = _compiled(source, options)
    if options[1:]:
        _assemble(text, options[1:])
        return None
    (file := Path(f"test{os.getpid()}.ptx")).write_text(text)
    device = package("warpproof").Device(arch=_ARCHITECTURE)

    def run(launch: Launch) -> list[int]:
        inputs = device.allocate(len(launch.inputs), "u32")
        outputs = device.allocate(launch.output_length, "u32")
        device.write(inputs, launch.inputs)
        device.write(outputs, 0)
        report = device.launch(file, launch.name, launch.groups, launch.threads, inputs, outputs)
        if report.verdict in ("unsupported", "unknown"):  # no fault of the compiler's
            raise RuntimeError(f"the simulator has no answer: {report.summary}")
        if report.verdict != "ran":
            raise Failed(f"{report.verdict}: {report.summary}")
        return [int(it) for it in device.read(outputs)]

    return run
