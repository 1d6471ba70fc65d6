"""SPIR-V assembly. One buffer holds the input, and then the output."""

from collections.abc import Iterator, Sequence

from warpproof.flesh.forms import single_assignment
from warpproof.flesh.lowering import Code, Instruction, Node
from warpproof.flesh.program import Comparison, Operand

SUFFIX = ".spvasm"
_OPCODES = {
    "add": "OpIAdd",
    "sub": "OpISub",
    "mul": "OpIMul",
    "and": "OpBitwiseAnd",
    "or": "OpBitwiseOr",
    "xor": "OpBitwiseXor",
    "rem": "OpUMod",
    "shr": "OpShiftRightLogical",
    "load": "OpLoad",
    "eq": "OpIEqual",
    "ne": "OpINotEqual",
    "ult": "OpULessThan",
    "ule": "OpULessThanEqual",
    "slt": "OpSLessThan",
    "sle": "OpSLessThanEqual",
}
_SCOPES = {"workgroup_barrier": 2, "subgroup_barrier": 3}
_ACQUIRE_RELEASE_WORKGROUP_MEMORY = 0x108
_MAKE_AVAILABLE_AND_VISIBLE = 0x6000
_TYPES = """\
OpDecorate %words ArrayStride 4
OpMemberDecorate %block 0 Offset 0
OpDecorate %block Block
OpDecorate %buffer DescriptorSet 0
OpDecorate %buffer Binding 0
%void = OpTypeVoid
%signature = OpTypeFunction %void
%bool = OpTypeBool
%uint = OpTypeInt 32 0
%triple = OpTypeVector %uint 3
%words = OpTypeRuntimeArray %uint
%block = OpTypeStruct %words
%to_block = OpTypePointer StorageBuffer %block
%to_word = OpTypePointer StorageBuffer %uint
%to_slot = OpTypePointer Workgroup %uint
%to_variable = OpTypePointer Function %uint
%to_triple = OpTypePointer Input %triple
%to_index = OpTypePointer Input %uint
%buffer = OpVariable %to_block StorageBuffer"""


def emit(codes: Sequence[Code]) -> str:
    (code,) = codes
    return "\n".join(_Module(code).lines()) + "\n"


class _Module:
    def __init__(self, code: Code) -> None:
        self.code, self.program = code, code.program
        self.constants = {code.shared_length}

    def _spell(self, *operands: Operand) -> str:
        self.constants.update(it for it in operands if isinstance(it, int))
        return " ".join(f"%{it}" if isinstance(it, str) else f"%c{it}" for it in operands)

    def lines(self) -> Iterator[str]:
        program = self.program
        body = [line for it in single_assignment(self.code).items() for line in self._node(*it)]
        built_in = {"group": "WorkgroupId", "lane": "LocalInvocationIndex"}
        yield "OpCapability Shader"
        if program.subgroups > 1:  # Vulkan does not say which threads form a subgroup
            built_in |= {"subgroup": "SubgroupId", "lane": "SubgroupLocalInvocationId"}
            yield "OpCapability GroupNonUniform"
        yield from ["OpCapability VulkanMemoryModel"] * program.has_vulkan_model
        yield f"OpMemoryModel Logical {'Vulkan' if program.has_vulkan_model else 'GLSL450'}"
        interface = " ".join(f"%own_{it}" for it in built_in)
        yield f'OpEntryPoint GLCompute %main "main" %buffer %shared {interface}'
        yield f"OpExecutionMode %main LocalSize {program.threads} 1 1"
        yield from (f"OpDecorate %own_{name} BuiltIn {it}" for name, it in built_in.items())
        yield _TYPES
        yield from (f"%c{it} = OpConstant %uint {it}" for it in sorted(self.constants))
        yield f"%slots = OpTypeArray %uint %c{self.code.shared_length}"
        yield "%to_slots = OpTypePointer Workgroup %slots"
        yield "%shared = OpVariable %to_slots Workgroup"
        for name in built_in:
            yield f"%own_{name} = OpVariable %to_{'triple' if name == 'group' else 'index'} Input"
        yield from ("%main = OpFunction %void None %signature", *body, "OpFunctionEnd")

    def _node(self, number: int, node: Node) -> Iterator[str]:
        yield f"%b{number} = OpLabel"
        if not number and not self.program.has_phis:
            yield from (f"  %{it} = OpVariable %to_variable Function" for it in self.code.variables)
        for result, arriving in node.phis.items():
            edges = " ".join(f"{self._spell(it)} %b{source}" for source, it in arriving.items())
            yield f"  %{result} = OpPhi %uint {edges}"
        for at, instr in enumerate(node.instructions):
            yield from (f"  {line}" for line in self._instruction(instr, f"%p{number}_{at}"))
        yield from (f"  {line}" for line in self._leave(node, f"%holds{number}"))

    def _instruction(self, instr: Instruction, pointer: str) -> Iterator[str]:
        spell, result, is_vulkan = self._spell, f"%{instr.result} =", self.program.has_vulkan_model
        if instr.operation in _OPCODES:
            yield f"{result} {_OPCODES[instr.operation]} %uint {spell(*instr.operands)}"
        elif instr.operation == "store":
            yield f"OpStore {spell(*instr.operands)}"
        elif scope := _SCOPES.get(instr.operation):
            semantics = _ACQUIRE_RELEASE_WORKGROUP_MEMORY | _MAKE_AVAILABLE_AND_VISIBLE * is_vulkan
            yield f"OpControlBarrier {spell(scope, scope, semantics)}"
        elif instr.operation == "group":
            yield f"{pointer} = OpLoad %triple %own_group"
            yield f"{result} OpCompositeExtract %uint {pointer} 0"
        elif instr.operation in ("subgroup", "lane"):
            yield f"{result} OpLoad %uint %own_{instr.operation}"
        else:
            index, access = spell(instr.operands[0]), ""
            if instr.operation == "output":
                yield f"{pointer}_index = OpIAdd %uint {index} {spell(self.code.input_length)}"
                index = f"{pointer}_index"
            if instr.operation in ("share", "hear"):
                access = " NonPrivatePointer" * is_vulkan
                yield f"{pointer} = OpAccessChain %to_slot %shared {index}"
            else:
                yield f"{pointer} = OpAccessChain %to_word %buffer {spell(0)} {index}"
            if instr.result:
                yield f"{result} OpLoad %uint {pointer}{access}"
            else:
                yield f"OpStore {pointer} {spell(instr.operands[1])}{access}"

    def _leave(self, node: Node, condition: str) -> Iterator[str]:
        labels = [f"%b{it}" for it in node.successors]
        if isinstance(test := node.choice, Comparison):
            operands = self._spell(test.left, test.right)
            yield f"{condition} = {_OPCODES[test.relation]} %bool {operands}"
        if node.continuing is not None:
            yield f"OpLoopMerge %b{node.merge} %b{node.continuing} None"
        elif node.merge is not None:
            yield f"OpSelectionMerge %b{node.merge} None"
        if isinstance(test, Comparison):
            yield f"OpBranchConditional {condition} {' '.join(labels)}"
        elif test is not None:
            cases = "".join(f" {at} {label}" for at, label in enumerate(labels[:-1]))
            yield f"OpSwitch {self._spell(test)} {labels[-1]}{cases}"
        else:
            yield f"OpBranch {labels[0]}" if labels else "OpReturn"
