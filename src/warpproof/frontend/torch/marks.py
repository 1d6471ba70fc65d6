"""Where bits are compared, marks what PyTorch's operators compute.

A decomposition says what an operator means, not how its kernel rounds. So its result matches only
that of the same operator, on the same operands and device, under the same settings. A mark is the
operator's name, and then such facts with "; " between them.
"""

import sys
from collections.abc import Callable
from hashlib import blake2b
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from warpproof.frontend.torch import library_settings
from warpproof.frontend.torch.likeness import Operator, tensors_in
from warpproof.frontend.torch.placement import is_on_cpu
from warpproof.frontend.torch.rules.operators import COMPARISONS, POINTWISE
from warpproof.frontend.torch.rules.unordered import adds_in_any_order
from warpproof.frontend.torch.session import Session
from warpproof.graph.refs import INDEX_MASK, is_node
from warpproof.ir.operations import operation
from warpproof.ir.types import Lanes

_EXACT = frozenset(
    ["copy", "_to_copy", "clone", "fill", "zero", "where", "neg", "abs", *COMPARISONS]
)
_BY_THE_STANDARD = _EXACT | {
    "add", "sub", "rsub", "mul", "sqrt", "floor", "ceil", "trunc", "round", "sign", "relu", "clamp",
    "clamp_min", "clamp_max", "maximum", "minimum", "masked_fill", "full", "full_like", "new_full",
    "scalar_tensor",
}  # fmt: skip
"""With no `alpha`, these give the same bits on every device."""
_WITHOUT_LIBRARY = frozenset([
    "sum", "prod", "mean", "var", "std", "var_mean", "amax", "amin", "max", "min", "_softmax",
    "_log_softmax", "native_layer_norm",
])  # fmt: skip
_ALIGNMENT = 256
"""The most that cuBLAS looks for."""


def _is_plain(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_meta or tensor.is_complex())


def _name(operator: Operator) -> str:
    return str(operator.overloadpacket.__name__).removesuffix("_")


def _is_pointwise(operator: Operator) -> bool:
    return _name(operator) in POINTWISE or torch.Tag.pointwise in operator.tags


def _goes_by_place(operator: Operator, tensors: list[Tensor]) -> bool:
    """A reduction's kernel is picked by the layout. A CPU has other code for a vector's tail."""
    return not _is_pointwise(operator) or all(is_on_cpu(it) for it in tensors)


def _facts(operator: Operator, args: Any, kwargs: dict[str, Any]) -> str:
    """All that picks the operator's kernel."""
    tensors, name = tensors_in((args, kwargs)), _name(operator)
    on_cpu = [is_on_cpu(it) for it in tensors]
    facts: dict[str, object] = {
        "devices": ["cpu" if it else "cuda" for it in on_cpu],
        "types": [it.dtype for it in tensors],
        **library_settings.of_every_operator(),
    }
    if name == "div":  # by a number, it multiplies by the reciprocal of the double
        facts["numbers"] = [float(it) for it in args if isinstance(it, int | float)]
    if _goes_by_place(operator, tensors):
        facts["layouts"] = [(tuple(it.shape), it.stride()) for it in tensors]
        facts["offsets"] = [it.storage_offset() * it.element_size() % _ALIGNMENT for it in tensors]
        facts |= library_settings.of_reductions(all(on_cpu))
        facts |= {} if name in _WITHOUT_LIBRARY else library_settings.of_libraries(all(on_cpu))
    return "; ".join(f"{key}={value}" for key, value in facts.items())


def mark(
    host: Session,
    operators: list[Operator],
    operands: list[Tensor],
    results: list[Tensor],
    start: int,
) -> None:
    """`operators` are those under way, outermost first. Nodes from `start` on are new."""
    names = [it.overloadpacket.__name__ for it in operators]
    if names[-1] in _EXACT or not any(it.is_floating_point() for it in (*operands, *results)):
        return
    tag, goes_by_place = " ".join(names), _goes_by_place(operators[-1], operands)
    for result in results:
        for position, ref in enumerate(host.heap.read(result).refs.ravel().tolist()):
            if is_node(ref) and ref & INDEX_MASK >= start:
                host.record.library.setdefault(ref, f"{tag}; {position=}" if goes_by_place else tag)


def dispatched(
    host: Session,
    operator: Operator,
    args: Any,
    kwargs: dict[str, Any],
    run: Callable[[], Any],
    is_outermost: bool,
) -> Any:
    """Runs an operator that has a kernel, and adds its facts to the marks made under it."""
    name, library, operands = _name(operator), host.record.library, tensors_in((args, kwargs))
    if operator.is_view or torch.Tag.inplace_view in operator.tags:
        return run()
    matters = is_outermost or any(map(host.heap.is_symbolic, operands))
    if matters and adds_in_any_order(name, args, kwargs):
        raise host.unsupported(f"`{name}` adds in an order that varies, so it has no fixed bits")
    constants = _constants(host, operator, operands, kwargs) if is_outermost else None
    count, results = len(library), run()
    if constants is not None:
        others = [it for it in tree_leaves((args, kwargs)) if not isinstance(it, Tensor)]
        digest = blake2b(b"".join(it.tobytes() for it in constants), digest_size=32)
        shapes = [tuple(it.shape) for it in operands]
        facts = f"{_facts(operator, args, kwargs)}; {others}; {shapes}; {digest.hexdigest()}"
        given = None if _is_pointwise(operator) else _given(constants, others)
        for result in tensors_in(results):
            _hide(host, result, f"{name}; {facts}", given)
    elif len(library) > count and not (operator._schema.is_mutable and _is_pointwise(operator)):
        facts = f"; `{name}`; {_facts(operator, args, kwargs)}"
        for ref in list(islice(reversed(library), len(library) - count)):
            library[ref] = sys.intern(library[ref] + facts)
    return results


def _constants(
    host: Session, operator: Operator, operands: list[Tensor], kwargs: dict[str, Any]
) -> list[Lanes] | None:
    """The operands' values, if they are known and a GPU may round the result in its own way."""
    if _name(operator) in _BY_THE_STANDARD and kwargs.get("alpha", 1) == 1:
        return None
    values = []
    for operand in operands:
        if not _is_plain(operand) or (real := host.heap.real(operand)) is None:
            return None
        values.append(real.detach().double().numpy().flatten())
    return values


def _given(constants: list[Lanes], others: list[object]) -> Callable[[Lanes], Lanes]:
    """A test for the values that are only moved, or counted as `arange` does."""
    numbers = [0, 1, *(float(it) for it in others if isinstance(it, int | float))]
    known = np.concatenate([*constants, numbers, np.array(numbers).astype(np.float32)])
    return lambda values: np.isin(values, known) | ((values == values.round()) & (not constants))


def _hide(host: Session, result: Tensor, tag: str, given: Callable[[Lanes], Lanes] | None) -> None:
    """This CPU has worked it out, and a GPU would give other bits. So it is no constant."""
    heap = host.heap
    if not result.is_floating_point() or not _is_plain(result) or is_on_cpu(result):
        return
    if (real := heap.real(result)) is None or not result.numel():
        return
    if given and given(real.detach().double().numpy()).all():
        return
    values = heap.read(result)
    unknown = operation("convert", values.type, values.type, flags=frozenset(["approx"]))
    refs = heap.graph.nodes(unknown.code, values.refs.size, values.refs.ravel())
    for position, ref in enumerate(refs.tolist()):
        host.record.library[ref] = f"{tag}; {position=}"
    heap.write(result, values.with_refs(refs.reshape(values.shape)), host.location(), False)
