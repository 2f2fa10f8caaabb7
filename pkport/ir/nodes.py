"""The grammar of the IR.

Expressions are pure and total: they read no memory and never fault, so they may be moved, copied
or evaluated for a lane that is switched off. Everything else is a statement. A value that is
`wide` has one element for each SIMD lane; only the lanes transform makes such values.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from pkport.dtypes import DType, int64
from pkport.errors import Position
from pkport.ir.messages import Message
from pkport.ir.primitives import Primitive


@dataclass(frozen=True, eq=False, slots=True)
class Array:
    """An array parameter. Along `unit_axis`, if any, the stride is known to be one element."""

    name: str
    dtype: DType
    rank: int
    unit_axis: int | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A variable, told from others by identity. It holds zero until it is first assigned."""

    name: str
    dtype: DType
    wide: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Const:
    """Equal constants can stand for each other, so 0.0 is not -0.0, and NaN is NaN."""

    value: bool | int | float | complex
    dtype: DType
    wide = False

    def _key(self) -> tuple[object, str]:
        return repr(complex(self.value)) if self.dtype.kind in "fc" else self.value, self.dtype.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True, slots=True)
class Extent:
    array: Array
    axis: int
    dtype = int64
    wide = False


@dataclass(frozen=True, slots=True)
class Call:
    op: Primitive
    args: tuple[Expr, ...]
    dtype: DType
    wide: bool = False
    depth: int = field(default=1, compare=False)


Expr = Var | Const | Extent | Call


@dataclass(frozen=True, eq=False, slots=True)
class Label:
    name: str


@dataclass(frozen=True, eq=False, slots=True)
class Statement:
    position: Position | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class Assign(Statement):
    target: Var
    value: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Index(Statement):
    """Set `target` to `value`, plus `extent` if it is negative.

    If that is out of range, fault with `message` on (value, extent); with no message, go on.
    """

    target: Var
    value: Expr
    extent: Extent
    message: Message | None


@dataclass(frozen=True, eq=False, slots=True)
class Load(Statement):
    """Read an element. A wide load with no wide index reads neighbours along the unit axis."""

    target: Var
    array: Array
    index: tuple[Expr, ...]
    mask: Expr | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Store(Statement):
    array: Array
    index: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Prefetch(Statement):
    """A hint that an element of a contiguous rank-1 array is wanted soon. It may not exist."""

    array: Array
    offset: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Atomic(Statement):
    """Replace an element with `op(element, *operands)` in one step. `target` gets the old one."""

    target: Var | None
    array: Array
    index: tuple[Expr, ...]
    op: Primitive
    operands: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Check(Statement):
    """Unless `condition` holds, stop the item and make the launch raise."""

    condition: Expr
    message: Message
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Print(Statement):
    message: Message
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Poll(Statement):
    """Count `work` loop passes, and after enough of them, see whether the launch must stop."""

    work: Expr


@dataclass(frozen=True, eq=False, slots=True)
class If(Statement):
    condition: Expr
    body: Body
    orelse: Body = ()


@dataclass(frozen=True, eq=False, slots=True)
class For(Statement):
    """Python's `for target in range(start, stop, step)`. The body changes none of the four."""

    target: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Body
    is_brief: bool = field(default=False, kw_only=True)  # known to end well within a second


@dataclass(frozen=True, eq=False, slots=True)
class Loop(Statement):
    """Repeat until an `Exit` leaves."""

    body: Body


@dataclass(frozen=True, eq=False, slots=True)
class Block(Statement):
    """What `break`, `continue` and `return` all become: a body that an `Exit` can leave."""

    label: Label
    body: Body


@dataclass(frozen=True, eq=False, slots=True)
class Exit(Statement):
    label: Label


Body = tuple[Statement, ...]


class Pattern(enum.IntEnum):
    FOR = 0
    REDUCE = 1
    SCAN = 2


@dataclass(frozen=True, slots=True)
class Accumulator:
    """A reduction's variable. An update is `Assign(var, op(var, term))`."""

    var: Var
    op: Primitive
    identity: Const
    result: DType  # narrower than `var` where a float32 sum is kept in float64
    initial: Expr | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    """The body of one item, with what a launch gives it."""

    name: str
    pattern: Pattern
    indexes: tuple[Var, ...]
    spans: tuple[Var, ...]  # the number of items along each axis
    parameters: tuple[Array | Var, ...]
    body: Body
    setup: Body = ()  # checks of the parameters, made once before any item runs
    accumulator: Accumulator | None = None
    overlap: bool = False  # whether a written array may share memory with another
