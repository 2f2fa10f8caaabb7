"""The Tensor class: its gradient, and its views and copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from weakref import ref

from pkport import _core, dtypes
from pkport.array.api import conversion, data_types, manipulation
from pkport.backends.interface import Device
from pkport.tensors import gradients, inputs, pending, tape
from pkport.tensors.calls import TracedCall, apply, function_call, integers, record
from pkport.tensors.inputs import snapshot
from pkport.tensors.operators import TensorOperators, convert_like, require_no_gradient
from pkport.tensors.pending import PendingWork, local
from pkport.tensors.tape import Link, TapeEntry, is_recording
from pkport.tensors.values import NUMBER_TYPES, LazyValue, constant, serials

_new = object.__new__
ON_TENSORS: dict[str, Callable[..., Any]] = {}  # by name; functions.py fills it

# A linked list of the Tensors with which an array would share its memory, the nearest first.
_Sources = tuple["ref[Tensor]", "_Sources | None"]


class Tensor(TensorOperators):
    """A lazy array with a copy of `data`. Operations on it are fused, and run when a value is read.

    >>> x = pk.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    >>> y = pk.sum(x * x)
    >>> y.backward()
    >>> y.item(), x.grad.to_numpy()
    (14.0, array([2., 4., 6.]))
    """

    __slots__ = ("__weakref__", "_paused", "_sources")
    _paused: TapeEntry  # set only once `requires_grad` has been turned off
    _sources: _Sources  # set only by `alias_of`

    def __init__(
        self, data: Any, requires_grad: bool = False, *, dtype: Any = None, device: Any = None
    ) -> None:
        self._value, self._entry = snapshot(data, dtype, device), None
        if requires_grad:
            self.requires_grad = True

    @staticmethod
    def __pkport_override__(name: str) -> Any:
        return ON_TENSORS.get(name)

    def __init_subclass__(cls) -> None:
        raise TypeError("Tensor cannot be subclassed, since functions know one by its exact type")

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    # Gradients

    @property
    def requires_grad(self) -> bool:
        """Whether `backward` can reach it, or go through it."""
        return self._entry is not None

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if required and self._entry is None:
            if self.dtype.kind != "f":
                raise TypeError(
                    f"only a real floating-point Tensor can require a gradient, not {self.dtype}"
                )
            self._entry = self._grad_entry() or TapeEntry()
            self._entry.keeps_grad = True
        elif not required and self._entry:
            if self._entry.links != ():
                raise RuntimeError("this Tensor was computed from others; use .detach() instead")
            self._paused, self._entry = self._entry, None
            self._paused.keeps_grad = False

    def _grad_entry(self) -> TapeEntry | None:
        """The entry that holds `grad`. It is kept, with the links to it, while paused."""
        return self._entry or getattr(self, "_paused", None)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has found. Set it to None to start again."""
        if self._entry and not self._entry.keeps_grad:
            raise RuntimeError(
                "a Tensor computed from others keeps no gradient; call .retain_grad() on it before "
                "backward"
            )
        grad: Tensor | None = entry.grad if (entry := self._grad_entry()) else None
        return grad

    @grad.setter
    def grad(self, value: Any) -> None:
        entry = self._grad_entry()
        if value is not None:
            if entry is self._entry:
                self.retain_grad()
            value = _as_gradient("grad", value, self)
        if entry:
            entry.grad = value

    def retain_grad(self) -> None:
        """Have `backward` fill in `grad`, although this Tensor was computed from others."""
        self._require_entry("keep").keeps_grad = True

    def _require_entry(self, verb: str) -> TapeEntry:
        if self._entry is None:
            raise RuntimeError(
                f"this Tensor has no gradient to {verb}: it comes from no Tensor with "
                "requires_grad=True, or was computed under no_grad"
            )
        return self._entry

    def backward(self, gradient: Any = None, *, retain_graph: bool = False) -> None:
        """Add to the `grad` of each Tensor that this one came from. `gradient` is this one's own.

        >>> x = pk.Tensor([1.0, 2.0], requires_grad=True)
        >>> (3 * x).backward([1.0, 10.0])
        >>> x.grad
        Tensor([ 3., 30.], float64)
        """
        last = self._require_entry("pass back")
        if gradient is not None:
            seed = _as_gradient("backward", gradient, self)._value
        elif self.size == 1:
            seed = inputs.ones(self._value.type)
        else:
            raise ValueError(
                f"backward needs a gradient for a Tensor of shape {self.shape}; or sum it first"
            )
        for entry, value in tape.gradients(last, seed, retain=retain_graph):
            earlier = entry.grad
            entry.grad = wrap(value if earlier is None else tape.add(earlier._value, value))

    def detach(self) -> Tensor:
        """The same values, through which no gradient passes.

        >>> pk.Tensor(2.0, requires_grad=True).detach().requires_grad
        False
        """
        return alias_of(self, wrap(self._value))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._entry and self._entry.links != ():
            raise TypeError("a copy would lose this Tensor's history; copy or pickle its .detach()")
        state = None, {"grad": self.grad, "requires_grad": self.requires_grad}
        return Tensor, (self._view(), self._grad_entry() is not None), state

    # Views and copies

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
        return alias_of(self, apply(function_call, (manipulation.matrix_transpose, 0, ()), (self,)))

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape, in which one extent may be -1."""
        extents = integers(shape[0] if len(shape) == 1 else shape)
        return alias_of(self, apply(function_call, (manipulation.reshape, 1, (), extents), (self,)))

    def ravel(self) -> Tensor:
        """The elements as a vector."""
        return self.reshape(-1)

    def astype(self, dtype: Any) -> Tensor:
        """The elements converted to `dtype`."""
        return record(data_types.astype, self, dtypes.as_dtype(dtype))

    def to_device(self, device: Any, /) -> Tensor:
        """The same values on `device`. Gradients come back to this one's."""
        here = self.device
        view = conversion.to_device(self._view(), device)

        def back(gradient: LazyValue) -> LazyValue:
            return constant(conversion.to_device(pending.data_of(gradient), here))

        links = [(self._entry, back, ())] if self._entry and is_recording.get() else []
        moved = wrap(constant(view), links)
        return alias_of(self, moved) if moved.device == here else moved

    def __getitem__(self, key: Any, /) -> Tensor:
        shape, plain, arrays = inputs.selection(self._value.type, key)
        if not (arrays or self._entry or self._value.data is None):
            # A loop over batches of data gives a new key each time, which is not worth tracing.
            return alias_of(self, wrap(constant(gradients.subscript(self._view(), key=plain))))
        source = self if shape == self.shape else self.reshape(shape)
        result = apply(function_call, (gradients.subscript, 0, ("key",), plain), (source, *arrays))
        return result if arrays else alias_of(self, result)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        if _live_sources(self):
            raise TypeError(
                "this is a slice, transpose, reshape or detach() of another Tensor, which the "
                "assignment would not reach. Assign into that one, as t[i, j] = x for t[i][j] = x "
                "or t.T[j, i] = x, or into a copy such as pk.Tensor(t.T)"
            )
        require_no_gradient(self, value)
        changed = conversion.asarray(self._view(), copy=True)
        changed[key] = value
        self._value = constant(changed)


def wrap(value: LazyValue, links: Sequence[Link] = ()) -> Tensor:
    tensor = _new(Tensor)
    tensor._value, tensor._entry = value, TapeEntry(links) if links else None
    if value.data is None:
        local.pending.holders.append(ref(tensor))
    return tensor


def _live_sources(tensor: Tensor) -> _Sources | None:
    sources: _Sources | None = getattr(tensor, "_sources", None)
    while sources and sources[0]() is None:
        sources = sources[1]
    return sources


def alias_of(source: Any, result: Tensor) -> Tensor:
    """Mark a `result` that NumPy or PyTorch would give as a view of `source`.

    Tensors share no changes, so an assignment into it is refused for as long as `source` lives.
    """
    if type(source) is Tensor:
        result._sources = ref(source), _live_sources(source)
    return result


def copy_of(tensor: Tensor) -> Tensor:
    """The same values and gradient, in a Tensor that may be assigned into."""
    return record(manipulation.reshape, tensor, tensor.shape)


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(x)


def _as_gradient(name: str, value: Any, owner: Tensor) -> Tensor:
    gradient = as_tensor(value)
    if gradient._entry and is_recording.get():
        raise TypeError(f"{name}: a gradient cannot itself require one; pass its .detach()")
    if gradient.shape != owner.shape:
        raise ValueError(
            f"{name}: a gradient of shape {gradient.shape} does not fit shape {owner.shape}"
        )
    return convert_like(wrap(gradient._value), owner)


def _move_operands(operands: Sequence[Any], device: Device) -> tuple[Any, ...]:
    """Copy the operands that are on the host to `device`. Python numbers need no copy."""
    values = (x if type(x) in NUMBER_TYPES else as_tensor(x) for x in operands)
    return tuple(
        x.to_device(device) if type(x) is Tensor and x.device.is_host else x for x in values
    )


_core.tensors.introduce(
    **{cls.__name__: cls for cls in (Tensor, LazyValue, TapeEntry, TracedCall, PendingWork)},
    local=local,
    serials=serials,
    is_recording=is_recording,
    number_types=NUMBER_TYPES,
    make_room=pending.make_room,
    snapshot=snapshot,
    move_operands=_move_operands,
    add=tape.add,
)
