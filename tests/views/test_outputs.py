"""Every door through which pkport writes to an array refuses overlap, and tells PyTorch."""

import contextlib
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import pkport as pk
from pkport import strided
from pkport.parallel.replay import Replay


@pk.workunit
def bump(i, out):
    out[i, 0] += 1


@pk.workunit
def bump_row(i, out):
    row = out[i]
    row[0] += 1


@pk.workunit
def bump_atomically(i, out):
    pk.atomic_add(out, [i, 0], 1)


@pk.workunit
def total(i, acc, x):
    acc += x[i, 0]


@pk.functor
class Bumper:
    def __init__(self, out):
        self.out = out

    @pk.workunit
    def bump(self, i):
        self.out[i, 0] += 1


@pk.workload
class Bumping:
    def __init__(self, out):
        self.out = out
        self.n = len(out)

    @pk.main
    def run(self):
        pk.parallel_for(self.n, self.bump)

    @pk.workunit
    def bump(self, i):
        self.out[i, 0] += 1


def through_a_closure(out):
    @pk.workunit
    def bump_outer(i):
        out[i, 0] += 1

    pk.parallel_for(len(out), bump_outer)


def on_the_host(out):
    return pk.RangePolicy(pk.OpenMP, 0, len(out))


def replayed(out):
    with Replay([pk.prepare(pk.parallel_for, on_the_host(out), bump, out=out)]) as replay:
        replay.run(2)


def in_a_graph(out):
    view, graph = pk.asarray(out), pk.Graph()
    with graph:
        view += 1
    with graph.launch() as runtime:
        runtime.run(non_blocking=True)


@pk.fuse
def fused_update(view):
    view += 1


LAUNCHES = {
    "launch": lambda out: pk.parallel_for(len(out), bump, out=out),
    "row": lambda out: pk.parallel_for(len(out), bump_row, out=out),
    "atomic": lambda out: pk.parallel_for(len(out), bump_atomically, out=out),
    "view": lambda out: pk.parallel_for(len(out), bump, out=pk.asarray(out)),
    "slice": lambda out: pk.parallel_for(len(out) - 1, bump, out=pk.from_dlpack(out)[1:]),
    "prepare": lambda out: pk.prepare(pk.parallel_for, len(out), bump, out=out)(),
    "functor": lambda out: pk.parallel_for(len(out), Bumper(out).bump),
    "workload": lambda out: pk.execute(pk.get_default_space(), Bumping(out)),
    "closure": through_a_closure,
}
ARRAY_CALLS = {
    "in place": lambda out: pk.asarray(out).__iadd__(1),
    "in place, converting": lambda out: pk.asarray(out).__imul__(np.float32(2)),
    "product in place": lambda out: pk.asarray(out).__imatmul__(np.eye(3)),
    "assignment": lambda out: pk.asarray(out).__setitem__(..., 2.0),
    "assignment of an array": lambda out: pk.asarray(out).__setitem__(slice(None), np.ones(3)),
    "mask": lambda out: pk.asarray(out).__setitem__(np.ones(out.shape, bool), 2.0),
    "indexes": lambda out: pk.asarray(out).__setitem__([0, 1], 2.0),
    "out=": lambda out: np.add(np.ones(out.shape), 1, out=pk.asarray(out)),
    "out= of NumPy's own": lambda out: np.cbrt(np.ones(out.shape), out=pk.asarray(out)),
    "out= of a method": lambda out: pk.asarray(np.ones((1, *out.shape))).sum(
        0, out=pk.asarray(out)
    ),
    "at": lambda out: np.add.at(pk.asarray(out), [0], 1),
    "atomic": lambda out: pk.atomic_add(pk.asarray(out), [0, 0], 1),
    "fill": lambda out: pk.asarray(out).fill(2.0),
    "deep_copy": lambda out: pk.deep_copy(out, np.ones(out.shape)),
    "deep_copy of a number": lambda out: pk.deep_copy(out, 2),
    "copyto": lambda out: pk.copyto(out, 2),
    "sort": lambda out: pk.sort_by_key(-np.arange(len(out)), out),
    "replay": replayed,
    "graph": in_a_graph,
    "fuse": lambda out: fused_update(pk.asarray(out)),
}
SIZES = [4, 30_000]


def overlapping(rows):
    memory = np.zeros(rows + 2)
    yield memory, sliding_window_view(memory, 3, writeable=True)
    yield memory, as_strided(memory, (rows, 3), (0, 8))
    yield memory, as_strided(memory, (rows, 3), (8, 0))


def assert_refuses_overlap(write, rows):
    write(np.zeros((rows, 3)))  # so that the same call is warm
    for memory, out in overlapping(rows):
        with pytest.raises(ValueError, match="has elements that overlap in memory"):
            write(out)
        assert not memory.any()


def assert_raises_the_version(write, rows):
    torch = pytest.importorskip("torch")
    for _ in "cold", "warm":
        weights = torch.ones((rows, 3), dtype=torch.float64, requires_grad=True)
        saved = torch.ones((rows, 3), dtype=torch.float64)
        loss = (weights * saved).sum()
        write(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


CHECKS = pytest.mark.parametrize("check", [assert_refuses_overlap, assert_raises_the_version])


@CHECKS
@pytest.mark.parametrize("door", LAUNCHES)
def test_a_launch_checks_its_outputs(space, check, door):
    check(LAUNCHES[door], 4)


@CHECKS
@pytest.mark.parametrize("rows", SIZES)
@pytest.mark.parametrize("door", ARRAY_CALLS)
def test_an_array_call_checks_its_output(check, door, rows):
    check(ARRAY_CALLS[door], rows)


def test_distinct_elements_are_told_exactly():
    memory = np.zeros(1, np.int16)
    for shape in (3,), (0, 2), (1, 3), (3, 2), (2, 2, 3):
        for strides in itertools.product([-4, 0, 1, 2, 6, 8, 10], repeat=len(shape)):
            starts = [np.dot(index, strides) for index in np.ndindex(shape)]
            reached = {start + byte for start in starts for byte in range(2)}
            data = as_strided(memory, shape, strides)
            assert strided.has_distinct_elements(data) == (len(reached) == 2 * len(starts))


@pytest.mark.parametrize(
    ("shape", "strides"), [((3, 2), (16, 24)), ((1, 3), (0, 8)), ((3, 1), (8, 0)), ((0, 3), (0, 0))]
)
def test_interleaved_axes_single_rows_and_empty_arrays_are_outputs(
    space, either_path, shape, strides
):
    memory = np.zeros(8)
    out = as_strided(memory, shape, strides)
    pk.parallel_for(len(out), bump, out=out)
    view = pk.asarray(out)
    view += 1
    assert out.tolist() == [[2] + [1] * (shape[1] - 1)] * shape[0]
    assert memory.sum() == out.sum()


def test_an_overlapping_array_can_be_read_and_its_distinct_parts_written(space):
    memory = np.arange(6.0)
    windows = pk.asarray(sliding_window_view(memory, 3, writeable=True))
    assert pk.parallel_reduce(4, total, x=windows) == 6
    windows[1] = -1
    windows[3, 2] = 9
    assert memory.tolist() == [0, -1, -1, -1, 4, 9]


def test_only_a_write_raises_the_version(space):
    torch = pytest.importorskip("torch")
    x, result = torch.ones((4, 3), dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
    view = pk.asarray(x)
    pk.parallel_reduce(4, total, result, x=x)
    assert float(pk.sum(view + 1)) == 24
    assert (x._version, result.item()) == (0, 4)
    assert result._version > 0
    view[0, 0] = 2
    assert x._version > 0


def test_each_run_of_a_replay_raises_the_version():
    x = pytest.importorskip("torch").ones((4, 3))
    with Replay([pk.prepare(pk.parallel_for, on_the_host(x), bump, out=x)]) as replay:
        for runs in range(3):
            assert x._version == runs
            replay.run()


def test_an_expanded_tensor_is_no_output_and_an_inference_tensor_is_one(space):
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="'out' has elements that overlap"):
        pk.parallel_for(4, bump, out=torch.zeros((1, 1)).expand(4, 1))
    with torch.inference_mode():
        x = torch.zeros((4, 1))
        pk.parallel_for(4, bump, out=x)
    assert x.sum() == 4


@pytest.mark.simulated
def test_a_write_on_a_gpu_raises_the_version(monkeypatch):
    """A host tensor stands in for a GPU's, and exports a View's memory as its own."""
    torch, memory = pytest.importorskip("torch"), pk.View([4, 3], space=pk.CudaSpace)

    class OnGpu(torch.Tensor):
        is_cuda = True
        __dlpack__ = staticmethod(memory.__dlpack__)

    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    x = torch.zeros((4, 3)).as_subclass(OnGpu)
    rows = pk.asarray(x)[1:]
    replay = Replay([pk.prepare(pk.parallel_for, 3, bump, out=rows)])
    for write in lambda: pk.parallel_for(4, bump, out=x), lambda: rows.__imul__(2), replay.run:
        before = x._version
        write()
        assert x._version > before
    assert memory[:, 0].tolist() == [1, 3, 3, 3]
