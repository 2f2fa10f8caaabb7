"""Loops and branches of a Program, around stages that the recorder traces."""

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.graph.trace import Trace
from pkport.ir.buffers import Buffer, Role
from pkport.ir.program import Branch, ForLoop, KernelLaunch, WhileLoop, all_stages
from pkport.view_fields import memory_of
from pkport.views.view import share


class Builder:
    """Traces Python functions into the bodies of control stages."""

    def __init__(self, *views):
        self.trace = Trace(is_replayed=False)
        self.arrays = [*map(memory_of, views)]
        self.arguments = [*map(self.trace.argument, self.arrays)]
        self.views = [share(buffer.whole()) for buffer in self.arguments]

    def stages(self, function):
        outer, self.trace.stages = self.trace.stages, []
        with self.trace.active():
            result = function()
        stages, self.trace.stages = self.trace.stages, outer
        return stages, result

    def run(self, stages, *outputs, numbers=()):
        self.trace.stages = stages
        executor = self.trace.compile(self.arguments, [memory_of(x).owner for x in outputs])
        launches = [x for x in all_stages(executor.program.stages) if isinstance(x, KernelLaunch)]
        self.executor, self.labels = executor, [launch.label for launch in launches]
        return [share(data).to_numpy() for data in executor.run([*self.arrays, *numbers])]


def on_default_space(values):
    return pk.asarray(np.array(values), device=pk.MemorySpaceDefault)


def test_a_while_loop_runs_until_a_reduction_says_stop(parallel_space):
    x = on_default_space([8.0, -20.0, 3.0])
    builder = Builder(x)
    (u,) = builder.views
    header, is_large = builder.stages(lambda: pk.max(pk.abs(u)) > 1)
    body, _ = builder.stages(lambda: u.__setitem__(..., (u + u) * 0.25))
    builder.run([WhileLoop(header, [memory_of(is_large)], body)])
    assert_same(x.to_numpy(), np.array([8.0, -20.0, 3.0]) / 32)
    assert builder.labels[-1] == "add+multiply+assign"
    assert str(builder.executor).startswith("WhileLoop:\n  kernel abs+max")


@pytest.mark.parametrize("passes", [0, 1, 5])
def test_a_temporary_carries_its_value_from_pass_to_pass(parallel_space, passes):
    builder = Builder(on_default_space([1, 2]))
    (x,) = builder.views
    count = builder.trace.scalar(pk.int64)
    counter = builder.trace.scalar(pk.int64)
    builder.trace.scalars.remove(counter)
    before, total = builder.stages(lambda: x * 10)

    def one_pass():
        doubled = total * 2
        total[...] = doubled + share(counter.whole())

    body, _ = builder.stages(one_pass)
    after, result = builder.stages(lambda: total + x)
    loop = ForLoop(counter, [0, count.whole(), 1], body)
    (ours,) = builder.run([*before, loop, *after], result, numbers=[np.int64(passes)])
    expected = np.array([10, 20])
    for k in range(passes):
        expected = expected * 2 + k
    assert_same(ours, expected + np.array([1, 2]))
    assert len(builder.labels) == 3


def test_a_value_that_only_the_next_pass_reads_is_kept(parallel_space):
    x = on_default_space([1, 2])
    builder = Builder(x)
    (u,) = builder.views
    before, previous = builder.stages(lambda: pk.zeros_like(u))

    def one_pass():
        u[...] = u + previous
        previous[...] = u * 3

    body, _ = builder.stages(one_pass)
    counter = Buffer.dense(Role.SCALAR, pk.int64, (), pk.Device(), ())
    builder.run([*before, ForLoop(counter, [0, 3, 1], body)])
    assert_same(x.to_numpy(), [16, 32])


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_follows_the_data(parallel_space, sign):
    builder = Builder(on_default_space([sign * 3, sign * 4]))
    (x,) = builder.views
    before, (y, is_positive) = builder.stages(lambda: (x + 1, pk.sum(x) > 0))
    body, _ = builder.stages(lambda: y.__imul__(2))
    orelse, _ = builder.stages(lambda: x.__setitem__(..., 0))
    after, result = builder.stages(lambda: y - x)
    (ours,) = builder.run([*before, Branch([memory_of(is_positive)], body, orelse), *after], result)
    assert_same(ours, [5, 6] if sign > 0 else [-2, -3])
