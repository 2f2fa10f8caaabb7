"""The functions through which the package reaches a View's memory and flags."""

import numpy as np

import pkport as pk
from pkport import view_fields


def test_a_view_moves_to_other_memory_and_its_slices_stay():
    old, new = np.zeros(3), np.ones((2, 2))
    view = pk.asarray(old)
    part = view[1:]
    view_fields.set_memory(view, new)
    assert view_fields.memory_of(view) is new
    assert view_fields.metadata_of(view).shape == (2, 2)
    assert np.shares_memory(view_fields.memory_of(part), old)


def test_only_a_view_has_flags():
    view = pk.View([3], trait=pk.Atomic, space=pk.HostSpace)
    tests = view_fields.is_element, view_fields.is_atomic, view_fields.is_owner
    assert [test(view) for test in tests] == [False, True, True]
    assert [test(view[0]) for test in tests] == [True, False, False]
    assert [test(np.zeros(3)) for test in tests] == [False, False, False]


def test_setting_one_flag_leaves_the_other():
    view = pk.View([], trait=pk.Atomic)
    view_fields.set_flags(view, element=True)
    assert view_fields.is_element(view)
    assert view.trait is pk.Atomic
