"""The Tensor class, and how an operation on Tensors is recorded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import ref

import numpy as np
from numpy.typing import NDArray

from pkport import _core, classifier, dtypes
from pkport.array import copies, methods
from pkport.array.api import conversion
from pkport.backends.interface import Device, device_with_code
from pkport.classifier import TensorBase
from pkport.dtypes import DType
from pkport.tensors import arranging, inputs, maps, pending, products, reductions, tape
from pkport.tensors.inputs import integers, read_only, snapshot
from pkport.tensors.nodes import Node, Op, Spec, known, serials, spec_of
from pkport.tensors.pending import local
from pkport.tensors.tape import Link, Origin, is_recording
from pkport.views.view import View, share

_USUAL_EXPONENTS = -2, -1, -0.5, 0, 0.5, 1, 2, 3, 4
_ARRAYS = View, np.ndarray, list, tuple, *classifier.NUMBERS, TensorBase
_ELEMENTS = View, np.ndarray, TensorBase
_new = object.__new__
ON_TENSORS: dict[str, Callable[..., Any]] = {}

# A linked list of the Tensors with which an array would share its memory, the nearest first.
_Sources = tuple["ref[Tensor]", "_Sources | None"]

# `apply(make, settings, operands)` records the operation `make(*settings, *specs)` on Tensors,
# Nodes, floats and arrays, and gives its result.
apply: Callable[..., Tensor] = _core.tensors.apply


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: apply(maps.function, (name,), (self,))


def _binary(name: str, *, reflected: bool = False) -> Callable[[Tensor, Any], Any]:
    make, settings = (products.matmul, ()) if name == "matmul" else (maps.function, (name,))
    takes_floats = name != "pow"

    def method(self: Tensor, other: Any, /) -> Any:
        pair = (other, self) if reflected else (self, other)
        if type(other) is Tensor or (type(other) is float and takes_floats):
            return apply(make, settings, pair)
        if not isinstance(other, _ARRAYS) and not classifier.is_usable(classifier.adapt(other)):
            return NotImplemented
        return elementwise(name, *pair) if settings else apply(make, settings, pair)

    return method


def _three_forms(name: str) -> tuple[Callable[[Tensor, Any], Any], ...]:
    """`a + b`, `b + a` and `a += b`."""
    plain = _binary(name)

    def in_place(self: Tensor, other: Any, /) -> Any:
        _require_unrecorded(self, other)
        if (result := plain(self, other)) is NotImplemented:
            return result
        if result._node.spec is not self._node.spec:
            result = _fitted(name, result, self)
        self._node = result._node
        local.pending.holders.append(ref(self))
        return self

    return plain, _binary(name, reflected=True), in_place


def _reduction(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, /, axis: Any = None, **options: Any) -> Tensor:
        options = {key: value for key, value in options.items() if value is not None}
        if "ddof" in options:
            options["correction"] = options.pop("ddof")
        return reduce(name, self, axis, **options)

    method.__name__, method.__doc__ = name, f"`pk.{name}` of this Tensor."
    return method


class Tensor(TensorBase):
    """A lazy array with a copy of `data`. Operations on it are fused, and run when a value is read.

    >>> x = pk.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    >>> y = pk.sum(x * x)
    >>> y.backward()
    >>> y.item(), x.grad.to_numpy()
    (14.0, array([2., 4., 6.]))
    """

    __slots__ = ("__weakref__", "_node", "_origin", "_paused", "_sources")
    _node: Node
    _origin: Origin | None
    _paused: Origin  # set only once `requires_grad` has been turned off
    _sources: _Sources  # set only by `alias_of`

    def __init__(
        self, data: Any, requires_grad: bool = False, *, dtype: Any = None, device: Any = None
    ) -> None:
        self._node, self._origin = snapshot(data, dtype, device), None
        if requires_grad:
            self.requires_grad = True

    @staticmethod
    def __pkport_override__(name: str) -> Any:
        return ON_TENSORS.get(name)

    def __init_subclass__(cls) -> None:
        raise TypeError("Tensor cannot be subclassed, since functions know one by its exact type")

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
        return self._node.spec.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = self._node.spec.dtype
        return dtype

    @property
    def device(self) -> Device:
        """Where the elements are: the host, or a GPU."""
        return Device(self._node.spec.gpu)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a rank-0 Tensor has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` can reach it, or go through it."""
        return self._origin is not None

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self._origin is None:
            if self.dtype.kind != "f":
                raise TypeError(
                    f"only a real floating-point Tensor can require a gradient, not {self.dtype}"
                )
            self._origin = self._keeper() or Origin()
            self._origin.keeps_grad = True
        elif not wanted and self._origin:
            if self._origin.links != ():
                raise RuntimeError("this Tensor was computed from others; use .detach() instead")
            self._paused, self._origin = self._origin, None
            self._paused.keeps_grad = False

    def _keeper(self) -> Origin | None:
        """Where `grad` is. It outlasts a pause, as do the links that lead to it."""
        return self._origin or getattr(self, "_paused", None)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found. Set it to None to start again."""
        if self._origin and not self._origin.keeps_grad:
            raise RuntimeError(
                "a Tensor computed from others keeps no gradient; call .retain_grad() on it before "
                "backward"
            )
        found: Tensor | None = keeper.grad if (keeper := self._keeper()) else None
        return found

    @grad.setter
    def grad(self, value: Any) -> None:
        keeper = self._keeper()
        if value is not None:
            if keeper is self._origin:
                self.retain_grad()
            value = _as_gradient("grad", value, self)
        if keeper:
            keeper.grad = value

    def retain_grad(self) -> None:
        """Have `backward` fill in `grad`, although this Tensor was computed from others."""
        self._require_origin("keep").keeps_grad = True

    def _require_origin(self, verb: str) -> Origin:
        if self._origin is None:
            raise RuntimeError(
                f"this Tensor has no gradient to {verb}: it comes from no Tensor with "
                "requires_grad=True, or was computed under no_grad"
            )
        return self._origin

    def backward(self, gradient: Any = None, *, retain_graph: bool = False) -> None:
        """Add to the `grad` of each Tensor that this one came from. `gradient` is this one's own.

        >>> x = pk.Tensor([1.0, 2.0], requires_grad=True)
        >>> (3 * x).backward([1.0, 10.0])
        >>> x.grad
        Tensor([ 3., 30.], float64)
        """
        last = self._require_origin("pass back")
        if gradient is not None:
            seed = _as_gradient("backward", gradient, self)._node
        elif self.size == 1:
            seed = inputs.one(self._node.spec)
        else:
            raise ValueError(
                f"backward needs a gradient for a Tensor of shape {self.shape}; or sum it first"
            )
        for origin, node in tape.gradients(last, seed, retain=retain_graph):
            earlier = origin.grad
            origin.grad = wrap(node if earlier is None else tape.added(earlier._node, node))

    def detach(self) -> Tensor:
        """The same values, through which no gradient passes.

        >>> pk.Tensor(2.0, requires_grad=True).detach().requires_grad
        False
        """
        return alias_of(self, wrap(self._node))

    # Values

    def _view(self) -> View:
        view: View = pending.value_of(self._node)
        return view

    def _memory(self) -> Any:
        if self._origin and is_recording.get():
            raise TypeError(
                "it requires a gradient, which would be lost here. Pass .detach() to go on without "
                "one, or give a function its own rule with pk.differentiable"
            )
        return read_only(self._view())._array

    def schedule(self) -> str:
        """The kernels that reading this Tensor would run, which compute all else that is pending.

        >>> "exp" in pk.exp(pk.Tensor([1.0, 2.0])).schedule()
        True
        """
        return pending.schedule(self._node)

    def compute(self) -> Self:
        """Compute it now, along with all else that is pending.

        >>> (pk.Tensor(1.0) + 1).compute().schedule()
        'nothing is pending'
        """
        self._view()
        return self

    def to_numpy(self) -> NDArray[Any]:
        """A new NumPy array with the same elements."""
        return self._view().to_numpy()

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self._view().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise TypeError(f"a Tensor of shape {self.shape} is not one number")
        return self._view().data.item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return share(classifier.accept(self)).__array__(dtype, copy)

    def __float__(self) -> float:
        if self._origin and is_recording.get():
            raise TypeError("a float would lose this Tensor's gradient; use .item() or .detach()")
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item() if self.dtype.kind == "c" else float(self))

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self._view())

    def __bool__(self) -> bool:
        return bool(self._view())

    def __contains__(self, value: Any) -> bool:
        return bool(reduce("any", self == value))

    def __format__(self, spec: str) -> str:
        return format(self._view(), spec)

    def __str__(self) -> str:
        return str(self._view())

    def __repr__(self) -> str:
        elements = np.array2string(self._view().data, separator=", ", prefix="Tensor(")
        where = "" if self.device.index is None else f", {self.device}"
        return (
            f"Tensor({elements}, {self.dtype}{where}{', requires_grad=True' * self.requires_grad})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._origin and self._origin.links != ():
            raise TypeError("a copy would lose this Tensor's history; copy or pickle its .detach()")
        state = None, {"grad": self.grad, "requires_grad": self.requires_grad}
        return Tensor, (self._view(), self._keeper() is not None), state

    # Operations

    __hash__ = object.__hash__
    if TYPE_CHECKING:

        def __eq__(self, other: object) -> Any: ...
        def __ne__(self, other: object) -> Any: ...
    else:
        __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __neg__, __pos__ = _unary("negative"), _unary("positive")
    __abs__, __invert__ = _unary("abs"), _unary("bitwise_invert")
    __add__, __radd__, __iadd__ = _three_forms("add")
    __sub__, __rsub__, __isub__ = _three_forms("subtract")
    __mul__, __rmul__, __imul__ = _three_forms("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _three_forms("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_forms("floor_divide")
    __mod__, __rmod__, __imod__ = _three_forms("remainder")
    __pow__, __rpow__, __ipow__ = _three_forms("pow")
    __and__, __rand__, __iand__ = _three_forms("bitwise_and")
    __or__, __ror__, __ior__ = _three_forms("bitwise_or")
    __xor__, __rxor__, __ixor__ = _three_forms("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _three_forms("bitwise_left_shift")
    __rshift__, __rrshift__, __irshift__ = _three_forms("bitwise_right_shift")
    __matmul__, __rmatmul__, __imatmul__ = _three_forms("matmul")

    all, any, argmax, argmin = map(_reduction, ("all", "any", "argmax", "argmin"))
    max, min, prod, sum = map(_reduction, ("max", "min", "prod", "sum"))
    mean, std, var = map(_reduction, ("mean", "std", "var"))

    def __array_ufunc__(self, ufunc: Any, how: str, /, *given: Any, **keywords: Any) -> Any:
        if how == "__call__" and not keywords:
            if ufunc is np.matmul:
                return apply(products.matmul, (), given)
            if name := methods.NAME_OF_UFUNC.get(ufunc):
                return elementwise(name, *given)
        written = *keywords.get("out", ()), *given[: how == "at"]
        if Tensor in map(type, written):
            raise TypeError(f"NumPy's {ufunc.__name__} cannot write into a Tensor")
        plain = (np.asarray(x) if isinstance(x, Tensor) else x for x in given)
        keywords = {k: np.asarray(x) if isinstance(x, Tensor) else x for k, x in keywords.items()}
        return getattr(ufunc, how)(*plain, **keywords)

    @property
    def T(self) -> Tensor:
        """The transpose of a matrix."""
        if self.ndim != 2:
            raise ValueError(f".T is for a matrix, not for shape {self.shape}; see .mT")
        return self.mT

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        if self.ndim < 2:
            raise ValueError(f"a Tensor of shape {self.shape} has no two axes to swap")
        axes = *range(self.ndim - 2), -1, -2
        return alias_of(self, apply(arranging.permute, (axes,), (self,)))

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape, in which one extent may be -1."""
        extents = integers(shape[0] if len(shape) == 1 else shape)
        return alias_of(self, apply(arranging.reshape, (extents,), (self,)))

    def ravel(self) -> Tensor:
        """The elements as a vector."""
        return self.reshape(-1)

    def astype(self, dtype: Any) -> Tensor:
        """The elements converted to `dtype`."""
        return apply(maps.astype, (dtypes.as_dtype(dtype),), (self,))

    def to_device(self, device: Any, /) -> Tensor:
        """The same values on `device`. Gradients come back to this one's."""
        here = self.device
        view = copies.to_device(self._view(), device)

        def back(gradient: Node) -> Node:
            return known(copies.to_device(pending.value_of(gradient), here))

        links = [(self._origin, back, ())] if self._origin and is_recording.get() else []
        moved = wrap(known(view), links)
        return alias_of(self, moved) if moved.device == here else moved

    def __getitem__(self, key: Any, /) -> Tensor:
        shape, plain, arrays = inputs.selection(self._node.spec, key)
        source = self if shape == self.shape else self.reshape(shape)
        found = apply(arranging.gather if arrays else arranging.part, (plain,), (source, *arrays))
        return found if arrays else alias_of(self, found)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if _live_sources(self):
            raise TypeError(
                "this is a slice, transpose, reshape or detach() of another Tensor, which the "
                "assignment would not reach. Assign into that one, as t[i, j] = x for t[i][j] = x "
                "or t.T[j, i] = x, or into a copy such as pk.Tensor(t.T)"
            )
        _require_unrecorded(self, value)
        changed = conversion.asarray(self._view(), copy=True)
        changed[key] = value
        self._node = known(changed)


def wrap(node: Node, links: Sequence[Link] = ()) -> Tensor:
    tensor = _new(Tensor)
    tensor._node, tensor._origin = node, Origin(links) if links else None
    if node.value is None:
        local.pending.holders.append(ref(tensor))
    return tensor


def _live_sources(tensor: Tensor) -> _Sources | None:
    sources: _Sources | None = getattr(tensor, "_sources", None)
    while sources and sources[0]() is None:
        sources = sources[1]
    return sources


def alias_of(source: Any, result: Tensor) -> Tensor:
    """Marks a `result` that NumPy or PyTorch would give as a view of `source`.

    Tensors share no changes, so an assignment into it is refused for as long as `source` lives.
    """
    if type(source) is Tensor:
        result._sources = ref(source), _live_sources(source)
    return result


def copy_of(tensor: Tensor) -> Tensor:
    """The same values and gradient, in a Tensor that may be assigned into."""
    return apply(arranging.reshape, (tensor.shape,), (tensor,))


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(x)


_AS_THEY_ARE = {Tensor, float}


def _moved(given: Sequence[Any], nodes: Sequence[Node], gpu: int) -> tuple[Any, ...]:
    """The operands of an operation on a GPU, with those on the host copied there."""
    return tuple(
        (each if type(each) is Tensor else wrap(node)).to_device(gpu)
        if node.spec.gpu is None and isinstance(node.spec.dtype, DType)
        else each
        for each, node in zip(given, nodes, strict=True)
    )


def elementwise(name: str, *values: Any, make: Callable[..., Op] = maps.function) -> Tensor:
    if name != "pow" and _AS_THEY_ARE.issuperset(map(type, values)):
        return apply(make, (name,), values)
    if name == "pow" and type(values[1]) in (int, float) and values[1] in _USUAL_EXPONENTS:
        return apply(maps.power, (values[1],), values[:1])
    given = list(values)
    for k, each in enumerate(values):
        if type(each) in classifier.PYTHON_NUMBERS:
            given[k] = inputs.number(name, k, values)
    return apply(make, (name,), given)


def reduce(
    name: str, x: Any, /, axis: Any = None, *, keepdims: bool = False, **options: Any
) -> Tensor:
    axis = integers(axis) if isinstance(axis, (list, tuple)) else axis
    # The options are used later, in a trace, so an array among them is read now.
    settings = [
        (k, float(cast(Any, v)) if isinstance(v, _ELEMENTS) else v) for k, v in options.items()
    ]
    return apply(reductions.reduce, (name, axis, bool(keepdims), tuple(settings)), (x,))


def _require_unrecorded(target: Tensor, value: Any) -> None:
    if is_recording.get() and (target._origin or getattr(value, "_origin", None)):
        raise RuntimeError(
            "an in-place change would lose a gradient. Write `t = t + x`, update weights under "
            "`with pk.no_grad():`, or .detach() what requires one."
        )


def _fitted(name: str, result: Tensor, target: Tensor) -> Tensor:
    if result.shape != target.shape:
        raise ValueError(
            f"{name}: a result of shape {result.shape} does not fit in place of {target.shape}"
        )
    if not np.can_cast(result.dtype.dtype, target.dtype.dtype, "same_kind"):
        raise TypeError(
            f"{name}: a {result.dtype} result cannot be stored in place of {target.dtype}"
        )
    return _converted(result, target)


def _converted(tensor: Tensor, like: Tensor) -> Tensor:
    tensor = tensor if tensor.device == like.device else tensor.to_device(like.device)
    return tensor if tensor.dtype is like.dtype else tensor.astype(like.dtype)


def _as_gradient(name: str, given: Any, owner: Tensor) -> Tensor:
    gradient = as_tensor(given)
    if gradient._origin and is_recording.get():
        raise TypeError(f"{name}: a gradient cannot itself require one; pass its .detach()")
    if gradient.shape != owner.shape:
        raise ValueError(
            f"{name}: a gradient of shape {gradient.shape} does not fit shape {owner.shape}"
        )
    return _converted(wrap(gradient._node), owner)


_core.tensors.introduce(
    **{each.__name__: each for each in (Tensor, Node, Origin, Op, Spec, DType, pending.Pending)},
    local=local,
    serials=serials,
    wait_for_gpu=lambda code: device_with_code(code).wait(),
    is_recording=is_recording,
    float_spec=spec_of((), float, None),
    make_room=pending.make_room,
    snapshot=snapshot,
    moved=_moved,
    added=tape.added,
)
