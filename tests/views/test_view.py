"""Making, slicing and changing Views from Python."""

import ast
import copy
import inspect
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.dtypes import ALL
from pkport.views import declarations

LAYOUTS = [pk.LayoutRight, pk.LayoutLeft]


@pytest.fixture(autouse=True)
def on_the_host():
    pk.set_default_space(pk.OpenMP)


def numbered(shape, layout=pk.LayoutRight):
    view = pk.View(shape, pk.int64, layout=layout)
    view[...] = np.arange(view.size).reshape(shape)
    return view


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rank", range(9))
def test_a_new_view_is_zeroed_and_describes_itself(rank, layout):
    shape = (2, 3, 1, 2, 3, 1, 2, 3)[:rank]
    view = pk.View(list(shape), layout=layout)
    assert_same(view, np.zeros(shape))
    assert (view.shape, view.ndim, view.rank(), view.size) == (shape, rank, rank, np.prod(shape))
    assert tuple(map(view.extent, range(rank))) == shape
    assert (view.dtype, view.layout) == (pk.float64, layout)
    assert view.data.flags["F" if layout is pk.LayoutLeft else "C"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *((dtype, dtype.name) for dtype in ALL),
        (int, "int32"),
        (float, "float64"),
        (bool, "bool"),
        (pk.float, "float32"),
        (pk.double, "float64"),
        (np.uint16, "uint16"),
    ],
    ids=str,
)
def test_every_spelling_of_a_dtype_equals_numpys(given, expected):
    view = pk.View([1], given)
    assert view.dtype == view.data.dtype == np.dtype(expected)
    assert isinstance(view.dtype, pk.DataTypeClass)


def test_all_five_arguments_go_by_position():
    view = pk.View((0, 3), pk.int8, pk.HostSpace, pk.LayoutLeft, pk.TraitDefault)
    assert (view.shape, view.dtype, view.space) == ((0, 3), pk.int8, pk.HostSpace)
    assert (view.layout, view.trait) == (pk.LayoutLeft, pk.TraitDefault)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ([[1] * 33], ValueError, "at most 32 axes"),
        ([[2, -1]], ValueError, "negative"),
        ([[2.5]], TypeError, "integers"),
        ([None], TypeError, "integers"),
        ([[2], "M8[s]"], TypeError, "datetime64"),
        ([[2], object], TypeError, "object"),
        ([[2], float, pk.LayoutLeft], ValueError, "MemorySpace"),
        ([[2**40, 2**40]], MemoryError, "no memory"),
    ],
)
def test_a_bad_description_is_refused(arguments, error, text):
    with pytest.raises(error, match=text):
        pk.View(*arguments)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "key", [1, -1, np.s_[1:3], np.s_[1, :], np.s_[:, :2], np.s_[::-1, ::2], np.s_[..., 0]], ids=str
)
def test_a_slice_shares_memory(key, layout):
    view, expected = numbered((4, 5), layout), np.arange(20).reshape(4, 5)
    part = view[key]
    assert isinstance(part, pk.View)
    assert part.trait is pk.Unmanaged
    assert_same(part, expected[key])
    part[...] = expected[key] = -1
    assert_same(view, expected)


def test_a_slice_outlives_its_view():
    part = numbered((100_000,))[-2:]
    pk.full((100_000,), 0)
    assert_same(part, [99_998, 99_999])


def test_chained_indexes_write_through():
    view = pk.View([2, 2], pk.int64)
    view[1][0] = 5
    view[1][0] += 2
    view[0, 1] -= 1
    view[:, :] += 10
    assert_same(view, [[10, 9], [17, 10]])


def test_a_bool_view_selects_rows():
    view, marks = numbered((3, 2)), pk.asarray([1, 0, 1])
    assert_same(view[marks == 1, :], [[0, 1], [4, 5]])
    view[marks == 0] = 9
    assert_same(view, [[0, 1], [9, 9], [4, 5]])


def test_assignment_follows_numpy():
    view = pk.View([2, 2], pk.uint8)
    view[:] = [1, 2]
    view[1, 1] = 3.9
    with pytest.raises(OverflowError):
        view[0, 0] = -1
    with pytest.raises(IndexError, match="index 2 is out of bounds"):
        view[2, 0] = 1
    assert_same(view, np.uint8([[1, 2], [1, 3]]))


def test_data_is_the_same_memory_and_can_be_assigned():
    view = numbered((3,))
    part = view[1:]
    view.data *= 2
    assert_same(part, [2, 4])
    view.data = np.array([7.5, 8.5, 9.5])
    assert_same(view, [7, 8, 9])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_resize_keeps_the_overlap_and_zeroes_the_rest(layout):
    view = numbered((2, 2), layout)
    view.resize(1, 3)
    assert_same(view, [[0, 1, 0], [2, 3, 0]])
    view.resize(0, 0)
    view.resize(0, 1)
    assert_same(view, [[0, 0, 0]])
    assert view.layout is layout


def test_set_precision_converts_in_place():
    view = numbered((3,))
    view.set_precision(pk.float32)
    assert_same(view, np.float32([0, 1, 2]))


def test_a_missing_axis_is_an_index_error():
    with pytest.raises(IndexError, match="axis 1"):
        pk.View([3]).extent(1)


def test_a_view_is_a_hashable_sequence_that_prints_as_numpy_does():
    view = numbered((2, 3))
    assert len(view) == 2
    assert [list(row) for row in view] == [[0, 1, 2], [3, 4, 5]]
    assert 4 in view and 6 not in view
    assert str(view) == f"{view}" == str(np.arange(6).reshape(2, 3))
    assert {view: "found"}[view] == "found"


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda view: pickle.loads(pickle.dumps(view))]
)
def test_a_copy_has_its_own_memory(duplicate):
    view = numbered((2, 2), pk.LayoutLeft)
    copied = duplicate(view)
    view.fill(9)
    assert_same(copied, [[0, 1], [2, 3]])
    assert copied.layout is pk.LayoutLeft


def test_type_checkers_see_just_the_methods_that_later_layers_supply():
    stub = ast.parse(Path(declarations.__file__).with_suffix(".pyi").read_text())
    declared = set()
    for node in ast.walk(stub.body[-1]):
        if isinstance(node, ast.FunctionDef):
            declared.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            declared.add(node.id)
    own = ast.parse(inspect.getsource(pk.View)).body[0].body
    defined = {node.name for node in own if isinstance(node, ast.FunctionDef)}
    members = (vars(pk._core.ViewBase) | vars(pk.View)).items()
    methods = {name for name, x in members if callable(x) or inspect.isdatadescriptor(x)}
    supplied = {name for name in methods - defined if not re.match("_[a-z]", name)}
    pythons = {"__new__", "__delitem__", "__dict__", "__weakref__", "__buffer__"}
    assert supplied - pythons - {"__release_buffer__"} | {"_copy"} == declared
