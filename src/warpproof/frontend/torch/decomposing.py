"""What every way to trace an operator needs: its results' tensors, and its decomposition."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from warpproof.findings import Stop
from warpproof.frontend.torch.elements import Elements, Values
from warpproof.frontend.torch.likeness import (
    Operator,
    hollow,
    laid_out_as,
    large_likeness,
    likeness,
    tensors_in,
)
from warpproof.frontend.torch.session import Session
from warpproof.graph.refs import is_node
from warpproof.runtime.budget import watched_by

Function = Callable[..., Any]
Kwargs = dict[str, Any]


class Decomposing(TorchDispatchMode):
    def __init__(self, host: Session) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.host, self.heap = host, host.heap
        self._active: list[Operator] = []
        """The operators being decomposed, outermost first."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares its slow import

    def _real(self, tensor: Tensor) -> Tensor | None:
        real = self.heap.real(tensor)
        return real if real is None or real is tensor else laid_out_as(tensor, real)

    @contextmanager
    def _covering(self, operator: Operator) -> Iterator[None]:
        """PyTorch has accepted the operands, so what goes wrong now is no fault of the user's."""
        try:
            with watched_by(self.host.record.budget):
                yield
        except (Stop, MemoryError):
            raise
        except Exception as error:
            raise self._not_covered(operator) from error

    def _not_covered(self, operator: Operator) -> Exception:
        inner, outer = (str(it.overloadpacket) for it in (operator, (*self._active, operator)[0]))
        within = f", which `{outer}` needs," * (outer != inner)
        return self.host.unsupported(f"the operator `{inner}`{within} is not covered")

    def _through(self, operator: Operator, function: Function, args: Any, kwargs: Kwargs) -> Any:
        if self._active.count(operator) > 1:  # its decomposition only leads back to it
            raise self._not_covered(next(it for it in self._active if self._active.count(it) > 1))
        self._active.append(operator)
        try:
            with self:
                result = function(*args, **kwargs)
        finally:
            self._active.pop()
        if result is NotImplemented:
            raise self._not_covered(operator)
        return result

    def _is_from_kernel(self, tensors: list[Tensor]) -> bool:
        return any(map(self.heap.is_from_kernel, tensors))

    def _has_computed(self, start: int) -> bool:
        """Since the graph had this size."""
        return self.heap.is_lazy or self.heap.graph.size > start

    def _decomposed(self, operator: Operator, function: Function, args: Any, kwargs: Kwargs) -> Any:
        """A decomposition may give other strides than the operator does, or an operand itself."""
        likes, start = self._likeness(operator, args, kwargs), self.heap.graph.size
        with self._covering(operator):
            results = self._through(operator, function, args, kwargs)
        self.host.reorders |= self._has_computed(start)
        taken = {it.untyped_storage() for it in tensors_in((args, kwargs))}

        def conformed(result: Any, like: Any) -> Any:
            if like is None or not isinstance(result, Tensor) or result.shape != like.shape:
                return None if like is None else result
            storage = result.untyped_storage()
            layouts = [(it.stride(), it.storage_offset(), it.dtype) for it in (result, like)]
            if layouts[0] != layouts[1] or storage in taken:
                return self._tensor(like, self.heap.values(result), [result])
            taken.add(storage)
            return result

        if isinstance(likes, list | tuple):
            return type(likes)([conformed(*pair) for pair in zip(results, likes)])
        return results if operator._schema.is_mutable else conformed(results, likes)

    def _likeness(self, operator: Operator, args: Any, kwargs: Kwargs) -> Any:
        try:
            return (large_likeness if self.heap.is_lazy else likeness)(
                self.heap, operator, args, kwargs
            )
        except NotImplementedError as error:
            raise self._not_covered(operator) from error

    def _tensor(self, like: Tensor, values: Values, sources: list[Tensor]) -> Tensor:
        result, location = hollow(like), self.host.location()
        self.heap.allocate(result, location)
        self.heap.write(result, values, location, is_from_kernel := self._is_from_kernel(sources))
        is_watched = self.host.requires_kernel and not is_from_kernel
        if is_watched and isinstance(values, Elements) and is_node(values.refs).any():
            self.host.by_pytorch.append((values.refs.ravel(), values.type))
        return result
