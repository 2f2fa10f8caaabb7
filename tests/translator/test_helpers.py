"""`@pk.function`."""

import numpy as np
import pytest
from translator.oracle import same_as_python

import pkport as pk


@pk.function
def affine(x, scale=2, *, shift=0.5):
    return x * scale + shift


@pk.function
def first_above(a, limit):
    for k in range(len(a)):
        if a[k] > limit:
            return k, a[k]
    return -1, 0.0


def test_helpers_take_arguments_as_python_does(space):
    @pk.function
    def total(first, /, *others):
        return first + sum(others)

    @pk.function
    def twice(function, x):
        return function(function(x))

    @pk.function
    def scaled(x, factor=None):
        return x if factor is None else x * factor

    @pk.workunit
    def call(i, out):
        out[i, 0] = affine(i) + affine(i, 3) + affine(shift=i, x=1.5)
        out[i, 1] = total(i) + total(i, *(1, 2), 0.5)
        out[i, 2] = twice(affine, i) + twice(abs, -i)
        out[i, 3] = scaled(i) + scaled(i, 4)

    same_as_python(call, out=np.zeros((43, 4)))


def test_helpers_return_early_write_views_and_keep_their_own_locals(space):
    @pk.function
    def mark(row, k) -> None:
        k += 1
        if k == 0:
            return
        row[2] = k

    @pk.workunit
    def search(i, out, a):
        k, out[i, 0] = first_above(a, i)
        mark(out[i], k)
        out[i, 1] = k

    same_as_python(search, out=np.zeros((43, 3)), a=np.arange(0, 30, 2.5))


def test_a_helper_takes_the_types_of_each_call(space):
    @pk.function
    def double(x):
        return x + x

    @pk.workunit
    def call(i, out):
        out[i] = double(np.uint8(200)) + double(0.25) + double(i)

    same_as_python(call, out=np.zeros(43))


def test_a_fault_in_a_helper_shows_the_call_too(compiled_space):
    @pk.function
    def at(a, k):
        return a[k]

    @pk.workunit
    def read(i, a):
        a[i] = at(a, 9)

    with pytest.raises(IndexError, match=r"(?s)in read\n +a\[i\] = at.*in at\n +return a\[k\]"):
        pk.parallel_for(1, read, a=np.zeros(1))


def test_recursion_is_refused(compiled_space):
    @pk.function
    def even(n):
        return n == 0 or odd(n - 1)

    @pk.function
    def odd(n):
        return n != 0 and even(n - 1)

    @pk.workunit
    def call(i, out):
        out[i] = even(i)

    with pytest.raises(pk.TranslationError, match="'even' calls itself"):
        pk.parallel_for(1, call, out=np.zeros(1))


@pytest.mark.parametrize("decorator", [pk.workunit, pk.function])
def test_decorators_return_their_function_and_take_nothing_else(decorator):
    def untranslatable():
        return {"a": 1}

    assert decorator(untranslatable) is untranslatable
    with pytest.raises(TypeError, match="directly above a def"):
        decorator(len)
