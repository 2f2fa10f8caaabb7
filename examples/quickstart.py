"""A parallel loop and a parallel sum, written in Python and run as compiled code."""

import numpy as np

import pkport as pk


@pk.workunit
def axpy(i, y, x, alpha):
    y[i] += alpha * x[i]


@pk.workunit
def dot(i, acc, x, y):
    acc += x[i] * y[i]


n = 10_000_000
x = np.random.default_rng(0).random(n)  # NumPy arrays go into kernels as they are
y = pk.ones((n,))

pk.parallel_for(n, axpy, y=y, x=x, alpha=2.0)
result = pk.parallel_reduce(pk.RangePolicy(0, n), dot, x=x, y=y)

expected = x @ (1 + 2 * x)
print(f"pkport: {result:.4f}")
print(f"NumPy:  {expected:.4f}")
assert np.isclose(result, expected, rtol=1e-10)
