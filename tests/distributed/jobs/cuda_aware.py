"""Halos with no trip through the host. No real MPI knows the simulated GPUs, so one is mocked."""

import numpy as np
from checking import MPI, numbers, run, same, spread

import pkport as pk
from pkport import _core
from pkport.distributed import halo, world


class AwareComm:
    """The driver refuses these copies unless the addresses are on the GPU."""

    def __init__(self, comm):
        self.comm, self.gpu, self.arriving = comm, _core.Gpu.get(pk.get_device()), []

    def __getattr__(self, name):
        return getattr(self.comm, name)

    def Isend(self, message, rank, tag):
        data = np.empty(len(message[0]), np.uint8)
        self.gpu.download(data.ctypes.data, message[0].address, data.size)
        return self.comm.Isend(data, rank, tag)

    def Irecv(self, message, rank, tag):
        self.arriving.append((message[0].address, data := np.empty(len(message[0]), np.uint8)))
        return self.comm.Irecv(data, rank, tag)

    def wait(self, requests, statuses):
        world.wait(requests, statuses)
        for address, data in self.arriving:
            self.gpu.upload(address, data.ctypes.data, data.size)


def check_ghosts_arrive_with_no_copy_of_pkports_own():
    whole = numbers((4, 3))
    channel = world.channel_of()
    comm = channel.comm = AwareComm(channel.comm)
    view = spread(whole, periodic=True, ranks=(2, 1))
    assert view.local.device.index == MPI.COMM_WORLD.rank
    halo.wait = comm.wait
    with pk.profile() as profile:
        held = view.start_exchange().wait()
    assert profile.copies == 0
    same(held, np.pad(whole, 1, "wrap")[view.begin[0] : view.end[0] + 2])


def check_a_view_is_exported_as_mpi4py_asks():
    view = pk.View([3])
    assert MPI.buffer(view).address == view._array.address


run(globals())
