"""Sharing with CuPy and PyTorch themselves, which need a real GPU."""

import ctypes

import pytest
from gpu.kit import add_one, on

import pkport as pk

pytestmark = pytest.mark.gpu

SIZE = 1 << 22


def real(name):
    if hasattr(ctypes.CDLL("libcuda.so.1"), "standin_count"):
        pytest.skip(f"{name} cannot run on the stand-in driver")
    return pytest.importorskip(name)


@pytest.fixture
def cupy():
    return real("cupy")


@pytest.fixture
def torch():
    found = real("torch")
    if not found.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return found


def test_cupy_arrays_go_in_uncopied_and_in_stream_order(cupy):
    for stream in cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True):
        with stream:
            x = cupy.zeros(SIZE)
            for where in (
                pk.Cuda,
                pk.ExecutionSpaceInstance(pk.Cuda, "new"),
                pk.ExecutionSpaceInstance(pk.Cuda, stream),
            ):
                pk.parallel_for(on(where, SIZE // 2), add_one, x=x[::-2])
                x *= 2
            assert float(x.sum()) == 7 * SIZE
            assert cupy.asarray(pk.asarray(x)).data.ptr == x.data.ptr


def test_cupy_shares_a_view(cupy):
    for share in cupy.asarray, cupy.from_dlpack:
        view = pk.ones(SIZE)
        shared = share(view)
        shared *= 2
        pk.parallel_for(SIZE, add_one, x=view)
        assert float(shared.sum()) == 3 * SIZE


def test_tensors_go_in_uncopied_and_in_stream_order(torch):
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        with torch.cuda.stream(stream):
            x = torch.zeros(SIZE, dtype=torch.float64, device="cuda")
            for where in (
                pk.Cuda,
                pk.ExecutionSpaceInstance(pk.Cuda, "new"),
                pk.ExecutionSpaceInstance(pk.Cuda, stream),
            ):
                pk.parallel_for(on(where, SIZE // 2), add_one, x=x[::2])
                x *= 2
            assert float(x.sum()) == 7 * SIZE
            assert torch.from_dlpack(pk.asarray(x)).data_ptr() == x.data_ptr()


def test_pytorch_shares_a_view(torch):
    view = pk.ones(SIZE)
    shared = torch.from_dlpack(view)
    shared *= 2
    pk.parallel_for(SIZE, add_one, x=view)
    assert float(shared.sum()) == 3 * SIZE


@pytest.mark.two_gpus
def test_a_tensor_need_not_be_on_pytorchs_current_device(torch):
    x = torch.zeros(8, device="cuda:1")
    pk.set_device(1)
    pk.parallel_for(8, add_one, x=x)
    assert (float(x.sum()), torch.cuda.current_device()) == (8, 0)
