"""Halos with no trip through the host. No real MPI knows the simulated GPUs, so one is mocked."""

import ctypes
from types import SimpleNamespace

import numpy as np
from checking import MPI, numbers, run, same, spread

import pkport as pk
from pkport import _core
from pkport import distributed as dist
from pkport.distributed import halo, world


def is_exportable(address):
    """Whether CUDA's IPC, by which MPI shares memory within a node, takes this memory."""
    handle = ctypes.create_string_buffer(64)
    return ctypes.CDLL("libcuda.so.1").cuIpcGetMemHandle(handle, ctypes.c_uint64(address)) == 0


class AwareComm:
    """The driver refuses these copies unless the addresses are on the GPU."""

    def __init__(self, comm):
        self.comm, self.gpu = comm, _core.Gpu.get(pk.get_device())
        self.leaving, self.arriving = [], []

    def __getattr__(self, name):
        return getattr(self.comm, name)

    def Send_init(self, message, rank, tag):
        data = np.empty(len(message[0]), np.uint8)
        if data.size:
            self.leaving.append((message[0].address, data))
        return self.comm.Send_init(data, rank, tag)

    def Recv_init(self, message, rank, tag):
        self.arriving.append((message[0].address, data := np.empty(len(message[0]), np.uint8)))
        return self.comm.Recv_init(data, rank, tag)

    def Startall(self, requests):
        for address, data in self.leaving:
            self.gpu.download(data.ctypes.data, address, data.size)
        MPI.Prequest.Startall(requests)

    def wait(self, requests, statuses):
        world.wait(requests, statuses)
        for address, data in self.arriving:
            self.gpu.upload(address, data.ctypes.data, data.size)


def check_ghosts_arrive_with_no_copy_of_pkports_own():
    whole = numbers((4, 3))
    channel = world.channel_of()
    comm = channel.comm = AwareComm(channel.comm)
    halo.mpi = lambda: SimpleNamespace(**vars(MPI) | {"Prequest": comm})
    halo.wait = comm.wait
    view = spread(whole, periodic=True, ranks=(2, 1))
    assert view.local.device.index == MPI.COMM_WORLD.rank
    with pk.profile() as profile:
        held = view.start_exchange().wait()
    assert profile.copies == 0
    assert {is_exportable(address) for address, _ in comm.leaving + comm.arriving} == {True}
    same(held, np.pad(whole, 1, "wrap")[view.begin[0] : view.end[0] + 2])


def check_a_staged_view_is_in_memory_that_mpi_can_share():
    view = pk.zeros(3)
    with dist.staged(view) as buffer:
        assert is_exportable(address := MPI.buffer(buffer).address)
        with dist.staged(buffer) as again:
            assert MPI.buffer(again).address == address
        buffer += 2
    same(view, np.full(3, 2.0))


def check_mpi4py_gets_a_view_only_when_its_kernels_are_done():
    view = pk.View([3], space=pk.CudaUVMSpace)
    on_host = view.data
    view += 1
    MPI.buffer(view)
    same(on_host, np.ones(3))


def check_a_view_is_exported_as_mpi4py_asks():
    view = pk.View([3])
    assert MPI.buffer(view).address == view._array.address


run(globals())
