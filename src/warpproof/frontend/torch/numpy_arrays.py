"""NumPy's interface on symbolic tensors, through PyTorch's own implementation of it.

That differs from NumPy in corners. So NumPy itself does all indexing, and each other call is
rehearsed on real arrays, to learn its results' shapes and types and whether they are views.
"""

import operator
import warnings
from abc import ABC
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import increment_version
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from warpproof.frontend.torch.elements import Elements
from warpproof.frontend.torch.heap import spend, within
from warpproof.frontend.torch.session import Session

translation: Any = import_module("torch._numpy")
_CREATING = "zeros ones empty full array asarray ascontiguousarray zeros_like empty_like"
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_COMPARISONS = "lt le gt ge eq ne"
_PLAIN = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div"}
_REDUCING = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_ACCUMULATING = {"add": "cumsum", "multiply": "cumprod"}


def _host() -> Session:
    assert Session.current is not None, "a symbolic array was kept past the end of its check"
    return Session.current


def _not_covered(name: str) -> BaseException:
    return _host().refusal(f"this use of `numpy.{name}` is not covered")


def _numpy_type(tensor: Tensor) -> np.dtype[Any]:
    return np.dtype(str(tensor.dtype).removeprefix("torch."))


def _torch_type(dtype: Any) -> torch.dtype:
    result: torch.dtype = getattr(torch, np.dtype(dtype).name)
    return result


def _tensor(value: Any) -> Tensor:
    if isinstance(value, NumpyArray):
        return value.current()
    if isinstance(value, list | tuple) and any(
        isinstance(x, NumpyArray) for x in tree_leaves(value)
    ):
        return torch.stack([_tensor(part) for part in value])
    return torch.tensor(np.array(value, order="C"))


def _is_list_of_scalars(value: Any) -> bool:
    """PyTorch would read their values to make an array."""
    leaves = tree_leaves(value) if isinstance(value, list) else []
    return any(isinstance(leaf, NumpyArray) and leaf.is_scalar for leaf in leaves)


def _inward(value: Any) -> Any:
    if isinstance(value, NumpyArray | np.ndarray | np.generic) or _is_list_of_scalars(value):
        return translation.ndarray(_tensor(value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return value


def _dummy(array: "NumpyArray") -> Any:
    """With the same layout, and the same values if they are known."""
    with _host().engine():
        tensor, real = array.tensor, _host().heap.real(array.tensor)
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        dummy = within(np.zeros(count, _numpy_type(tensor)), tensor)
        if real is not None:
            dummy[...] = real.detach().clone().numpy()
        return dummy[()] if array.is_scalar else dummy


def _call(name: str, real: Any, translated: Any, *args: Any, **kwargs: Any) -> Any:
    if translated is None:
        raise _not_covered(name)
    arrays = [it for it in tree_leaves((args, kwargs)) if isinstance(it, NumpyArray | np.ndarray)]
    dummies = {id(it): _dummy(it) if isinstance(it, NumpyArray) else it.copy() for it in arrays}
    given, options = tree_map(lambda leaf: dummies.get(id(leaf), leaf), (args, kwargs))
    with warnings.catch_warnings(action="ignore"):
        try:
            likeness = real(*given, **options)
        except np.linalg.LinAlgError:
            raise _not_covered(name) from None
    written = kwargs.get("out", args[0] if likeness is None else None)
    if isinstance(written, np.ndarray):
        raise _not_covered(name)
    if isinstance(written, NumpyArray):
        written.require_writable()

    def conformed(result: Any, like: Any) -> Any:
        if isinstance(like, list | tuple):
            return type(like)(conformed(*pair) for pair in zip(result, like, strict=True))
        if not isinstance(like, np.ndarray | np.generic):
            return result
        tensor = result.tensor if isinstance(result, translation.ndarray) else torch.tensor(result)
        if tensor.shape != like.shape:
            raise NotImplementedError
        owner = next((it for it in arrays if np.may_share_memory(dummies[id(it)], like)), None)
        tensor = tensor.to(_torch_type(like.dtype))
        if isinstance(owner, NumpyArray):
            return owner.viewed(tensor)
        strides = [stride // like.itemsize for stride in like.strides]
        if owner is not None or 0 in strides:
            return NumpyArray(tensor.clone())
        copy = torch.empty_strided(like.shape, strides, dtype=tensor.dtype)
        is_scalar = isinstance(like, np.generic)
        return NumpyArray(copy if name.startswith("empty") else copy.copy_(tensor), is_scalar)

    try:
        given, options = tree_map(_inward, (args, kwargs), is_leaf=_is_list_of_scalars)
        return conformed(translated(*given, **options), likeness)
    except MemoryError:
        raise
    except Exception:  # NumPy has accepted the call, so the user is not to blame
        raise _not_covered(name) from None


def _function(name: str, *args: Any, **kwargs: Any) -> Any:
    real, translated = (
        reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        for module in (np, translation)
    )
    return _call(name, real, real and translated, *args, **kwargs)


def _scalar(value: Elements, dtype: torch.dtype) -> "NumpyArray":
    """Loops work on scalars, which are spared the cost of tracing. Call it under `engine`."""
    tensor = torch.empty((), dtype=dtype)
    _host().heap.set_contents(tensor, value.refs.reshape(1).copy())
    spend(tensor)
    return NumpyArray(tensor, is_scalar=True)


def _on_scalars(name: str, *operands: Any) -> "NumpyArray | None":
    """Plain arithmetic within one float type."""
    arrays = [it for it in operands if type(it) not in (int, float)]
    if name not in _PLAIN or not all(isinstance(it, NumpyArray) and it.is_scalar for it in arrays):
        return None
    with _host().engine():
        types = {it.tensor.dtype for it in arrays}
        if types not in ({torch.float32}, {torch.float64}):
            return None
        read, like = _host().heap.read, _host().heap.read(arrays[0].tensor).like
        left, right = (
            read(it.tensor) if isinstance(it, NumpyArray) else like(it) for it in operands
        )
        return _scalar(left.do(_PLAIN[name], right), types.pop())


class NumpyArray:
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, tensor: Tensor, is_scalar: bool = False) -> None:
        self.tensor, self.is_scalar = tensor, is_scalar
        self._copied: tuple[Tensor, int] | None = None
        """Where NumPy has a view and PyTorch needs a copy: the source, and its version then."""

    def viewed(self, tensor: Tensor) -> "NumpyArray":
        view = NumpyArray(tensor)
        is_shared = tensor.untyped_storage() is self.tensor.untyped_storage()
        view._copied = self._copied or (None if is_shared else (self.tensor, self.tensor._version))
        return view

    def current(self) -> Tensor:
        if self._copied and self._copied[0]._version != self._copied[1]:
            message = "a reversed view is read after its array was written"
            raise _host().refusal(message)
        return self.tensor

    def require_writable(self) -> None:
        if self._copied:
            raise _host().refusal("a write through a reversed view")

    def _places(self, key: Any) -> tuple[Tensor, Any, bool]:
        """The whole storage, the places in it that a key picks, and whether they are a view."""

        def plain(array: NumpyArray) -> Any:
            with _host().engine():
                return _host().values_of(array.current()).clone().numpy()

        tensor, key = self.current(), tree_map_only(NumpyArray, plain, key)
        with _host().engine():
            cells = np.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
            whole, places = tensor.as_strided(cells.shape, (1,), 0), within(cells, tensor)[key]
        return whole, places, np.may_share_memory(places, cells)

    def __getitem__(self, key: Any) -> "NumpyArray":
        whole, places, is_view = self._places(key)
        if isinstance(places, np.generic):
            with _host().engine():
                return _scalar(_host().heap.read(whole[int(places)]), whole.dtype)
        strides = [stride // places.itemsize for stride in places.strides]
        if is_view and min(strides, default=0) >= 0:
            return self.viewed(whole.as_strided(places.shape, strides, int(places.flat[0])))
        picked = whole[_tensor(places.ravel())].view(places.shape)
        return self.viewed(picked) if is_view else NumpyArray(picked)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.require_writable()
        source = _tensor(value)
        if isinstance(key, NumpyArray) and key.tensor.dtype is torch.bool and not source.dim():
            self.tensor[key.current()] = source.to(self.tensor.dtype, copy=True)
            return
        whole, places, _ = self._places(key)
        if isinstance(places, np.generic) and not source.dim():
            with (host := _host()).engine():
                host.heap.write(whole[int(places)], host.heap.read(source), host.location(), False)
                increment_version(whole)
            return
        source = source.to(whole.dtype, copy=True)
        picks = np.empty(places.shape, np.int64)
        picks[...] = np.arange(source.numel()).reshape(source.shape)
        places, last = np.unique(places.ravel()[::-1], return_index=True)  # the last store stays
        whole[_tensor(places)] = source.reshape(-1)[_tensor(picks.ravel()[::-1][last])]

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__
        if "out" in kwargs:
            out = kwargs.pop("out")[0]
            if not isinstance(out, NumpyArray) or "where" in kwargs:
                raise _not_covered(f"{name}(out=...)")
            return out._updated(self.__array_ufunc__(ufunc, method, *args, **kwargs))
        if function := {"reduce": _REDUCING, "accumulate": _ACCUMULATING}.get(method, {}).get(name):
            return _function(function, *args, **{"axis": 0} | kwargs)
        return _function(name + f".{method}" * (method != "__call__"), *args, **kwargs)

    def _updated(self, result: "NumpyArray") -> "NumpyArray":
        if self.is_scalar:  # NumPy's scalars never change
            return result
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"cannot store a result of {result.dtype} in an array of {self.dtype}")
        self[...] = result
        return self

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _function(name, *args, **kwargs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        with _host().engine():
            if (real := _host().heap.real(self.current())) is None:
                raise _host().reads_values()
            return np.array(real.detach().clone().numpy(), *args)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"):
            with _host().engine():
                count = self.tensor.untyped_storage().nbytes() // self.tensor.element_size()
                return getattr(within(np.empty(count, _numpy_type(self.tensor)), self.tensor), name)
        if name in ("item", "tolist"):
            return getattr(self.__array__(), name)
        if callable(getattr(np.ndarray, name)):
            return partial(_method(name), self)
        get = operator.attrgetter(name)
        return _call(f"ndarray.{name}", get, get if name in ("T", "real") else None, self)

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(np.ndarray, name):
            raise _not_covered(f"ndarray.{name}")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.tensor)

    def __iter__(self) -> Iterator["NumpyArray"]:
        return (self[number] for number in range(len(self)))

    def __deepcopy__(self, _: object = None) -> "NumpyArray":
        return NumpyArray(self.current().clone(), self.is_scalar)

    __copy__ = __deepcopy__


def _method(name: str) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, name)(*args, **kwargs)

    # These would change an array's shape, or read its elements as another type.
    is_covered = hasattr(translation.ndarray, name) and name not in ("resize", "view")
    return partial(_call, f"ndarray.{name}", call, call if is_covered else None)


def _define(name: str, function: Callable[..., Any], is_reflected: bool = False) -> None:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if is_reflected else operands
        result = _on_scalars(name, *operands)
        return _call(name, function, function, *operands) if result is None else result

    setattr(NumpyArray, f"__{'r' * is_reflected}{name}__", method)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self._updated(function(self, other))


def _as_number(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self: convert(self.__array__())


for _name in f"{_ARITHMETIC} {_COMPARISONS} neg pos abs invert".split():
    _define(_name, getattr(operator, f"__{_name}__"))
for _name in _ARITHMETIC.split():
    _define(_name, getattr(operator, f"__{_name}__"), is_reflected=True)
    setattr(NumpyArray, f"__i{_name}__", _in_place(getattr(operator, f"__{_name}__")))
for _convert in (bool, int, float, operator.index):
    setattr(NumpyArray, f"__{_convert.__name__}__", _as_number(_convert))


class _EitherArray(ABC):  # noqa: B024
    """For `isinstance(x, np.ndarray)`."""


_EitherArray.register(np.ndarray)
_EitherArray.register(NumpyArray)


def _create(name: str, *args: Any, **kwargs: Any) -> Any:
    """From a list of symbolic values too, which NumPy would read one by one."""
    leaves = tree_leaves(args[0]) if args and isinstance(args[0], list | tuple) else []
    if name.endswith("array") and any(isinstance(it, NumpyArray) for it in leaves):
        args = NumpyArray(_tensor(args[0])), *args[1:]
    if name == "full" and args[1:] and isinstance(value := args[1], NumpyArray):
        result = _function("zeros", args[0], kwargs.get("dtype") or (*args, value.dtype)[2])
        result[...] = value
        return result
    return _function(name, *args, **kwargs)


class _Numpy:
    """The module, except that the arrays that it creates can take symbolic values."""

    ndarray = _EitherArray

    def __getattr__(self, name: str) -> Any:
        return partial(_create, name) if name in _CREATING.split() else getattr(np, name)


@contextmanager
def symbolic_numpy(function: Callable[..., Any]) -> Iterator[None]:
    """Within the function's own module."""
    while isinstance(function, partial):
        function = function.func
    names = getattr(function, "__globals__", {})
    replaced = {name: _Numpy() for name, value in names.items() if value is np}
    names.update(replaced)
    try:
        yield
    finally:
        names.update(dict.fromkeys(replaced, np))
