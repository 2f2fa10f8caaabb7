"""PyTorch's eager array code, with its fused and in-place operations where it has them."""

import warnings
from functools import partial

import numpy as np
import torch
from problems import Arguments
from timing import Call

LEFT_OUT = {
    "nbody": "as array code it needs temporaries of n by n",
    "mandelbrot": "array code cannot leave a loop element by element",
}


def start() -> None:
    if not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} finds no GPU")
    warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")


def describe() -> str:
    return f"{torch.__version__}, eager array code, without torch.compile"


def to_device(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).cuda()


def to_host(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def bind(kernel: str, arguments: Arguments) -> Call:
    return globals()[kernel](**arguments)


def triad(a, b, c, scalar):
    return partial(torch.add, b, c, alpha=scalar, out=a)


def dot(x, y):
    return lambda: torch.dot(x, y).item()


def stencil(out, u):
    def run():
        total = (u[:-2, 1:-1] + u[2:, 1:-1]).add_(u[1:-1, :-2]).add_(u[1:-1, 2:])
        torch.mul(total, 0.25, out=out[1:-1, 1:-1])

    return run


def spmv(y, indptr, indices, data, x):
    # PyTorch wants a row's columns to be distinct, and cuSPARSE is fastest with 32-bit indexes.
    shape = len(y), len(x)
    places = torch.stack([torch.repeat_interleave(indptr.long().diff()), indices.long()])
    merged = torch.sparse_coo_tensor(places, data, shape).coalesce().to_sparse_csr()
    matrix = torch.sparse_csr_tensor(
        merged.crow_indices().int(), merged.col_indices().int(), merged.values(), shape
    )
    return lambda: {"y": matrix @ x}


def black_scholes(call, put, spot, strike, years, rate, volatility):
    growth = rate + 0.5 * volatility * volatility

    def run():
        deviation = years.sqrt().mul_(volatility)
        d1 = (spot / strike).log_().add_(years, alpha=growth).div_(deviation)
        discounted = (years * -rate).exp_().mul_(strike)
        price = torch.special.ndtr(d1).mul_(spot)
        price.addcmul_(discounted, torch.special.ndtr(d1 - deviation), value=-1.0)
        return {"call": price, "put": (price - spot).add_(discounted)}

    return run


def histogram(counts, samples):
    return lambda: {"counts": torch.histc(samples, bins=len(counts), min=0.0, max=1.0)}


def prefix_sum(out, x):
    return partial(torch.cumsum, x, 0, out=out)


def transpose(out, a):
    return partial(out.copy_, a.T)
