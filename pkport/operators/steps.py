"""An operator's kernels, each with the keywords and the range of its launch."""

from __future__ import annotations

import dataclasses
import functools
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pkport.dtypes import int64
from pkport.ir.nodes import Array, Kernel, Pattern, Team, Var
from pkport.operators.emitter import Emitter
from pkport.operators.fusion import count
from pkport.operators.kernels import build_kernel
from pkport.operators.sizes import Size
from pkport.operators.strategy import Plan, Worker
from pkport.operators.terms import Tensor
from pkport.parallel.policies import MDRangePolicy, Policy, TeamPolicy
from pkport.parallel.request import IRWorkunit

_LONG_ROW = 1024  # elements, from which a row gets a whole block of a GPU's threads


class Step:
    """One kernel. `keywords` name the tensors and the sizes that a launch passes."""

    def __init__(self, plan: Plan, typical: Mapping[str, int], *, is_on_gpu: bool) -> None:
        self.plan, self.result = plan, plan.stage.result.tensor
        self._axes, self._threads = tuple(plan.axes), 0
        team = None
        if plan.worker is Worker.TEAM:
            assert plan.stage.reduction
            team = Team.new(is_solo=not is_on_gpu)
            row = count([plan.stage.reduction.reduced[plan.loops[-1]]], typical)
            self._threads = 1 if not is_on_gpu else 32 if row < _LONG_ROW else 256
        trial, indexes = (
            Emitter(plan.stage.fused),
            [Var("i", int64) for _ in (0, *self.result.shape)],
        )
        build_kernel(plan, trial, Kernel("", Pattern.FOR, (*indexes,), (), (), (), team=team))
        self.keywords: dict[str, Tensor | Size] = {}
        for number, each in enumerate(trial.parameters):
            self.keywords[sys.intern(_keyword(each, number))] = each
        self.work = IRWorkunit(self.result.name, self._build)

    def _build(self, empty: Kernel, *parameters: Array | Var) -> Kernel:
        axes = [self.plan.stage.result.axes[axis] for axis in self._axes]
        if axes and not empty.team:
            empty = dataclasses.replace(empty, indexes=tuple(Var(name, int64) for name in axes))
        given = dict(zip(self.keywords.values(), parameters, strict=True))
        return build_kernel(self.plan, Emitter(self.plan.stage.fused, given), empty)

    def policy(self, shape: tuple[int, ...], space: Any) -> Policy:
        return _policy(shape, space, self._axes, self._threads)

    @property
    def tensors(self) -> Sequence[Tensor]:
        return [each for each in self.keywords.values() if isinstance(each, Tensor)]


def _keyword(parameter: Tensor | Size, number: int) -> str:
    """No name in an expression has a space, and no keyword that a launch keeps for itself does."""
    if not isinstance(parameter, Tensor):
        return f"{parameter} size" if isinstance(parameter, str) else f"size {number}"
    name = parameter.name
    return f"{name} " if name.startswith("_") or name == "initial_value" else name


@functools.lru_cache(1024)
def _policy(shape: tuple[int, ...], space: Any, axes: tuple[int, ...], threads: int) -> Policy:
    if threads:
        return TeamPolicy(space, math.prod(shape), threads)
    return MDRangePolicy([0] * (len(shape) or 1), [shape[k] for k in axes] or [1], space=space)
