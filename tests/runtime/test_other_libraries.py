"""Other libraries in the process keep their own threads and floating-point modes."""

import pytest
from support import run_script

KERNEL = """
@pk.workunit
def halve(i, x):
    x[i] /= 2

def halved_subnormals():
    bits = np.full(1_000_000, 8)
    pk.parallel_for(len(bits), halve, x=bits.view(float))
    return set(bits.tolist())

def keeps_subnormals():
    return (np.array([8]).view(float) / 2).view(int)[0] == 4
"""


def run(tmp_path, script, **environment):
    return run_script(tmp_path, KERNEL + script, PKPORT_SPACE="OpenMP", **environment).split()


def test_pytorch_keeps_its_threads_and_floating_point_mode(tmp_path):
    pytest.importorskip("torch")
    script = """
import torch

pk.set_num_threads(3)
torch.set_num_threads(2)
print(halved_subnormals(), torch.get_num_threads(), pk.get_num_threads(), keeps_subnormals())
flushes = torch.set_flush_denormal(True)
print(halved_subnormals(), keeps_subnormals() != flushes, torch.ones(1_000_000).sum().item())
"""
    assert run(tmp_path, script) == ["{4}", "2", "3", "True", "{4}", "True", "1000000.0"]


def test_numba_keeps_its_threads_and_floating_point_mode(tmp_path):
    pytest.importorskip("numba")
    script = """
import numba

@numba.njit(parallel=True)
def count(n):
    total = 0
    for _ in numba.prange(n):
        total += 1
    return total

pk.set_num_threads(3)
numba.set_num_threads(2)
print(count(1000), halved_subnormals(), count(1000))
print(numba.get_num_threads(), pk.get_num_threads(), keeps_subnormals())
"""
    assert run(tmp_path, script, NUMBA_NUM_THREADS=4) == ["1000", "{4}", "1000", "2", "3", "True"]
