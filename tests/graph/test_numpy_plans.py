"""A small call that keeps coming goes straight to NumPy, and gives what the plain call gives."""

import sys
import warnings
import weakref

import numpy as np
import pytest

import pkport as pk
from pkport import view_fields

pytestmark = pytest.mark.host

TIMES = 5
DTYPES = "bool", "int8", "uint64", "int64", "float16", "bfloat16", "float32", "float64", "complex64"

# `m` is a 3 x 3 matrix, `v` and `w` are vectors of 3, `k` holds indexes, and `n` is one number.
PLANNED = """
zeros((2, 3), dtype=t); ones(3, dtype=t); full((2,), 7, dtype=t); arange(4); linspace(0, 1, 5)
eye(3, k=1, dtype=t); View([2, 3], t); zeros_like(m); full_like(v, 3); tril(m); triu(m, k=1)
meshgrid(v, w); asarray(m, copy=True); astype(m, t); m.copy(); m.flatten(); m.T; m.mT
reshape(m, (9,)); reshape(m.T, (9,)); flip(m, axis=0); expand_dims(v, axis=0); real(v)
broadcast_to(v, (2, 3)); moveaxis(m, 0, 1); linalg.diagonal(m); concat([v, w]); concat([v, v])
stack([v, w], axis=1); tile(v, (2, 2)); roll(v, 1); roll(m, (1, 2), axis=(0, 1)); repeat(m, 2)
repeat(m, k, axis=1); take(m, k, axis=1); take_along_axis(v, k); sum(m); m.sum(axis=0)
sum(m, axis=1, keepdims=True); prod(m, axis=0); mean(m, axis=1); var(m); std(m, axis=0); max(m)
all(m); any(m, axis=0); argmax(m); argmin(m, axis=1, keepdims=True); count_nonzero(m); nonzero(m)
cumulative_sum(m, axis=1); cumulative_prod(v); diff(m, axis=0); searchsorted(v, w); sort(m)
sort(m, axis=0, descending=True); argsort(v); argsort(m, descending=True); unique_values(m)
unique_all(m); isin(m, w); m @ m; m @ v; vecdot(v, w); linalg.outer(v, w); linalg.cross(v, w)
linalg.vector_norm(m, axis=0); linalg.solve(m, v); linalg.det(m); linalg.qr(m); fft.fft(v)
fft.fftn(m); fft.fftshift(m); fft.fftfreq(4)
"""
# These read an element, change their last result or give back an operand.
OTHERS = """
zeros(n); full(2, n); full_like(v, n); arange(n); repeat(v, n); roll(v, n); take(v, n); eye(n)
cumulative_sum(v, include_initial=True); linalg.vector_norm(v, ord=3); astype(v, t, copy=False)
sort(v, by=w); searchsorted(v, w, sorter=k); isin(m, 1); fft.fftn(m, axes=()); unstack(m)
broadcast_arrays(v, m); reshape(v[0], (), copy=True); linalg.matrix_power(m, 1); imag(v)
asarray(v.data); View([], t); View([3], t, layout=LayoutLeft); View([3], t, trait=Atomic)
"""


def split(texts):
    return [text.strip() for text in texts.replace("\n", ";").split(";") if text.strip()]


def operands(seed, name):
    random, dtype = np.random.default_rng(seed), getattr(pk, name)
    values = [random.integers(0, 4, shape) + random.random(shape) for shape in ((3, 3), 3, 3)]
    scale = {1: 0.0, 3: 1e30}.get(seed % 7, 1) if dtype.kind == "f" else 1  # some need a fallback
    with np.errstate(all="ignore"):
        m, v, w = (pk.asarray((x * scale).astype(dtype.dtype)) for x in values)
    k = pk.asarray(random.integers(-1 if seed % 2 else 0, 3 + (seed == TIMES), 3))
    return {"m": m, "v": v, "w": w, "k": k, "n": pk.asarray([seed % 3])[0], "t": dtype}


def description(result, scope):
    if isinstance(result, tuple):
        return type(result), [description(part, scope) for part in result]
    flags = view_fields.is_element(result), result.trait, result.layout
    data = result.data
    steps = [stride for stride, n in zip(data.strides, data.shape, strict=True) if n > 1]
    shared = [np.shares_memory(data, scope[name].data) for name in "mvw"]
    same = [result is scope[name] for name in "mvw"]
    return flags, data.flags.writeable, data.dtype, steps, shared, same, str(data.tolist())


def outcome(call, scope):
    with warnings.catch_warnings(action="error"):
        try:
            return description(call(**scope), scope)
        except (ValueError, TypeError, IndexError) as error:
            return type(error), str(error)


def as_function(text):
    return eval(f"lambda m, v, w, k, n, t: {text}", dict(vars(pk)))


@pytest.fixture(autouse=True)
def on_the_host():
    pk.set_default_space(pk.OpenMP)


@pytest.mark.parametrize("text", split(PLANNED) + split(OTHERS))
def test_a_repeated_call_gives_what_the_plain_call_does(text):
    call = as_function(text)
    for name in DTYPES:
        seeds = [0, 2, 4, *range(TIMES + 1)]
        if "prod" in text and name not in ("float16", "float64"):
            seeds.remove(3)  # each would compile a kernel
        repeated = [outcome(call, operands(seed, name)) for seed in seeds]
        for seed, found in [*zip(seeds, repeated, strict=True)][2:]:
            pk._core.forget_plans()
            assert found == outcome(call, operands(seed, name)), (name, seed)


@pytest.mark.parametrize("text", split(PLANNED))
def test_a_planned_call_neither_checks_its_arguments_again_nor_keeps_them(text):
    call, scope, entered = as_function(text), operands(0, "float64"), []
    pk._core.forget_plans()
    for _ in range(TIMES):
        call(**scope)
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name))
    try:
        call(**scope)
    finally:
        sys.setprofile(None)
    assert not {"as_data", "as_shape", "as_dtype"} & {*entered}
    arrays = [weakref.ref(scope.pop(name).data) for name in "mvwk"]
    assert all(array() is None for array in arrays)


def test_each_new_view_has_memory_of_its_own():
    for _ in range(TIMES):
        for view in pk.View([3]), pk.eye(1), pk.ones_like(pk.zeros(1)):
            assert view.data.max() <= 1
            view[...] = 9


def test_a_plan_follows_the_default_precision():
    try:
        for dtype in pk.float32, pk.float64:
            pk.set_default_precision(dtype)
            assert [pk.View([2]).dtype for _ in range(TIMES)] == [dtype] * TIMES
    finally:
        pk.set_default_precision(pk.float64)


def test_a_plan_follows_what_only_the_view_knows():
    for layout in pk.LayoutRight, pk.LayoutLeft:
        for trait in pk.Unmanaged, pk.Atomic:
            view = pk.View([3], layout=layout, trait=trait)
            for _ in range(TIMES):
                assert pk.zeros_like(view).layout is pk.asarray(view, copy=True).layout is layout
                assert pk.flip(view).trait is trait


def test_a_plan_does_not_follow_a_list_that_its_caller_changes():
    matrix, axes = pk.ones((2, 3)), [0]
    for _ in range(TIMES):
        pk.sum(matrix, axis=axes), pk.roll(matrix, 1, axis=axes), pk.fft.fftn(matrix, axes=axes)
    axes[0] = 1
    assert pk.sum(matrix, axis=[0]).shape == (3,)
    assert pk.fft.fftn(matrix, axes=[0])[0, 0] == 2
