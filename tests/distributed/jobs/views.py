"""Blocks, ghosts, gather and scatter, and ordinary Views in mpi4py's calls. For 4 ranks."""

import copy
import doctest
import importlib
import pkgutil

import numpy as np
from checking import MPI, numbers, raises, run, same, spread, whole_of, world

import pkport as pk
from pkport import distributed as dist
from pkport.distributed import gathering

ON_GPU = not pk.get_default_space().is_host


def assert_ghosts(view, whole):
    exchange = view.start_exchange()
    held = exchange.wait()
    if not view.local.size:
        assert not held.size
        return
    indexes = []
    for axis, size in enumerate(whole.shape):
        width = view.ghosts[axis]
        wanted = np.arange(view.begin[axis] - width, view.end[axis] + width)
        wanted = wanted if view.periodic[axis] else wanted[(wanted >= 0) & (wanted < size)]
        assert exchange.origin[axis] == wanted[0]
        indexes.append(wanted % size)
    same(held, whole[np.ix_(*indexes)])


def check_ghosts_mirror_their_cells_for_any_split():
    random = np.random.default_rng(1)
    three = world.Split(world.rank == 3)
    for case in range(8 if ON_GPU else 24):
        ndim = case % 3 + 1
        whole = numbers(random.integers(1, 8, ndim), random.choice(["f8", "i2", "c16"]), case)
        view = spread(
            whole,
            ghosts=random.integers(0, 5, ndim),
            periodic=random.random(ndim) < 0.6,
            layout=[pk.LayoutLeft, pk.LayoutRight][(world.rank + case) % 2],
            comm=three if case % 4 == 3 else world,
        )
        assert_ghosts(view, whole)
    three.Free()


def check_corners_come_from_diagonal_neighbours():
    whole = numbers((5, 4, 3))
    assert_ghosts(spread(whole, ghosts=2, periodic=True, ranks=(2, 1, 2)), whole)


def check_a_change_on_one_rank_alone_reaches_its_neighbours():
    view, whole = dist.View([8], periodic=True), np.zeros(8)
    view.start_exchange().wait()
    if world.rank == 1:
        cells = view.local
    for value in 1, 2:
        whole[2:4] = value
        if world.rank == 1:
            cells[...] = value
        exchange = view.start_exchange()
        same(exchange.wait(), whole[np.arange(exchange.origin[0], view.end[0] + 1) % 8])


def check_exchanges_overlap_each_other_and_the_users_messages():
    a, b = numbers(8), numbers(8, seed=1)
    views = [spread(a, periodic=True), spread(b, periodic=True)]
    step = 1 if world.rank % 2 else -1
    mine = world.irecv(source=MPI.ANY_SOURCE)
    exchanges = [view.start_exchange() for view in views[::step]][::step]
    views[0].local[...] = 0
    world.send("mine", (world.rank + 1) % 4)
    assert mine.wait() == "mine"
    for exchange, whole in zip(exchanges, (a, b), strict=True):
        assert float(exchange.wait()[0]) == whole[exchange.origin[0]]
    with raises(ValueError, "read-only"):
        exchanges[0].wait()[0] = 1
    dist.View([8]).start_exchange()  # which nobody waits for


def check_scatter_and_gather_keep_every_cell():
    gathering.LONGEST_MESSAGE = 40
    for shape, root in ((7, 5), 0), ((2,), 3), ((3, 2, 2, 3), 1), ((0, 4), 2):
        whole, view = numbers(shape, np.int32), dist.View(shape, pk.float64)
        view.scatter(np.asfortranarray(whole) if world.rank == root else None, root)
        same(view.local, whole[tuple(map(slice, view.begin, view.end))].astype(float))
        found = view.gather(root)
        assert (found is None) == (world.rank != root)
        same(whole_of(view) if found is None else (whole_of(view) + found) / 2, whole * 1.0)
    gathering.LONGEST_MESSAGE = 2**30


def check_bad_arguments_raise_on_every_rank():
    with raises(ValueError, r"same arguments on every rank.*\(5,\).*rank 3.*\(6,\)"):
        dist.View([5 + (world.rank == 3)])
    with raises(ValueError, "ghosts takes numbers from 0 up, not -1"):
        dist.View([5], ghosts=-(world.rank == 2))
    with raises(ValueError, "grid of 4 rank"):
        dist.View([5, 5], ranks=(3, None))
    with raises(ValueError, "one entry for each of the 2 axes"):
        dist.View([5, 5], periodic=[True])
    with raises(TypeError, "True or False"):
        dist.View([5], periodic=1.5)
    with raises(ValueError, "more than 8 times"):
        dist.View([5], ghosts=10**9, periodic=True)
    with raises(ValueError, "at most 3 axes"):
        dist.View([2] * 4, ghosts=[1] * 4)
    view = dist.View([5], pk.int32)
    with raises(ValueError, r"shape \(5,\), not \(4,\)"):
        view.scatter(np.zeros(4, np.int32))
    with raises(TypeError, "float64 does not fit in int32"):
        view.scatter(np.zeros(5))
    with raises(TypeError, "whole array on rank 0"):
        view.scatter(None)
    with raises(ValueError, "root is 4"):
        view.gather(4)
    for use in np.asarray, lambda view: view[0]:
        with raises(TypeError, r"use \.local"):
            use(view)


def check_a_local_block_keeps_its_memory_and_its_copies_need_not():
    view = dist.View([8])
    local = view.local
    for change in lambda: local.resize(0, 5), lambda: local.set_precision(pk.float32):
        with raises(ValueError, "shape and dtype are fixed"):
            change()
    local += 1
    same(view.gather(root=None), np.ones(8))
    for copied in copy.copy(local), copy.deepcopy(local), local.copy():
        copied.resize(0, 3)
        same(copied, [1.0, 1.0, 0.0])


def check_host_views_go_straight_into_mpi4py():
    for dtype in pk.float32, pk.int64, pk.uint8, pk.complex128:
        mine, total = (pk.View([2, 3], dtype, pk.HostSpace) for _ in range(2))
        mine[...] = world.rank + 1
        world.Allreduce(mine, total)
        same(total, np.full((2, 3), 10, dtype.dtype))
    requests = [
        world.Irecv(total[1], (world.rank - 1) % 4),
        world.Isend(mine[0], (world.rank + 1) % 4),
    ]
    MPI.Request.Waitall(requests)
    assert total[:, 0].tolist() == [10, (world.rank - 1) % 4 + 1]
    assert world.bcast(mine).tolist() == [[1] * 3] * 2
    with raises((BufferError, ValueError), "contiguous"):
        world.Bcast(total[:, 0])


def check_any_view_can_be_staged():
    whole = numbers((4, 6))
    for key in np.s_[:, :], np.s_[::-1, 1::2], np.s_[2, 3, ...], np.s_[:0]:
        view = pk.View([4, 6], layout=[pk.LayoutLeft, pk.LayoutRight][world.rank % 2])
        view[...] = whole
        with dist.staged(view[key]) as buffer:
            world.Allreduce(MPI.IN_PLACE, buffer)
        (expected := whole.copy())[key] *= 4
        same(view, expected)


def check_a_device_view_never_crashes_an_mpi_for_the_host():
    if ON_GPU:
        with raises(BufferError, "View on .*staged"):
            world.Bcast(pk.View([3]))


def check_docstring_examples():
    for module in () if ON_GPU else pkgutil.walk_packages(dist.__path__, "pkport.distributed."):
        names = {"__name__": "__main__", "np": np, "pk": pk, "dist": dist}
        assert not doctest.testmod(importlib.import_module(module.name), globs=names).failed


run(globals())
