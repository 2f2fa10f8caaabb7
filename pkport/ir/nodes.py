"""The grammar of the IR.

Expressions are pure and total: they read no memory and never fault, so they may be moved, copied
or evaluated for a lane that is switched off. Everything else is a statement. A value that is
`wide` has one element for each SIMD lane; only the vectoriser makes such values.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass, field

from pkport.dtypes import DType, int64
from pkport.errors import Position
from pkport.ir.messages import Message
from pkport.ir.primitives import Primitive


class Storage(enum.Enum):
    PARAMETER = enum.auto()
    LIST = enum.auto()  # `size` elements, private to an item or a team's thread
    SCRATCH = enum.auto()  # all of a team's scratch memory at one `level`
    SHADOW = enum.auto()  # in a dry run, the copies of elements. The index is an address
    PACK = enum.auto()  # a tile's copy of part of a parameter, padded to whole groups


@dataclass(frozen=True, eq=False, slots=True)
class Array:
    """Strided memory. Along `unit_axis`, if any, the stride is known to be one element."""

    name: str
    dtype: DType
    rank: int
    unit_axis: int | None = None
    storage: Storage = Storage.PARAMETER
    size: int = 0
    level: int = 0
    is_atomic: bool = False  # each load and store must really happen
    windows: tuple[Window, ...] = ()  # by axis, if it is one rank's block of a distributed View
    is_temporary: bool = False  # a list that lies in scratch memory: see `temporaries`
    is_packed: bool = False  # it is unaligned, so on the host its strides count bytes
    # If it is a field: the name of its records, and a guess at the bytes from one to the next.
    record: tuple[str, int] | None = None
    contents: tuple[Const, ...] = ()  # of a list that is a constant table, which nothing writes

    @property
    def stride_unit(self) -> int:
        """The bytes that a stride of 1 stands for, in a launch's words."""
        return 1 if self.is_packed else self.dtype.itemsize


@dataclass(frozen=True, slots=True)
class Window:
    """Where a rank's block lies along one axis of a distributed View. The Vars are parameters."""

    is_periodic: bool
    size: Var  # the global extent
    origin: Var  # the global index of the array's first element, which may be a ghost
    margin: Var  # the ghosts before the rank's own cells
    count: Var  # the cells that the rank owns


@dataclass(frozen=True, eq=False, slots=True)
class Var:
    """A variable, compared by identity. It holds zero until it is first assigned."""

    name: str
    dtype: DType
    wide: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Const:
    """A constant. Equal ones are interchangeable, so 0.0 differs from -0.0, and NaN equals NaN."""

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
    """The number of elements along an axis of an array."""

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
    size: int = field(default=1, compare=False)  # the calls in its tree, counting every use


Expr = Var | Const | Extent | Call


@dataclass(frozen=True, eq=False, slots=True)
class Label:
    name: str


class Level(enum.Enum):
    """What a nested launch is spread over: a team's threads, or one thread's vector lanes."""

    THREAD = enum.auto()
    VECTOR = enum.auto()


class _Memos:
    """What `walk` has found out about a statement. They are no fields, so a copy has none."""

    __slots__ = "known_calls", "known_reads"
    known_calls: tuple[Call, ...]
    known_reads: frozenset[Var]


@dataclass(frozen=True, eq=False, slots=True)
class Statement(_Memos):
    position: Position | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False, slots=True)
class Assign(Statement):
    """`target = value`, which have one dtype."""

    target: Var
    value: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Index(Statement):
    """Set `target` to `value`, plus `extent` if it is negative and the index `wraps`.

    If that is out of range, fault with `message` on (value, extent); with no message, go on.
    """

    target: Var
    value: Expr
    extent: Expr
    message: Message | None
    wraps: bool = True
    second_try: Expr | None = field(default=None, kw_only=True)  # replaces a value out of range
    shown: tuple[Expr, ...] = field(default=(), kw_only=True)  # the message's values, if others


@dataclass(frozen=True, eq=False, slots=True)
class Load(Statement):
    """Read an element. A wide load with no wide index reads neighbours along the unit axis."""

    target: Var
    array: Array
    index: tuple[Expr, ...]
    mask: Expr | None = None


@dataclass(frozen=True, eq=False, slots=True)
class Store(Statement):
    """Write an element."""

    array: Array
    index: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None
    streams: Expr | None = field(default=None, kw_only=True)  # if true, it may bypass the cache


@dataclass(frozen=True, eq=False, slots=True)
class Address(Statement):
    """Set `target` to an element's address. The index may be out of bounds."""

    target: Var
    array: Array
    index: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Prefetch(Statement):
    """Prefetch the memory `ahead` bytes past an element. The index may be out of bounds."""

    array: Array
    index: tuple[Expr, ...]
    ahead: int
    is_far: bool = False  # needed much later, so keep it out of the nearest cache


@dataclass(frozen=True, eq=False, slots=True)
class Atomic(Statement):
    """Replace an element with `op(element, *operands)` in one step. `target` gets the old one.

    Where the operands are wider than the element, the operation is done in their type.
    """

    target: Var | None
    array: Array
    index: tuple[Expr, ...]
    op: Primitive
    operands: tuple[Expr, ...]
    mask: Expr | None = field(default=None, kw_only=True)
    is_own: Expr | None = field(default=None, kw_only=True)  # if true, the array is thread-private
    is_implied: bool = field(default=False, kw_only=True)  # it was written as a load and a store
    is_reversed: bool = field(default=False, kw_only=True)  # it is `op(operand, element)`


@dataclass(frozen=True, eq=False, slots=True)
class Observe(Statement):
    """In a dry run, note that `item` touches an element. `target` gets its shadow's address."""

    target: Var
    array: Array
    index: tuple[Expr, ...]
    item: Expr
    site: int


@dataclass(frozen=True, eq=False, slots=True)
class Check(Statement):
    """Unless `condition` holds, stop the item and make the launch raise."""

    condition: Expr
    message: Message
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True, eq=False, slots=True)
class Assume(Statement):
    """A vector body is valid for `items` more items. With fewer than its width, go scalar."""

    items: Expr


@dataclass(frozen=True, eq=False, slots=True)
class Print(Statement):
    message: Message
    values: tuple[Expr, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Poll(Statement):
    """Count `work` loop iterations, and after enough of them, see whether the launch must stop."""

    work: Expr


@dataclass(frozen=True, eq=False, slots=True)
class If(Statement):
    """Run `body` if `condition` holds, and otherwise `orelse`."""

    condition: Expr
    body: Body
    orelse: Body = ()


@dataclass(frozen=True, eq=False, slots=True)
class For(Statement):
    """Python's `for target in range(start, stop, step)`. The body changes none of the four.

    With a `level`, the iterations are independent and spread over threads or lanes, each of which
    updates its own copy of the accumulator `reduces`.
    """

    target: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Body
    level: Level | None = None
    reduces: Accumulator | None = None
    is_brief: bool = field(default=False, kw_only=True)  # known to end well within a second
    unroll: int = field(default=1, kw_only=True)
    suits_lanes: bool = field(default=False, kw_only=True)  # better as a vector than unrolled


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


@dataclass(frozen=True, eq=False, slots=True)
class Barrier(Statement):
    """Wait for the team's other threads, or the thread's other lanes. Fault if some never come."""

    level: Level


@dataclass(frozen=True, eq=False, slots=True)
class Combine(Statement):
    """An all-reduce: a barrier, after which each thread or lane holds the ordered join of all."""

    level: Level
    total: Accumulator


@dataclass(frozen=True, eq=False, slots=True)
class Lanes(Statement):
    """A body that lanes run side by side: `width` SIMD lanes, or on a GPU a thread's own."""

    body: Body
    width: int = 1


Body = tuple[Statement, ...]


class Pattern(enum.IntEnum):
    FOR = 0
    REDUCE = 1
    SCAN = 2


@dataclass(frozen=True, eq=False, slots=True)
class Accumulator:
    """A reduction's variables. Unless it `is_free`, an update is `Assign(var, op(var, term))`.

    The exception is a floating-point product's mantissa: see `scaled_products`.
    """

    variables: tuple[Var, ...]
    identity: tuple[Const, ...]
    others: tuple[Var, ...]
    join: Body  # combines `others` into `variables`
    results: tuple[DType, ...]  # narrower than the variable where a float32 sum is kept in float64
    is_free: bool = False  # the user promises that updates agree with `join`
    keeps_order: bool = False  # `join` may not be commutative
    is_single: bool = True  # and not several accumulators of one launch
    mantissas: tuple[Var, ...] = ()  # of scaled products; only their updates read them alone

    @property
    def is_exact(self) -> bool:
        """Whether its value is the same however the items are grouped."""
        return not self.is_free and all(var.dtype.kind in "biu" for var in self.variables)


@dataclass(frozen=True, slots=True)
class Team:
    """Under a TeamPolicy, an item is a team, and each of its threads runs the body."""

    rank: Var
    size: Var  # a parameter, as are the bytes of scratch
    reserved: tuple[Var, ...]  # for the team and for each thread, at level 0 and then at level 1
    is_solo: bool  # whether the size is known to be 1

    @classmethod
    def new(cls, *, is_solo: bool) -> Team:
        names = (f"{whose}_bytes{level}" for level in (0, 1) for whose in ("team", "thread"))
        reserved = tuple(Var(name, int64) for name in names)
        return cls(Var("team_rank", int64), Var("team_size", int64), reserved, is_solo)

    @property
    def parameters(self) -> tuple[Var, ...]:
        return self.size, *self.reserved

    @property
    def own_rank(self) -> Expr:
        return Const(0, int64) if self.is_solo else self.rank

    @property
    def own_size(self) -> Expr:
        return Const(1, int64) if self.is_solo else self.size


class RaceChecks(enum.IntEnum):
    NONE = 0  # pkport wrote the kernel, and its items are independent
    CERTAIN = 1  # only races that are sure to happen are looked for, and refused
    ALL = 2


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    """The code for one item of a launch, with its indexes and parameters."""

    name: str
    pattern: Pattern
    indexes: tuple[Var, ...]
    spans: tuple[Var, ...]  # the number of items along each axis
    parameters: tuple[Array | Var, ...]
    body: Body
    setup: Body = ()  # checks of the parameters, and the accumulator's initial value
    accumulator: Accumulator | None = None
    overlap: bool = False  # whether a written array may share memory with another
    # For an array that is known to be in C's order with no gaps, its extents after the first.
    dense_rows: tuple[tuple[Array, tuple[int, ...]], ...] = field(default=(), kw_only=True)
    finish: Body = ()  # stores the accumulator's final value
    team: Team | None = None
    race_checks: RaceChecks = RaceChecks.ALL
    source_digest: str = ""  # identifies its workunit and arguments, for stored schedules

    @property
    def arguments(self) -> tuple[Array | Var, ...]:
        """The parameters that a launch passes: all but those that a team's policy fills in."""
        return self.parameters[len(self.team.parameters) if self.team else 0 :]

    def dense_strides(self, array: Array) -> tuple[int, ...]:
        """In elements. They are empty unless it is among the `dense_rows`."""
        row = dict(self.dense_rows).get(array)
        return tuple(math.prod(row[axis:]) for axis in range(array.rank)) if row else ()

    @property
    def totals(self) -> tuple[Var, ...]:
        return self.accumulator.variables if self.accumulator else ()

    @property
    def keeps_order(self) -> bool:
        return self.accumulator is not None and self.accumulator.keeps_order

    @property
    def is_exact(self) -> bool:
        return self.accumulator is None or self.accumulator.is_exact
