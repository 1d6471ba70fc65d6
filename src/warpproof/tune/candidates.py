"""Lists the descriptors that would show a given order of summation, the more usual first."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from msgspec.structs import replace

from warpproof.ir.accumulation import capability
from warpproof.ir.types import BF16, F16, F32, F64, TF32, TYPES, Type
from warpproof.tune.black_box import BlackBox
from warpproof.tune.descriptor import SCALAR, GemmDescriptor
from warpproof.tune.orders import Chain, Order, chained, taken_apart

_SUM_TYPES = (F32, F64, F16, BF16)
_STEP_BITS = 256
"""Of one operand's vector, in the widest tensor-core instructions."""
_Fields = dict[str, Any]


def candidates(box: BlackBox, order: Order, targets: Sequence[str]) -> list[GemmDescriptor]:
    """They all add +0 in the usual places. `zero_variants` has the rest."""
    chains, merge_order = taken_apart(chained(box.terms, order))
    if any(len(step) > 2 for step in merge_order):
        return []
    is_scalar = all(len(step) == 2 for step in order)
    arithmetics = [
        *(_scalar(box, chains) if is_scalar else ()),
        *(_by_tensor_core(box, chains, targets) if not is_scalar or box.terms == 2 else ()),
    ]
    inputs = box.inputs[0].name, box.inputs[1].name
    common: _Fields = {"inputs": inputs, "merge_order": merge_order, "output": box.output.name}
    return [
        GemmDescriptor(**common, **arithmetic, **ending)
        for arithmetic in arithmetics
        for ending in _endings(TYPES[arithmetic["accumulator"]], box.output, len(chains))
    ]


def _scalar(box: BlackBox, chains: list[Chain]) -> Iterator[_Fields]:
    as_found = tuple(it.runs(1) for it in chains)
    # Cancelling does not show which of a chain's first two terms is first. To `fma` it matters.
    swapped = tuple(Chain([it.steps[0][::-1], *it.steps[1:]]).runs(1) for it in chains)
    for accumulator in dict.fromkeys([F32, box.inputs[0], box.output, F64]):
        if accumulator not in _SUM_TYPES:
            continue
        fields: _Fields = {"accumulator": accumulator.name, "operands": (accumulator.name,) * 2}
        for parts in () if box.is_sum else dict.fromkeys([as_found, swapped]):
            yield fields | {"instruction": "fma", "parts": parts}
        fields |= {"instruction": "mul+add", "parts": as_found}
        yield fields
        is_widened = box.inputs[0] in _SUM_TYPES and box.inputs[0].bits < accumulator.bits
        if is_widened and not box.is_sum:
            yield fields | {"operands": (box.inputs[0].name,) * 2}


def _operands(box: BlackBox) -> list[tuple[tuple[Type, Type], str]]:
    if (a := box.inputs[0]).bits == box.inputs[1].bits < 32:
        return [(box.inputs, "rn")] + [((F16, F16), "rn")] * (a.bits == 8)
    narrowed = [(TF32, "rz"), (TF32, "rna"), (TF32, "rn"), (F16, "rn"), (BF16, "rn")]
    return [((type, type), mode) for type, mode in narrowed]


def _by_tensor_core(box: BlackBox, chains: list[Chain], archs: Sequence[str]) -> Iterator[_Fields]:
    """An instruction may add its terms in several blocks, so its step may be wider than is seen."""
    steps = [step for it in chains for step in it.steps]
    if any(step[-1] - step[0] >= len(step) for step in steps):
        return
    width = max(map(len, steps))
    for target, ((a, b), rounding) in product(archs, _operands(box)):
        if a.bits == 8 and capability(target) < 89:
            continue
        instructions = ["wgmma", "mma"] if capability(target) == 90 else ["mma"]
        for instruction, step, accumulator in product(
            ["mfma"] if target.startswith("gfx") else instructions,
            (_STEP_BITS // a.bits, _STEP_BITS // a.bits // 2),
            (F32,) if a in (BF16, TF32) else (F32, F16),
        ):
            if step >= width and (instruction != "wgmma" or step * a.bits == _STEP_BITS):
                yield {
                    "operands": (a.name, b.name),
                    "operand_rounding": rounding,
                    "instruction": instruction,
                    "target": target,
                    "step": step,
                    "accumulator": accumulator.name,
                    "parts": tuple(it.runs(width) for it in chains),
                }


def _endings(accumulator: Type, output: Type, parts: int) -> Iterator[_Fields]:
    for partials in [accumulator, *(it for it in _SUM_TYPES if it.bits < accumulator.bits)]:
        if parts == 1 and partials is output is not accumulator:
            continue  # that is the output's own rounding
        merges = [it for it in _SUM_TYPES if it is partials or it.bits > partials.bits]
        merges.sort(key=lambda type: type is not accumulator)
        for merge in merges if parts > 1 else [partials]:
            for rounding in ["rn", "rz"] if output.precision < merge.precision else ["rn"]:
                yield {"partials": partials.name, "merge": merge.name, "output_rounding": rounding}


def zero_variants(descriptor: GemmDescriptor) -> list[GemmDescriptor]:
    """The same arithmetic, with +0 added in other places."""
    is_unfused, last = descriptor.instruction == "mul+add", len(descriptor.parts) - 1
    merge_zeros = [True, False] if last else [False]
    if is_unfused and descriptor.accumulator == descriptor.partials == descriptor.merge:
        merge_zeros = [False]  # it comes to the same as a start at zero
    return [
        replace(descriptor, starts_at_zero=at_zero, padded=padded, merge_adds_zero=adds_zero)
        for at_zero in ([True, False] if descriptor.instruction in SCALAR else [True])
        for padded in ([()] if is_unfused else dict.fromkeys([(), (last,), (*range(last + 1),)]))
        for adds_zero in merge_zeros
    ]
