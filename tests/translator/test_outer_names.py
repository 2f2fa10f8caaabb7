"""Globals, closure variables, defaults and attributes are read at each launch."""

import enum
import math
import sys
import types

import numpy as np
import pytest
from support import load_module

import pkport as pk


def result(kernel, **arguments):
    out = np.zeros(1)
    pk.parallel_for(1, kernel, out=out, **arguments)
    return out[0]


def test_a_changed_global_is_seen(space, tmp_path):
    source = """
        @pk.workunit
        def read(i, out):
            out[i] = SCALE * TABLE[1]
    """
    module = load_module(tmp_path, source)
    for scale, table in (2, np.arange(3)), (0.5, np.ones(2)), (np.int8(3), (1, 7)), (3, [1, 2, 3]):
        module.SCALE, module.TABLE = scale, table
        assert result(module.read) == scale * table[1]
    module.TABLE[1] = 10
    assert result(module.read) == 30
    del module.SCALE
    with pytest.raises((pk.TranslationError, NameError), match="name 'SCALE' is not defined"):
        result(module.read)


def test_a_changed_closure_variable_is_seen_without_compiling(space):
    @pk.workunit
    def read(i, out):
        out[i] = scale

    scale = 1.5
    assert result(read) == 1.5
    scale = -4.0
    with pk.profile() as profile:
        assert result(read) == -4
    assert profile.compiles == 0


def test_closures_of_one_def_keep_their_own_values(space):
    def make(offset, function, dtype):
        @pk.workunit
        def read(i, out, x: dtype = 2.0):
            out[i] = function(x) + offset

        return read

    kernels = make(1, abs, float), make(2, abs, float), make(2, np.negative, pk.float32)
    assert [result(kernel) for kernel in kernels * 2] == [3, 4, 0] * 2


def test_a_replaced_helper_is_seen(space):
    @pk.function
    def one():
        return 1

    @pk.function
    def two():
        return 2

    @pk.workunit
    def read(i, out):
        out[i] = helper()

    for helper in one, two, one:
        assert result(read) == helper()


def test_changed_defaults_are_seen(space):
    @pk.function
    def helper(a=1, *, b=10):
        return a + b

    @pk.workunit
    def read(i, out, c=100):
        out[i] = helper() + c

    assert (result(read), result(read, c=0)) == (111, 11)
    helper.__defaults__, helper.__kwdefaults__, read.__defaults__ = (2,), {"b": 20}, (200,)
    assert result(read) == 222


def test_changed_attributes_items_and_strings_are_seen(space):
    settings = types.SimpleNamespace(grid=types.SimpleNamespace(dx=0.5), mode="add", extra=None)
    options = {"gain": 2}

    @pk.workunit
    def read(i, out):
        x = settings.grid.dx
        out[i] = x + options["gain"] if settings.mode == "add" else x * options["gain"]
        if settings.extra is not None:
            out[i] += settings.extra[i]

    assert result(read) == 2.5
    settings.grid, options["gain"] = types.SimpleNamespace(dx=3), 4
    assert result(read) == 7
    settings.mode, settings.extra = "multiply", pk.ones((1,))
    assert result(read) == 13


def test_enums_and_named_constants_are_read(space):
    Edge = enum.Enum("Edge", "OPEN CLOSED")

    @pk.workunit
    def read(i, out):
        out[i] = sys.float_info.epsilon if edge is Edge.OPEN else edge == Edge.CLOSED

    edge = Edge.OPEN
    assert result(read) == 2**-52
    edge = Edge.CLOSED
    assert result(read) == 1


def test_a_global_hides_a_builtin_or_a_bare_math_function(space, tmp_path):
    source = """
        @pk.workunit
        def read(i, out):
            out[i] = abs(-4.0) + sqrt(16.0)
    """
    module = load_module(tmp_path, source)
    assert result(module.read) == 8
    module.abs, module.sqrt = math.floor, math.log2
    assert result(module.read) == 0


def test_a_workunit_named_like_a_math_function_can_call_it(space):
    @pk.workunit
    def sqrt(i, out):
        out[i] = sqrt(9.0)

    assert result(sqrt) == 3


def test_an_outer_view_can_be_written_and_measured(space):
    view = pk.View([3], pk.int32)

    @pk.workunit
    def fill(i):
        view[i] = i + len(view) + view.extent(0)

    pk.parallel_for(3, fill)
    assert view.data.tolist() == [6, 7, 8]


def test_a_lists_length_may_be_an_outer_int_that_changes(space):
    @pk.workunit
    def count(i, y):
        ones = [1] * length
        y[i] = len(ones) + ones[i % length]

    y = np.zeros(5, int)
    for length in 3, 4, 3:
        pk.parallel_for(5, count, y=y)
        assert y.tolist() == [length + 1] * 5
