"""What a name that is no local means: a functor's member, an outer variable or a math function.

As in PyKokkos, a functor's methods may write `x` for the member `self.x`, and any kernel may write
`sqrt` without importing it. The translator, the Debug space and a workload's `main` all follow
these rules, in this order:

1. A name that is not being called is the member, if `classes.is_member`. If a global or a closure
   variable of that name `is_rival` of the member, they must have the `same_value`.
2. The name is the math function of that name, if there is one and `yields_to_math`.
3. The name is what Python finds.

`outer` is what Python finds under the name, or ABSENT.
"""

from __future__ import annotations

from typing import Any

from pkport import classifier, strided
from pkport.errors import Position, TranslationError
from pkport.strided import DATA_TYPES
from pkport.translator.source.decorators import options_of

ABSENT: Any = object()

_KERNEL_DATA = *classifier.NUMBERS, *DATA_TYPES, classifier.BlockBase, tuple, list


def outer_value(function: Any, name: str) -> Any:
    """The closure variable, global or builtin that `function` sees under `name`, or ABSENT."""
    free_names = function.__code__.co_freevars
    if name not in free_names:
        return function.__globals__.get(name, function.__builtins__.get(name, ABSENT))
    try:
        return function.__closure__[free_names.index(name)].cell_contents
    except ValueError:
        return ABSENT


def is_rival(outer: Any, member: Any) -> bool:
    """Whether the user might have meant `outer`. A builtin such as `type` is no rival."""
    is_data = isinstance(classifier.model_of(outer), _KERNEL_DATA)
    return is_data or (type(outer) is type(member) and not isinstance(outer, str))


def same_value(a: Any, b: Any) -> bool:
    """Whether `a` and `b` are the same number, or the same elements of the same memory."""
    if isinstance(a, tuple | list) and isinstance(b, tuple | list):
        return len(a) == len(b) and all(map(same_value, a, b))
    a, b = classifier.adapt(a), classifier.adapt(b)
    if not (getattr(a, "ndim", 0) or getattr(b, "ndim", 0)):
        return bool(a == b or (a != a and b != b))
    if not (isinstance(a, DATA_TYPES) and isinstance(b, DATA_TYPES)):
        return False
    return a.strides == b.strides and strided.is_same(a, b)


def require_unambiguous(name: str, outer: Any, member: Any, position: Position) -> None:
    """Raise TranslationError if the bare `name` could mean either of two different values."""
    if is_rival(outer, member) and not same_value(outer, member):
        raise TranslationError.at(
            position,
            f"'{name}' is both the member self.{name} and a global or closure variable, "
            "and their values differ",
            f"Write self.{name}, or rename the other.",
        )


def yields_to_math(outer: Any) -> bool:
    """Whether `outer` is undefined or is a workunit, so that a kernel could not be calling it."""
    options = options_of(outer)
    return outer is ABSENT or bool(options and options.is_workunit)
