"""An item's own loop runs in lanes only where no pass depends on another."""

import math

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.backends.cpu import lower
from pkport.backends.cpu.processor import this_cpu

pytestmark = pytest.mark.skipif(
    not this_cpu().target.vector_routine("exp", 1, 8), reason="the C library has no vector math"
)


@pk.workunit
def softmax(i, out, a):
    total = 0.0
    for j in range(a.shape[1]):
        e = math.exp(a[i, j]) if a[i, j] < 0.9 else 1.0
        out[i, j] = e
        total += e
    for j in range(a.shape[1]):
        out[i, j] /= total


@pk.workunit
def recurrence(i, out, a):
    for j in range(1, a.shape[1]):
        out[i, j] = math.sin(out[i, j - 1] + a[i, j])


@pk.workunit
def carried(i, out, a):
    last = 0.0
    for j in range(a.shape[1]):
        if a[i, j] > 0.5:
            last = math.exp(a[i, j])
        out[i, j] = last


@pk.workunit
def running(i, out, a):
    total = 0.0
    for j in range(a.shape[1]):
        total += math.exp(a[i, j])
        out[i, j] = total


@pk.workunit
def folded(i, out, a):
    for j in range(a.shape[1]):
        out[i, j // 2] += math.exp(a[i, j])


@pytest.mark.parametrize("work", [softmax, recurrence, carried, running, folded])
def test_a_row_gives_the_bits_of_a_plain_loop(work, monkeypatch):
    monkeypatch.setattr(lower, "vectorize_partially", lambda kernel, body, target: body)
    a = np.random.default_rng(0).random((5, 53))
    # Along a strided row, no loop runs in lanes.
    outputs = np.zeros((5, 53)), np.zeros((5, 106))[:, ::2]
    trees = []
    for out in outputs:
        launch = pk.prepare(pk.parallel_for, pk.RangePolicy(pk.OpenMP, 0, 5), work, out=out, a=a)
        launch = launch.with_schedule(pk.Schedule(width=1))
        launch()
        trees.append(" lanes:\n" in launch.loop_tree())
    assert trees == [work is softmax, False]
    assert_same(*outputs)
