"""Prints the statements of one item, or of one vector of items, for a CPU."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

from pkport.analysis.effects import arrays
from pkport.analysis.updates import FAMILIES, IDEMPOTENT
from pkport.backends.cpu.dialect import CpuExpressions
from pkport.backends.cpu.vectorize.moves.lane_indexes import (
    LoadFromEnd,
    StoreFromEnd,
    evenly_spaced,
)
from pkport.backends.cpu.vectorize.moves.transpose_rows import LoadPieces, StorePieces, StoreRows
from pkport.backends.printer.identifiers import element_type, scalar_type
from pkport.backends.printer.source import word_fields
from pkport.backends.printer.statements import Located, StatementPrinter, indented
from pkport.dtypes import bool_, uint8
from pkport.ir import build, layout, temporaries, walk
from pkport.ir import nodes as ir
from pkport.ir.messages import Message

_NATIVE_ATOMICS = {"add": "add", "subtract": "sub"} | {
    f"bitwise_{op}": op for op in ("and", "or", "xor")
}
# No multiple of a page, or the temporaries would compete for the same sets of a cache.
_TEMPORARY_STRIDE = temporaries.HOST_BYTES + 17 * 64


class CpuStatements(StatementPrinter):
    expr: CpuExpressions
    _counters: Collection[ir.Array] = ()  # what the body's explicit atomics update

    def text(self, body: ir.Body, *, outer: Collection[ir.Var] = (), width: int = 1) -> str:
        self.expr.width = width
        return super().text(body, outer=outer)

    def shared_text(self, body: ir.Body, width: int) -> str:
        """Prints a body whose variables the code after it can read."""
        self.expr.width, self._line = width, None
        return "\n".join([*self.declarations(body, (), set()), *self._body(body)])

    def join_text(self, total: ir.Accumulator) -> str:
        width, counters, text = self.expr.width, self._counters, super().join_text(total)
        self.expr.width, self._counters = width, counters
        return text

    def declarations(
        self, body: ir.Body, outer: Collection[ir.Var], local: set[ir.Var]
    ) -> list[str]:
        explicit = (atomic for atomic in walk.of_kind(body, ir.Atomic) if not atomic.is_implied)
        self._counters = arrays(tuple(explicit), ir.Storage.PARAMETER)
        return super().declarations(body, outer, local)

    def _declare_lists(self, lists: list[ir.Array]) -> Iterator[str]:
        yield from super()._declare_lists([array for array in lists if not array.is_temporary])
        if large := [array for array in lists if array.is_temporary]:
            memory = self.expr.names.fresh("temporaries")
            size = len(large) * _TEMPORARY_STRIDE
            yield f"char* const {memory} = (char*)pk_caller->memory(pk_caller, -1, {size});"
            yield f"if (!{memory}) return 1;"
        for k, array in enumerate(large):
            pointer, place = self.pointer_type(array), f"{memory} + {k * _TEMPORARY_STRIDE}"
            yield f"{pointer} const __restrict {self.expr(array)} = ({pointer})({place});"

    def _list_declaration(self, array: ir.Array) -> str:
        return f"alignas(64) {super()._list_declaration(array)}"

    def _statement(self, statement: ir.Statement) -> Iterator[str]:
        expr = self.expr
        match statement:
            case ir.Observe(target, array, _, item, site):
                place = f"{expr(array)} + ({self._offset(statement)})"
                yield self._set(target, f"pk_observe(pk_caller, {place}, {expr(item)}, {site})")
            case ir.Prefetch(array, index) if any(k.wide for k in index):
                lanes = f"for (int pk_each = 0; pk_each < {expr.width}; ++pk_each)"
                yield f"{{ const auto pk_at = {self._offset(statement)};"
                yield f"  {lanes} __builtin_prefetch({expr(array)} + pk_at[pk_each], 1); }}"
            case ir.Prefetch(array, _, ahead, is_far):
                place = f"{expr(array)} + ({self._offset(statement)})"
                yield f"__builtin_prefetch((const char*)({place}) + {ahead}{', 0, 2' * is_far});"
            case ir.Atomic(is_own=ir.Var() as is_own):
                yield from self._binned(statement, is_own)
            case ir.Assume(items):
                yield f"if (PK_UNLIKELY({expr.operand(items)} < {expr.width})) goto pk_edge;"
            case ir.Lanes(body, width):
                expr.width = width
                scalars = {var for var in walk.assigned(body) if not var.wide}
                lines = *self._declare_targets(body, scalars), *self._body(body)
                yield from ("{", *indented(lines), "}")
            case _:
                if isinstance(statement, ir.For) and statement.unroll > 1:
                    yield f"#pragma GCC unroll {statement.unroll}"
                yield from super()._statement(statement)

    def _offset(self, access: Located) -> str:
        array, expr = access.array, self.expr
        if not array.is_packed:
            return super()._offset(access)
        steps = (
            array.dtype.itemsize if axis == array.unit_axis else expr.stride(array, axis)
            for axis in range(array.rank)
        )
        terms = (f"{expr.operand(k)} * {step}" for k, step in zip(access.index, steps, strict=True))
        return " + ".join(terms) or "0"

    def _element(self, access: ir.Load | ir.Store | ir.Atomic) -> str:
        if not access.array.is_packed:
            return super()._element(access)
        kind = element_type(access.array.dtype)
        return f"((pk_unaligned<{kind}>*)({self.address(access)}))->value"

    def _must_stop(self) -> str:
        if self._counters:
            return f"pk_poll_showing(pk_caller, {', '.join(map(self.expr, self._counters))})"
        return "pk_poll(pk_caller)"

    def _advance(self, loop: ir.For, counter: str) -> str:
        """Hides the counter of a checked sparse row, or g++ would step a pointer for each array."""
        is_row = loop.is_brief and loop.unroll <= 1 and not isinstance(loop.stop, ir.Const)
        if is_row and any(isinstance(statement, ir.Index) for statement in loop.body):
            return f"{counter} = pk_opaque({counter} + 1)"
        return super()._advance(loop, counter)

    def _report(self, where: ir.Statement, message: Message, values: tuple[ir.Expr, ...]) -> str:
        number = self._add_report(where, message, values)
        use = "return {};" if message.exception else "if ({}) return 1;"
        if not values:
            return use.format(f"pk_report(pk_caller, {number}, nullptr, 0)")
        casts = ", ".join(self.expr.cast(self.expr(value), value.dtype) for value in values)
        words = sum(layout.words(value.dtype.itemsize) for value in values)
        call = use.format(f"pk_report(pk_caller, {number}, &pk_values, {words})")
        return f"{{ const struct {word_fields(values)} pk_values{{{casts}}}; {call} }}"

    def _vector_access(
        self, access: ir.Load | ir.Store, contiguous: str, indexed: str, *extra: str
    ) -> str:
        is_indexed = any(index.wide for index in access.index)
        array = self.expr(access.array)
        place = [array, self._offset(access)] if is_indexed else [self.address(access)]
        name = (indexed if is_indexed else contiguous) + ("_where" if access.mask else "")
        vector = self.expr.stored_type(access.array.dtype)
        mask = [self.expr(access.mask)] if access.mask else []
        return f"{name}<{vector}>({', '.join([*place, *extra, *mask])})"

    def _lanes_access(self, access: ir.Load | ir.Store, name: str, *extra: str) -> str:
        """Calls a function that takes an address, and each lane's distance from it."""
        place = [self.expr(access.array), self._offset(access)]
        if spacing := evenly_spaced(access):
            start = self.address(dataclasses.replace(access, index=spacing.first))
            distance = self._offset(dataclasses.replace(access, index=spacing.steps))
            place = [start, f"pk_strided{{{distance}}}"]
        if access.mask:
            name, extra = f"{name}_where", (*extra, self.expr(access.mask))
        kinds = self.expr.stored_type(access.array.dtype)
        if isinstance(access, LoadPieces | StorePieces):
            kinds += (
                f", {access.pieces.length}, {access.pieces.first}, {access.array.dtype.itemsize}"
            )
            # Or the compiler would step a pointer for each piece, and run out of registers.
            place[0] = f"pk_opaque({place[0]})" if spacing else place[0]
        return f"{name}<{kinds}>({', '.join([*place, *extra])})"

    def _access_from_end(self, access: ir.Load | ir.Store, name: str, *extra: str) -> str:
        """Calls a function that takes the first lane's place, its index, and the row's length."""
        array, along, expr = access.array, access.array.unit_axis or 0, self.expr
        place = self.address(access), expr(access.index[along]), expr.extent(array, along)
        mask = [expr(access.mask)] if access.mask else []
        return f"{name}<{expr.stored_type(array.dtype)}>({', '.join([*place, *extra, *mask])})"

    def _load(self, load: ir.Load) -> str:
        if not load.target.wide:
            return super()._load(load)
        if isinstance(load, LoadPieces):
            return self._lanes_access(load, "pk_load_pieces")
        if isinstance(load, LoadFromEnd):
            text = self._access_from_end(load, "pk_load_from_end")
        elif evenly_spaced(load):
            text = self._lanes_access(load, "pk_load_column")
        else:
            text = self._vector_access(load, "pk_load", "pk_gather")
        if load.array.dtype is bool_:
            return f"({self.expr.converted(text, uint8, self.expr.mask_type())} != 0)"
        return text

    def _store(self, store: ir.Store) -> str:
        if not (store.value.wide or store.streams):
            return super()._store(store)
        value = self.expr(store.value)
        if store.array.dtype is bool_ and store.value.wide:
            value = self.expr.as_bytes(self.expr.operand(store.value))
        if isinstance(store, StoreFromEnd):
            return self._access_from_end(store, "pk_store_from_end", value) + ";"
        if isinstance(store, StorePieces):
            return self._lanes_access(store, "pk_store_pieces", value) + ";"
        if evenly_spaced(store):
            return self._lanes_access(store, "pk_store_column", value) + ";"
        if store.array.storage is ir.Storage.LIST and store.array.size == self.expr.width:
            if not (store.mask or any(index.wide for index in store.index)):
                return f"pk_spill({self.address(store)}, {value});"
        if not store.streams:
            return self._vector_access(store, "pk_store", "pk_scatter", value) + ";"
        kind = self.expr.stored_type(store.array.dtype, store.value.wide)
        name = "pk_stream_rows" if isinstance(store, StoreRows) else "pk_stream"
        return f"{name}<{kind}>({self.address(store)}, {value}, {self.expr(store.streams)});"

    def address(self, access: ir.Load | ir.Store | ir.Atomic) -> str:
        if access.array.is_packed:
            return f"{self.expr(access.array)} + ({self._offset(access)})"
        return f"&{self._element(access)}"

    def _binned(self, atomic: ir.Atomic, is_own: ir.Var) -> Iterator[str]:
        """Updates lane by lane: plainly if the thread has private bins, or else atomically."""
        expr, dtype = self.expr, atomic.array.dtype
        offset, (operand,) = self._offset(atomic), atomic.operands
        term, old = ir.Var("term", operand.dtype), ir.Var("held", dtype)
        lane = "[pk_each]" if operand.wide else ""
        place = f"{expr(atomic.array)}[pk_at{lane * any(k.wide for k in atomic.index)}]"
        turns = f"for (int pk_each = 0; pk_each < {expr.width}; ++pk_each) " if lane else ""
        if atomic.mask:
            turns = f"PK_EACH_BIT(pk_each, pk_bits({expr(atomic.mask)})) "
        if isinstance(operand, ir.Call) and operand.op.name == "splat":
            operand, lane = operand.args[0], ""
        start = f"{turns}{{ const {scalar_type(term.dtype)} {expr(term)} = pk_given{lane};"
        changed = expr(build.atomic_result(atomic, old, [term]))
        yield "{"
        yield f"  const auto pk_at = {offset};"
        yield f"  const auto pk_given = {expr(operand)};"
        yield f"  if ({expr(is_own)}) {{"
        yield f"    {start} auto& {expr(old)} = {place}; {expr(old)} = {changed}; }}"
        yield "  } else {"
        if turns and not atomic.mask:
            yield "#pragma GCC unroll 1"
        shared = dataclasses.replace(atomic, operands=(term,))
        yield f"    {start} {' '.join(self._atomic_at(shared, place))} }}"
        yield from ("  }", "}")

    def _update(self, atomic: ir.Atomic, place: str, operands: tuple[ir.Expr, ...]) -> str:
        order = "__ATOMIC_ACQ_REL" if self.synchronises else "__ATOMIC_RELAXED"
        dtype = atomic.array.dtype.part
        if atomic.array.is_packed:
            return f"pk_locked<{element_type(dtype)}>(&{place}, {self._updater(atomic, operands)})"
        if dtype.is_integer and (native := _NATIVE_ATOMICS.get(atomic.op.name)):
            return f"__atomic_fetch_{native}(&{place}, {self.expr(operands[0])}, {order})"
        # Most minima, maxima and claims change nothing, and then need not own the cache line.
        name = atomic.op.name
        seldom_changes = FAMILIES.get(name) in IDEMPOTENT or name == "compare_exchange"
        options = f"{order}, {str(seldom_changes).lower()}"
        return f"pk_atomic<{options}>(&{place}, {self._updater(atomic, operands)})"
