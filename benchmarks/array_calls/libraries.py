"""Turns the text of a call into a function that runs it in NumPy, PyTorch or pkport."""

import functools
import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import pkport as pk
from array_calls import operands

_operand = functools.lru_cache(maxsize=24)(operands.make)


def _assign(target: Any, index: Any, values: Any) -> Any:
    target[index] = values
    return target


@functools.cache
def _numpy() -> dict[str, Any]:
    # Equal numbers look alike, so NumPy's sort keeps its faster, unstable default.
    argsort = functools.partial(np.argsort, stable=True)
    return vars(np) | {"adopt": np.copy, "argsort": argsort, "fft": np.fft}


@functools.cache
def _torch() -> dict[str, Any]:
    """PyTorch's own functions, under the standard's names."""
    import torch

    torch.set_num_threads(pk.get_num_threads())
    return vars(torch) | {
        "adopt": lambda x: torch.from_numpy(x.copy()),
        "astype": torch.Tensor.to,
        "max": torch.amax,
        "min": torch.amin,
        "var": functools.partial(torch.var, correction=0),
        "std": functools.partial(torch.std, correction=0),
        "cumulative_sum": lambda x, axis=0: torch.cumsum(x, axis),
        "cumulative_prod": lambda x, axis=0: torch.cumprod(x, axis),
        "meshgrid": lambda *xs: [x.contiguous() for x in torch.meshgrid(*xs, indexing="xy")],
        "nonzero": functools.partial(torch.nonzero, as_tuple=True),
        "sort": lambda x, axis=-1: torch.sort(x, axis)[0],
        "argsort": lambda x, axis=-1, stable=True: torch.argsort(x, dim=axis, stable=stable),
        "unique_values": torch.unique,
        "unique_counts": functools.partial(torch.unique, return_counts=True),
        "unique_inverse": functools.partial(torch.unique, return_inverse=True),
        "permute_dims": torch.permute,
        "flip": lambda x: torch.flip(x, (0,)),
        "roll": lambda x, shift, axis=(): torch.roll(x, shift, axis),
        "repeat": torch.repeat_interleave,
        "take": lambda x, indices, axis: torch.index_select(x, axis, indices),
        "take_along_axis": lambda x, indices, axis: torch.gather(x, axis, indices),
        "triu": lambda x, k: torch.triu(x, k),
        "linalg": SimpleNamespace(**vars(torch.linalg), outer=torch.outer),
        "vecdot": torch.linalg.vecdot,
        "cbrt": lambda x: torch.sign(x) * torch.abs(x) ** (1 / 3),
    }


@functools.cache
def _pkport() -> dict[str, Any]:
    names = {name: getattr(pk, name) for name in dir(pk)}
    return names | {"adopt": lambda x: pk.asarray(x.copy())}


LIBRARIES = {"pkport": _pkport, "numpy": _numpy, "torch": _torch}


def bind(text: str, library: str, n: int, count: int = 1) -> Callable[[], Any]:
    """A function that makes the call `count` times, on its own copies of the operands."""
    names = LIBRARIES[library]()
    scope = {"n": n, "side": math.isqrt(n), "assign": _assign, "iadd": operator.iadd}
    for name in compile(text, text, "eval").co_names:
        if operands.is_operand(name):
            scope[name] = names["adopt"](_operand(name, n))
        elif name in names:
            scope.setdefault(name, names[name])
    exec(f"def call():\n for _ in {range(count - 1)}: {text}\n return {text}", scope)
    return scope["call"]
