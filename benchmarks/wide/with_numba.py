"""Puts an item's body inside `prange` and `range` loops, as a user of Numba would write it."""

import ast
import inspect
from collections.abc import Callable
from functools import partial

import numba

from wide.cases import Arguments, Case


def bind(case: Case, size: int, arguments: Arguments, *, fastmath: bool) -> Callable[[], object]:
    ranges = case.ranges(size)
    (function,) = ast.parse(inspect.getsource(case.item)).body
    assert isinstance(function, ast.FunctionDef)
    parameters = [argument.arg for argument in function.args.args]
    indexes, reduces = parameters[: len(ranges)], "acc" in parameters
    names = [name for name in parameters[len(ranges) :] if name != "acc"]

    lines = [f"def loops({', '.join([*names, *(f'end_{index}' for index in indexes)])}):"]
    lines += [" acc = 0.0"] * reduces
    for depth, (index, (start, _)) in enumerate(zip(indexes, ranges, strict=True), 1):
        # A literal start tells LLVM that the index is not negative.
        bounds = f"{start}, end_{index}" if start else f"end_{index}"
        lines.append(
            f"{' ' * depth}for {index} in {'prange' if depth == 1 else 'range'}({bounds}):"
        )
    lines += (" " * (len(ranges) + 1) + line for line in ast.unparse(function.body).splitlines())
    lines += [" return acc"] * reduces

    scope = {**case.item.__globals__, "prange": numba.prange}
    exec("\n".join(lines), scope)
    loops = numba.njit(scope["loops"], parallel=True, fastmath=fastmath, error_model="numpy")
    return partial(loops, *(arguments[name] for name in names), *(end for _, end in ranges))
