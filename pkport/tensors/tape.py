"""The record of how Tensors depend on each other, and the walk back through it.

A gradient rule is a function of Views, which is recorded and fused like any other.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Sequence
from typing import Any

from pkport import _core
from pkport.tensors import pending
from pkport.tensors.calls import TracedCall, elementwise_call
from pkport.tensors.values import LazyValue, serials

is_recording = contextvars.ContextVar("is_recording", default=True)

# An operand's entry, the rule for its gradient, and the values saved for that rule. The rule takes
# the result's gradient and those values. It is a call to record, a function to run at once, or None
# if the gradient passes unchanged.
Link = tuple["TapeEntry", TracedCall | Callable[..., LazyValue] | None, tuple[LazyValue, ...]]


class TapeEntry:
    """The tape's record of one Tensor that requires a gradient. With no links, it is a leaf."""

    __slots__ = ("__weakref__", "grad", "keeps_grad", "links", "serial")

    def __init__(self, links: Sequence[Link] = ()) -> None:
        self.links: Sequence[Link] | None = links  # None once `backward` has freed them
        self.keeps_grad = not links
        self.grad: Any = None
        self.serial = next(serials)


class no_grad(contextlib.ContextDecorator):
    """Within it, this thread records no gradients, and may update weights in place.

    >>> w = pk.Tensor([1.0, 2.0], requires_grad=True)
    >>> with pk.no_grad():
    ...     w -= 0.5
    >>> w
    Tensor([0.5, 1.5], float64, requires_grad=True)
    """

    def __init__(self) -> None:
        self._tokens: list[contextvars.Token[bool]] = []

    def _recreate_cm(self) -> no_grad:
        return no_grad()  # as a decorator, one for each call, since threads may share the function

    def __enter__(self) -> None:
        self._tokens.append(is_recording.set(False))

    def __exit__(self, *exception: object) -> None:
        is_recording.reset(self._tokens.pop())


def add(a: LazyValue, b: LazyValue) -> LazyValue:
    return LazyValue(a.type, None, elementwise_call("add", None, a.type, b.type), (a, b))


def gradients(
    last: TapeEntry, seed: LazyValue, *, retain: bool
) -> list[tuple[TapeEntry, LazyValue]]:
    """Walk back from `last`, whose gradient is `seed`. Gives those of the entries that keep one."""
    pending.require_no_trace()
    state = pending.local.pending
    if state.has_gradients:
        # A loop that reads no value is cut here, so that each of its steps is the same program.
        pending.make_room(seed)
    kept = _core.tensors.gradients(last, seed, retain)
    state.has_gradients = True
    return kept
