"""LLVM, through llvmlite. The option is the level, from 0 to 3."""

from functools import cache
from typing import Any

from warpproof.flesh.runners.common import Description, Failed, Run, package, run_native

PACKAGES = ("llvmlite.binding",)


@cache
def _bindings() -> Any:
    llvm = package("llvmlite.binding")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def describe(_options: list[str]) -> Description:
    return Description(f"LLVM {'.'.join(map(str, _bindings().llvm_version_info))}")


def optimised(source: str, level: int, triple: str, processor: str = "") -> tuple[Any, Any]:
    """The module, and the machine that it is for."""
    llvm = _bindings()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, opt=level)
    module = llvm.parse_assembly(source)
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(level))
    passes.getModulePassManager().run(module, passes)
    try:
        module.verify()
    except RuntimeError as error:
        raise Failed(f"the optimised module is invalid\n{error}") from None
    return module, machine


def build(source: str, options: list[str]) -> Run:
    llvm = _bindings()
    module, machine = optimised(source, int(options[0]), llvm.get_process_triple())
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return lambda launch: run_native(engine.get_function_address(launch.name), launch)
