"""A gradient that its dtype can hold is not lost to overflow, underflow or cancellation."""

import math

import numpy as np
import pytest

import pkport as pk

F32, F64, HALF_ROOT = np.float32, np.float64, math.sqrt(0.5)

# The function, its first operand, the result's gradient, and that operand's.
CASES = {
    "acosh": (pk.acosh, F32(1e21), 1, 1e-21),
    "acosh in double": (pk.acosh, F64(1e300), 1, 1e-300),
    "asinh": (pk.asinh, F32(-1e30), 1, 1e-30),
    "atan": (pk.atan, F32(1e25), 1e30, 1e-20),
    "atan2": (lambda x: pk.atan2(x, 3e38), F32(3e38), 6e30, 1e-8),
    "hypot": (lambda x: pk.hypot(x, 3e38), F32(3e38), 1, HALF_ROOT),
    "divide": (lambda x: 1e30 / x, F32(1e25), 1, -1e-20),
    "reciprocal": (pk.reciprocal, F32(1e25), 1e30, -1e-20),
    "square": (pk.square, F32(3e38), 1e-30, 6e8),
    "rsqrt": (pk.rsqrt, F32(1e-30), 1e-30, -5e14),
    "log10": (pk.log10, F32(3e38), 3e38, 1 / math.log(10)),
    "logaddexp": (lambda x: pk.logaddexp(x, 0.0), F32(-90), 1e30, 1e30 * math.exp(-90)),
    "logaddexp of infinities": (lambda x: pk.logaddexp(x, -math.inf), F32(-math.inf), 1, 0.5),
    "tanh": (pk.tanh, F32(-20), 1, 4 * math.exp(-40)),
    "fmod": (lambda x: pk.fmod(1.0, x), F64(0.1), 1, -9),
    "copysign": (lambda x: pk.copysign(x, -1.0), F32(math.inf), 1, -1),
    "norm": (pk.linalg.vector_norm, F64([3e200, 4e200]), 1, [0.6, 0.8]),
    "a small norm": (pk.linalg.vector_norm, F64([3e-200, 4e-200]), 1, [0.6, 0.8]),
    "a 3-norm": (lambda x: pk.linalg.vector_norm(x, ord=3), F32([1e20, 0]), 1, [1, 0]),
    "std": (pk.std, F64([1e-200, 3e-200]), 1, [-0.5, 0.5]),
    "prod": (pk.prod, F64([1e-200, -1e-200, 2]), 1, [-2e-200, 2e-200, 0]),
    "a large prod": (pk.prod, F32([1e30, -1e20]), 1, [-1e20, 1e30]),
    "cumulative_prod": (pk.cumulative_prod, F32([1e-30, 1e-30]), [0, 1], [1e-30, 1e-30]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_at_an_extreme_argument(name, tensor):
    function, operand, gradient, expected = CASES[name]
    x = tensor(operand, True)
    function(x).backward(np.asarray(gradient, operand.dtype))
    np.testing.assert_allclose(x.grad.to_numpy(), expected, rtol=2e-5)
