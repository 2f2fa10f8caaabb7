"""Linear algebra and Fourier transforms, which go to NumPy or to CuPy."""

import importlib.util

import numpy as np
import pytest
from array_oracle import agree, seeded, values

import pkport as pk

HAS_CUPY = importlib.util.find_spec("cupy") is not None


@pytest.fixture
def library(parallel_space):
    if parallel_space is pk.OpenCL or (parallel_space is pk.Cuda and not HAS_CUPY):
        pytest.skip("this space has no CuPy")


def positive(xp, x):
    return x @ xp.conj(x).mT + xp.eye(5, dtype=x.dtype)


def from_svd(xp, x):
    u, s, vh = xp.linalg.svd(x, full_matrices=False)
    return (u * s[..., None, :]) @ vh, s


def from_eig(xp, x):
    roots, vectors = xp.linalg.eig(x)
    return vectors * roots[..., None, :] @ xp.linalg.inv(vectors), xp.sum(
        xp.linalg.eigvals(x), axis=-1
    )


CALLS = {
    "cholesky": lambda xp, x: [
        xp.linalg.cholesky(positive(xp, x), upper=up) for up in (False, True)
    ],
    "det": lambda xp, x: (xp.linalg.det(x), *xp.linalg.slogdet(x)),
    "eig": from_eig,
    "eigh": lambda xp, x: (xp.linalg.eigh(positive(xp, x))[0], xp.linalg.eigvalsh(positive(xp, x))),
    "inverses": lambda xp, x: (
        xp.linalg.inv(x),
        xp.linalg.pinv(x[:, :3, :]),
        xp.linalg.matrix_power(x, -2),
    ),
    "solve": lambda xp, x: (xp.linalg.solve(x, x[0, 0, :]), xp.linalg.solve(x[0, ...], x)),
    "qr": lambda xp, x: xp.matmul(*xp.linalg.qr(x[:, :, :3])),
    "svd": from_svd,
    "rank": lambda xp, x: xp.linalg.matrix_rank(x[:, :, :2] @ x[:, :2, :]),
    "matrix_norm": lambda xp, x: [
        xp.linalg.matrix_norm(x, ord=k) for k in ("fro", "nuc", 1, -2, xp.inf)
    ],
    "fft": lambda xp, x: [
        getattr(xp.fft, name)(x + 0j, n=6, axis=1, norm="ortho")
        for name in ("fft", "ifft", "irfft", "hfft")
    ],
    "fftn": lambda xp, x: (
        xp.fft.fftn(x + 0j),
        xp.fft.irfftn(xp.fft.rfftn(xp.real(x)), s=(3, 5), axes=(0, 2)),
    ),
}
OWN_KERNELS = {
    "matmul": lambda xp, x: (
        x @ x[0, ...],
        x[0, 0, :] @ x,
        x @ x[0, :, 0],
        x[0, 0, :] @ x[1, 1, :],
    ),
    "powers": lambda xp, x: [xp.linalg.matrix_power(xp.tanh(xp.real(x)) / 3, n) for n in range(7)],
    "tensordot": lambda xp, x: xp.tensordot(x, x, axes=((0, 2), (0, 1))),
    "vectors": lambda xp, x: (
        xp.linalg.cross(x, x[:, :1, :], axis=-3),
        xp.linalg.outer(x[0, 0, :], x[:, 0, 0]),
    ),
    "trace": lambda xp, x: (xp.linalg.trace(x, offset=1), xp.linalg.diagonal(x, offset=-1)),
    "vector_norm": lambda xp, x: [
        xp.linalg.vector_norm(x, axis=(0, 2), ord=k) for k in (2, 0, 3, xp.inf)
    ],
    "frequencies": lambda xp, x: (
        xp.fft.fftfreq(5, d=0.1),
        xp.fft.rfftfreq(6),
        xp.fft.fftshift(x, axes=1),
    ),
}


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("name", CALLS)
def test_library_calls_agree_with_strict(library, name, dtype):
    random = seeded(name, dtype)
    profile = agree(random, CALLS[name], values(random, (3, 5, 5), dtype), ulps=1e6, scale=1)
    assert profile.copies == 0


@pytest.mark.parametrize("name", OWN_KERNELS)
def test_products_need_no_library(parallel_space, name):
    random = seeded(name)
    profile = agree(
        random, OWN_KERNELS[name], values(random, (3, 5, 5), "complex128"), ulps=100, scale=10
    )
    assert profile.copies == 0


def test_a_singular_matrix_is_refused(library):
    with pytest.raises(np.linalg.LinAlgError, match=r"inv: .*\(2, 2\)"):
        pk.linalg.inv(pk.zeros((2, 2)))


def test_a_result_is_never_the_operand_itself(parallel_space):
    power = pk.linalg.matrix_power(x := pk.eye(2), 1)
    power += 1
    assert x.tolist() == [[1, 0], [0, 1]]


@pytest.mark.cuda
@pytest.mark.skipif(HAS_CUPY, reason="CuPy is installed")
def test_without_cupy_a_gpu_array_does_not_go_to_the_host():
    with pytest.raises(ImportError, match="inv on a GPU needs CuPy"):
        pk.linalg.inv(pk.eye(2, device="cuda"))
