"""The one classifier of users' values, which every door asks."""

import array
import collections
import enum

import numpy as np
import pytest

import pkport as pk
from pkport import classifier
from pkport.classifier import ValueKind
from pkport.views.view import share

Colour = enum.IntEnum("Colour", "RED")
Pair = collections.namedtuple("Pair", "a b")


class OnlyDLPack:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


@pytest.mark.parametrize(
    ("make", "kind", "is_array"),
    [
        (lambda: pk.View([2]), ValueKind.VIEW, True),
        (lambda: pk.Tensor([1.0]), ValueKind.TENSOR, True),
        (lambda: np.zeros(2).view(np.recarray), ValueKind.NUMPY, True),
        (lambda: OnlyDLPack(np.zeros(2)), ValueKind.DLPACK, True),
        (lambda: array.array("d", [1]), ValueKind.BUFFER, True),
        (lambda: np.float64(1), ValueKind.NUMPY_SCALAR, False),
        (lambda: Colour.RED, ValueKind.PYTHON_NUMBER, False),
        (lambda: Pair(1, 2), ValueKind.SEQUENCE, False),
        (lambda: "text", ValueKind.PLAIN, False),
        (lambda: pk.View, ValueKind.PLAIN, False),
        (object, ValueKind.OTHER, False),
    ],
)
def test_a_value_has_one_kind_and_only_an_array_has_memory(make, kind, is_array):
    assert classifier.kind_of(make()) is kind
    assert (classifier.array_of(make()) is not None) == is_array


def test_classifying_runs_none_of_the_values_code():
    class Lazy:
        def __getattribute__(self, name):
            raise AssertionError(name)

    assert classifier.kind_of(Lazy()) is ValueKind.OTHER


def test_memory_is_shared_and_a_number_becomes_plain():
    data = np.zeros(3)
    for value in data, pk.asarray(data), memoryview(data), OnlyDLPack(data):
        assert np.shares_memory(classifier.adapt(value), data)
    assert [type(classifier.adapt(x)) for x in (Colour.RED, True, np.int8(1))] == [
        int,
        bool,
        np.int8,
    ]


def test_every_door_gives_the_same_reason_for_a_refusal():
    masked, reason = np.ma.masked_array([1.0], [True]), "it is a masked array, whose mask would"

    @pk.workunit
    def clear(i, x):
        x[i] = 0

    for door in pk.asarray, pk.sum, pk.Tensor, lambda x: pk.parallel_for(1, clear, x=x):
        with pytest.raises(TypeError, match=reason):
            door(masked)


def test_results_follow_the_highest_ranking_library():
    def result_for(*arguments):
        return classifier.result_converter(arguments, share, on_host=True)(np.zeros(1))

    assert type(result_for(np.ones(1), 2.0)) is np.ndarray
    assert type(result_for(np.ones(1), pk.View([1]))) is pk.View
    torch = pytest.importorskip("torch")
    assert type(result_for(pk.View([1]), torch.ones(1))) is torch.Tensor
