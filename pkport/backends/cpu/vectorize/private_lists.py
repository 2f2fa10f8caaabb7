"""Gives each lane its own copy of a list, interleaved so that one index is one vector.

    kept[k] = x[i]      ->      kept[k, 0:8] = x[i:i + 8]      ->      kept[8 * k:8 * k + 8] = ...

The vectoriser adds the axis of lanes. Its length is known only once vectors have been jammed, and
then the two axes are flattened.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable

from pkport.analysis.effects import arrays
from pkport.analysis.uniformity import Divergence, divergence
from pkport.analysis.variables import closed_forms
from pkport.ir import build, temporaries, walk
from pkport.ir.build import call, const
from pkport.ir.nodes import (
    Array,
    Body,
    Check,
    Expr,
    Kernel,
    Load,
    Statement,
    Storage,
    Store,
    Var,
)

MOST_BYTES = 8192  # of an item's lists together; all the lanes' copies lie on the stack


def divergence_with_lists(
    body: Body, seeds: Collection[Var], shared: Collection[Array]
) -> tuple[Divergence, set[Array]]:
    """Also returns the lists whose contents differ between items, other than the `shared` ones."""
    stores = [store for store in walk.of_kind(body, Store) if store.array.storage is Storage.LIST]
    private: set[Array] = set()
    while True:
        found = divergence(body, seeds, private, in_step=True)
        differing = {
            store.array
            for store in stores
            if store in found.statements or found.varies(*walk.operands(store))
        }.difference(shared)
        if differing <= private:
            return found, private
        private |= differing


def list_bytes(lists: Iterable[Array]) -> int:
    return sum(array.size * array.dtype.itemsize for array in lists)


def with_lane_axis(array: Array) -> Array:
    return dataclasses.replace(array, rank=2, unit_axis=1)


def interleaved_lists(wide: Body) -> list[Array]:
    return [array for array in arrays(wide, Storage.LIST) if array.rank == 2]


def flatten_lists(wide: Body, lanes: int) -> Body:
    flat = {
        array: dataclasses.replace(array, rank=1, unit_axis=0, size=array.size * lanes)
        for array in interleaved_lists(wide)
    }

    def change(access: Statement) -> list[Statement]:
        if not (isinstance(access, Load | Store) and access.array in flat):
            return [access]
        place, lane = access.index
        spacing: Expr = const(lanes, place.dtype)
        if place.wide:
            spacing = dataclasses.replace(call("splat", spacing), wide=True)
        index = call("add", call("multiply", place, spacing), lane)
        return [dataclasses.replace(access, array=flat[access.array], index=(index,))]

    return walk.rewrite(wide, change) if flat else wide


def bound_temporaries(kernel: Kernel, body: Body) -> tuple[Body, Expr]:
    """Turns temporaries into small lists. Also returns the test that a launch's fit in those."""
    large = [array for array in arrays(body, Storage.LIST) if array.is_temporary]
    if not large:
        return body, build.TRUE
    forms, room = closed_forms(kernel, body), MOST_BYTES // 2 // len(large)
    checks = [
        check for check in walk.of_kind(body, Check) if check.message is temporaries.TOO_LARGE
    ]
    sizes = [walk.substitute(check.values[0], forms) for check in checks]
    if not (sizes and walk.variables(*sizes) <= {*kernel.spans, *kernel.parameters}):
        return body, build.TRUE
    small = {
        array: dataclasses.replace(array, size=room // array.dtype.itemsize, is_temporary=False)
        for array in large
    }
    changes: dict[Statement, Body] = dict.fromkeys(checks, ())
    for access in walk.accesses(body):
        if access.array in small:
            changes[access] = (dataclasses.replace(access, array=small[access.array]),)
    tests = [temporaries.check(size, room).condition for size in dict.fromkeys(sizes)]
    return walk.replace(body, changes), build.join_tests(build.both, tests)
