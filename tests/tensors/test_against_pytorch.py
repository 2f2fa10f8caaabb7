"""Values and gradients are PyTorch's.

Every case runs unfused, as it does on the Debug space. To spare the compiler, only some run fused
on OpenMP and Cuda, unless PKPORT_ALWAYS_COMPILE is set.
"""

import math

import numpy as np
import pytest

import pkport as pk
from pkport.config import settings
from pkport.ir.primitives import FUNCTIONS

torch = pytest.importorskip("torch")
linalg, inf, nan = torch.linalg, math.inf, math.nan


def uniform(*shape, low=-2.0, high=2.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape)


@pytest.fixture
def check(space):
    if space is pk.Serial:
        pytest.skip("it runs OpenMP's kernels")

    def run(cases, tolerance=1e-11, every=3):
        """Each case is a name for (our function, PyTorch's or None for the same, *operands)."""
        every *= 1 if space.is_host else 2
        pairs, step = {}, 1 if space is pk.Debug or settings.always_compile else every
        for name, (ours, theirs, *arrays) in [*cases.items()][::step]:
            mine = [pk.Tensor(np.asarray(array), True, device=space) for array in arrays]
            other = [torch.tensor(np.array(array), requires_grad=True) for array in arrays]
            result, expected = ours(*mine), (theirs or ours)(*other)
            assert result.shape == tuple(expected.shape), name
            weights = uniform(*result.shape, low=0.5, seed=1).astype(result.dtype)
            expected.backward(torch.tensor(weights))
            result.backward(weights)
            pairs[name] = [(result, expected.detach())]
            pairs[name] += [(a.grad, b.grad) for a, b in zip(mine, other, strict=True)]
            assert all(a.grad.device == a.device for a in mine)
        for name, listed in pairs.items():
            for k, (result, expected) in enumerate(listed):
                text = f"{name}: {f'gradient {k - 1}' if k else 'the value'}"
                actual = result.to_numpy()
                assert (result.shape, result.dtype) == (actual.shape, actual.dtype), text
                np.testing.assert_allclose(
                    actual, expected.numpy(), tolerance, tolerance, err_msg=text, strict=True
                )

    return run


RENAMED = {
    **{"fabs": torch.abs, "rint": torch.round, "conj": torch.conj_physical},
    "cbrt": lambda x: x ** (1 / 3),
    "tgamma": lambda x: torch.lgamma(x).exp(),
    "floor_divide": lambda a, b: torch.div(a, b, rounding_mode="floor"),
}
DOMAINS = {
    **dict.fromkeys(["asin", "acos", "atanh", "log1p"], (-0.9, 0.9)),
    **dict.fromkeys(["log", "log2", "log10", "sqrt", "rsqrt", "cbrt", "pow", "tgamma"], (0.1, 5)),
    **{"acosh": (1.1, 4), "lgamma": (-6, 20)},
}


def test_every_function_that_can_give_floats_has_a_derivative():
    def gives_floats(op):
        for count in 1, 2, 3:
            try:
                return op.signature(*[pk.float64] * count)[1] is pk.float64
            except (TypeError, ValueError):
                continue
        return False

    assert {name for name, op in FUNCTIONS.items() if gives_floats(op)} == {
        name for name, op in FUNCTIONS.items() if op.derivative
    }


@pytest.mark.parametrize("arity", [1, 2])
def test_elementwise_functions(check, arity):
    cases = {}
    for name in (name for name, op in FUNCTIONS.items() if len(op.derivative) == arity):
        low, high = DOMAINS.get(name, (-3, 3))
        operands = [uniform(12, low=low, high=high, seed=k) for k in range(arity)]
        cases[name] = getattr(pk, name), RENAMED.get(name) or getattr(torch, name), *operands
    check(cases, 1e-10, every=6)


def test_ties_and_kinks(check):
    a = np.array([0.0, 0.0, 1.0, 1.0, -1.0, 2.0, nan, 1.0, 0.0])
    b = np.array([0.0, 1.0, 0.0, 1.0, -1.0, 0.5, 1.0, nan, 2.0])
    binary = "maximum", "minimum", "fmax", "fmin", "pow", "logaddexp"
    ties = np.array([[1.0, 3.0, 3.0], [0.0, 2.0, 0.0], [4.0, 0.0, 5.0], [2.0, 2.0, 2.0]])
    zeros = np.array([[0.0, 0.0, 0.0], [-3.0, 0.0, 3.0]])
    cases = {name: (getattr(pk, name), getattr(torch, name), a, b) for name in binary}
    cases |= {
        "copysign": (pk.copysign, torch.copysign, a[:6], b[:6]),
        "atan2": (pk.atan2, torch.atan2, a[:6], b[:6]),
        "hypot": (pk.hypot, torch.hypot, a[:6], b[:6]),
        "abs": (abs, None, a[:6]),
        "sqrt": (pk.sqrt, torch.sqrt, a),
        "x ** 0": (lambda x: x**0, None, a),
        "clip": (lambda x: pk.clip(x, 0, 1), lambda x: x.clamp(0, 1), a[:6]),
        "clip below": (lambda x: pk.clip(x, min=0), lambda x: x.clamp(min=0), a[:6]),
        "clip above": (lambda x: pk.clip(x, max=1), lambda x: x.clamp(max=1), a[:6]),
        "max": (lambda x: pk.max(x, axis=1), lambda x: x.amax(1), ties),
        "min": (pk.min, torch.amin, ties),
        "prod": (lambda x: pk.prod(x, axis=1), lambda x: x.prod(1), ties),
        "cumulative_prod": (lambda x: pk.cumulative_prod(x, axis=1), lambda x: x.cumprod(1), ties),
        "std": (lambda x: pk.std(x, axis=1), lambda x: x.std(1, correction=0), ties),
    }
    for order in 1, 2, 3, inf:
        cases[f"norm {order}"] = (
            lambda x, p=order: pk.linalg.vector_norm(x, axis=1, ord=p),
            lambda x, p=order: linalg.vector_norm(x, p, 1),
            zeros,
        )
    check(cases, every=5)


def test_broadcasting_numbers_and_mixed_dtypes(check):
    a, row, column, single = uniform(3, 4), uniform(4), uniform(3, 1), uniform()
    mask = a > 0
    check(
        {
            "row": (lambda x, y: x * y + y, None, a, row),
            "outer": (lambda x, y: x / y - x, None, column, row),
            "rank 0": (lambda x, y: x - y * y, None, a, single),
            "numbers": (lambda x: 2.5 / (3 + x**2) - 2**x + (x * x) ** 1.7 + x**3, None, a),
            "where": (
                lambda x, y: pk.where(mask, x, y),
                lambda x, y: torch.where(torch.tensor(mask), x, y),
                *(a, row),
            ),
            "clip": (pk.clip, torch.clamp, a, row / 4 - 1, column / 4 + 1),
            "clip on one side": (pk.clip, torch.clamp, a, row),
            "empty": (lambda x, y: x * y, None, uniform(0, 4), row),
        }
    )
    narrow = a.astype(np.float32)
    check(
        {
            "promoted": (lambda x, y: x * y, None, narrow, row),
            "astype": (lambda x: pk.astype(x, pk.float32), lambda x: x.float(), a),
            "float32": (lambda x: (x * 0.5 + 1).mean(0), None, narrow),
        },
        1e-6,
    )


def test_reductions(check):
    x, y = uniform(2, 3, 4), uniform(3, 4)
    norm, matrix_norm = pk.linalg.vector_norm, pk.linalg.matrix_norm
    check(
        {
            "sum": (pk.sum, torch.sum, x),
            "sum, two axes": (lambda x: pk.sum(x, axis=(0, -1)), lambda x: x.sum((0, -1)), x),
            "mean": (lambda x: x.mean(1, keepdims=True), None, x),
            "prod": (pk.prod, torch.prod, y),
            "max": (lambda x: x.max([0, 2], keepdims=True), lambda x: x.amax((0, 2), True), x),
            "var": (lambda x: pk.var(x, axis=1, correction=1), lambda x: x.var(1), x),
            "std": (pk.std, lambda x: x.std(correction=0), x),
            "cumulative_sum": (lambda x: pk.cumulative_sum(x, axis=1), lambda x: x.cumsum(1), x),
            "with an initial zero": (
                lambda x: pk.cumulative_sum(x, include_initial=True),
                lambda x: torch.cat([x.new_zeros(1), x.cumsum(0)]),
                y[0],
            ),
            "vecdot": (pk.vecdot, linalg.vecdot, x, y),
            "vecdot, axis": (
                lambda a, b: pk.vecdot(a, b, axis=-2),
                lambda a, b: linalg.vecdot(a, b, dim=-2),
                *(x, y),
            ),
            "vecdot, axis 0 of each": (
                lambda a, b: pk.vecdot(a, b, axis=0),
                lambda a, b: (a * b[:, None]).sum(0),
                *(y, y[:, 0]),
            ),
            "norm": (norm, linalg.vector_norm, x),
            "norm 0.5": (lambda x: norm(x, ord=0.5), lambda x: linalg.vector_norm(x, 0.5), y),
            "norm -inf": (lambda x: norm(x, ord=-inf), lambda x: linalg.vector_norm(x, -inf), y),
            "Frobenius": (matrix_norm, linalg.matrix_norm, x),
            "matrix 1": (lambda x: matrix_norm(x, ord=1), lambda x: linalg.matrix_norm(x, 1), x),
            "matrix -inf": (
                lambda x: matrix_norm(x, ord=-inf),
                lambda x: linalg.matrix_norm(x, -inf),
                x,
            ),
            "trace": (pk.linalg.trace, torch.trace, y),
        }
    )


def test_indexing(check):
    x, rows = uniform(3, 4, 5), np.array([2, 0, 2, -1])
    picks = np.array([[0, 0, 3], [1, 2, 1], [3, 3, 3]])
    keys = {
        "slices": np.s_[1:, ::2, None, 3],
        "one element": np.s_[1, -2, 0],
        "repeats": rows,
        "a list": np.s_[..., [4, 4, 0]],
        "two arrays apart": np.s_[rows[:, None], :, rows],
        "an array and a slice": np.s_[1:, picks],
        "a mask": x > 0,
        "a mask of the last axes": np.s_[..., torch.tensor(x[0] > 0)],
        "no element": x > 9,
        "a bool": np.s_[:, True],
    }
    cases = {name: (lambda x, key=key: (2 * x)[key], None, x) for name, key in keys.items()}
    cases |= {
        "its own mask": (lambda x: x[x < 1], None, x),
        "its own indexes": (lambda x: x[x.argmax(0)[0] * 0 + 1], None, x),
        "take": (lambda x: pk.take(x, rows, axis=1), lambda x: x[:, rows], x),
        "take_along_axis": (
            lambda x: pk.take_along_axis(x, picks),
            lambda x: x.gather(1, torch.tensor(picks)),
            x[..., 0],
        ),
        "one of each line": (
            lambda x: pk.take_along_axis(x, np.array([[1], [-1], [0]]), axis=1),
            lambda x: x[[0, 1, 2], [1, -1, 0], None],
            x[..., 0],
        ),
        "one line for all": (
            lambda x: pk.take_along_axis(x, picks),
            lambda x: x[0][torch.tensor(picks)],
            x[:1, :, 0],
        ),
        "take one": (lambda x: pk.take(x, -1, axis=1), lambda x: x[:, -1], x),
        "sort": (pk.sort, lambda x: x.sort().values, x[0, 0]),
        "diagonal": (lambda x: pk.linalg.diagonal(x, offset=1), lambda x: x.diagonal(1, 1, 2), x),
        "tril": (pk.tril, torch.tril, x),
    }
    check(cases)


def test_reshaping_and_joining(check):
    x, y = uniform(2, 3, 4), uniform(2, 1, 4)
    check(
        {
            "reshape": (lambda x: x.mT.reshape(6, -1), None, x),
            "Fortran's order": (
                lambda x: pk.reshape(x, (4, 6), order="F"),
                lambda x: x.permute(2, 1, 0).reshape(6, 4).T,
                x,
            ),
            "permute": (lambda x: pk.permute_dims(x, (2, 0, -2)), lambda x: x.permute(2, 0, 1), x),
            "moveaxis": (lambda x: pk.moveaxis(x, 0, -1), lambda x: x.movedim(0, -1), x),
            "squeeze": (lambda x: pk.expand_dims(pk.squeeze(x, 1)), lambda x: x[None, :, 0], y),
            "broadcast_to": (
                lambda x: pk.broadcast_to(x, (5, 2, 3, 4)),
                lambda x: x.expand(5, 2, 3, 4),
                y,
            ),
            "flip": (lambda x: pk.flip(x, axis=1), lambda x: x.flip(1), x),
            "concat": (
                lambda a, b: pk.concat([a, b, a], axis=1),
                lambda a, b: torch.cat([a, b, a], 1),
                *(x, y),
            ),
            "concat, flat": (
                lambda a, b: pk.concat([a, b], axis=None),
                lambda a, b: torch.cat([a.ravel(), b.ravel()]),
                *(x, y),
            ),
            "hstack": (pk.hstack, lambda a, b: torch.hstack([a, b]), x, y),
            "stack": (
                lambda x: pk.stack(pk.unstack(x)[::-1], axis=-1),
                lambda x: torch.stack(x.unbind()[::-1], -1),
                x,
            ),
            "roll": (
                lambda x: pk.roll(x, (1, -5), axis=(0, 2)),
                lambda x: x.roll((1, -5), (0, 2)),
                x,
            ),
            "tile": (lambda x: pk.tile(x, (2, 1)), lambda x: x.tile(2, 1), y[0]),
            "repeat": (
                lambda x: pk.repeat(x, 2, axis=0),
                lambda x: x.repeat_interleave(2, 0),
                y[0],
            ),
            "diff": (lambda x: pk.diff(x, n=2), lambda x: x.diff(2), x),
        }
    )


def test_matrix_products(check):
    shapes = [
        *(((3, 4), (4, 5)), ((4,), (4, 5)), ((3, 4), (4,)), ((4,), (4,)), ((3, 0), (0, 2))),
        *(((2, 3, 4), (4, 5)), ((2, 3, 4), (4,)), ((4,), (2, 4, 5)), ((2, 1, 3, 4), (3, 4, 2))),
    ]
    cases = {str(pair): (pk.matmul, torch.matmul, *(uniform(*x) for x in pair)) for pair in shapes}
    cases |= {
        "tensordot": (
            lambda a, b: pk.tensordot(a, b, axes=([0, 2], [1, 0])),
            lambda a, b: torch.tensordot(a, b, ([0, 2], [1, 0])),
            *(uniform(2, 3, 4), uniform(4, 2, 5)),
        ),
        "dot": (pk.dot, torch.dot, uniform(3), uniform(3, seed=1)),
        "outer": (pk.linalg.outer, torch.outer, uniform(3), uniform(4)),
    }
    check(cases)


def test_arrays_large_enough_for_threads(check, space):
    if space is not pk.OpenMP:
        pytest.skip("only OpenMP has such a size")
    x, rows = uniform(300, 250), np.random.default_rng(0).integers(0, 300, 400)

    def log_softmax(x):
        shifted = x - pk.max(x, axis=1, keepdims=True)
        return shifted - pk.log(pk.sum(pk.exp(shifted), axis=1, keepdims=True))

    check(
        {
            "softmax": (
                lambda x, b: log_softmax((x + b)[rows]),
                lambda x, b: (x + b)[rows].log_softmax(1),
                *(x, uniform(250)),
            )
        }
    )


def test_training_with_momentum_follows_pytorch(tensor):
    x, y, start = uniform(8, 3), uniform(8, 2), uniform(3, 2)
    theirs = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.SGD([theirs], lr=0.1, momentum=0.9)
    ours = tensor(start, True)
    velocity = pk.zeros_like(ours)
    for _ in range(6):
        optimiser.zero_grad()
        ((torch.tensor(x) @ theirs).tanh() - torch.tensor(y)).square().mean().backward()
        optimiser.step()
        pk.mean((pk.tanh(x @ ours) - y) ** 2).backward()
        with pk.no_grad():
            velocity *= 0.9
            velocity += ours.grad
            ours -= 0.1 * velocity
        ours.grad = None
    np.testing.assert_allclose(ours.to_numpy(), theirs.detach().numpy(), rtol=1e-12)
