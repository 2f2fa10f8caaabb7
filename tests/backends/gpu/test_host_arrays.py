"""Host arrays in a launch on a GPU."""

import numpy as np
import pytest
from backends.gpu.kit import (
    SPACE,
    add_one,
    count_up,
    double,
    on_gpu,
    overrun,
)
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support import assert_same

import pkport as pk

pytestmark = pytest.mark.gpu


@pk.workunit
def add_2d(i, j, y, x):
    y[i, j] += x[i, j]


def copied(profile):
    """The bytes that went in, and those that came back."""
    return tuple(profile.by_label[f"copy to {end}"].bytes for end in ("device", "host"))


SHAPINGS = {
    "dense": lambda a: a[:24].reshape(4, 6),
    "transposed": lambda a: a[:24].reshape(6, 4).T,
    "strided": lambda a: a.reshape(8, 18)[::2, 1::3],
    "reversed": lambda a: a[:24].reshape(4, 6)[::-1, ::-1],
    "block": lambda a: a.reshape(12, 12)[3:7, 5:11],
    "reversed rows": lambda a: a.reshape(12, 12).T[:4, 5::-1],
}
READ_ONLY = {
    "broadcast rows": lambda a: np.broadcast_to(a[:6], (4, 6)),
    "broadcast columns": lambda a: np.broadcast_to(a[:4, None], (4, 6)),
    "broadcast number": lambda a: np.broadcast_to(a[5], (4, 6)),
    "windows": lambda a: sliding_window_view(a[:9], 6),
    "reversed windows": lambda a: sliding_window_view(a[:9], 6)[:, ::-1],
    "windows in reverse": lambda a: sliding_window_view(a[:9], 6)[::-1],
}


@pytest.mark.parametrize("read", SHAPINGS | READ_ONLY)
@pytest.mark.parametrize("written", SHAPINGS)
def test_any_strides_go_in_and_come_back(written, read):
    memory, expected = np.arange(144.0), np.arange(144.0)
    x = (SHAPINGS | READ_ONLY)[read](np.arange(144.0) ** 2)
    SHAPINGS[written](expected)[...] += x
    pk.parallel_for(pk.MDRangePolicy([0, 0], [4, 6]), add_2d, y=SHAPINGS[written](memory), x=x)
    assert_same(memory, expected)


def test_the_profile_shows_that_only_needed_elements_travel():
    y, x = np.zeros(300)[::3], np.broadcast_to(np.float64(4), 100)
    with pk.profile() as profile:
        pk.parallel_for(100, double, y=y, x=x)
    assert (profile.copies, copied(profile)) == (2, (8, 800))
    assert "copy to host" in str(profile)
    assert_same(y, np.full(100, 8.0))


def test_views_on_the_gpu_are_not_copied():
    x = on_gpu(np.zeros(9))
    with pk.profile() as profile:
        pk.parallel_for(9, add_one, x=x)
    assert (profile.launches, profile.copies) == (1, 0)


@pk.workunit
def conditional(i, x):
    if i % 2:
        x[i] = -1


@pk.workunit
def returns_early(i, x):
    if i % 2:
        return
    x[i] = -1


@pk.workunit
def moves_its_index(i, x):
    i = i // 2
    x[i] = -1


@pk.workunit
def may_move_its_index(i, x):
    if i == 3:
        i = 2
    x[i] = -1


@pk.workunit
def in_an_empty_loop(i, x):
    for _ in range(i % 2):
        x[i] = -1


@pk.workunit
def atomically(i, x):
    pk.atomic_add(x, [i], 1)


@pytest.mark.parametrize(
    ("work", "begin", "end"),
    [
        *(
            (each, 0, 8)
            for each in (
                conditional,
                returns_early,
                moves_its_index,
                may_move_its_index,
                in_an_empty_loop,
                atomically,
                add_one,
            )
        ),
        *((count_up, *bounds) for bounds in ((0, 7), (1, 8), (0, 0), (-4, 0))),
    ],
)
def test_an_array_that_is_not_wholly_overwritten_keeps_its_values(work, begin, end):
    x, expected = np.arange(10.0, 18.0), np.arange(10.0, 18.0)
    pk.parallel_for(pk.RangePolicy(pk.Serial, begin, end), work, x=expected)
    pk.parallel_for(pk.RangePolicy(SPACE, begin, end), work, x=x)
    assert_same(x, expected)


def test_a_diagonal_does_not_overwrite_its_matrix():
    @pk.workunit
    def diagonal(i, x):
        x[i, i] = 0

    x = np.ones((3, 3))
    pk.parallel_for(3, diagonal, x=x)
    assert_same(x, 1 - np.eye(3))


def test_overlapping_arrays_share_one_buffer():
    @pk.workunit
    def through_both(i, a, b, seen):
        a[2 * i + 1] = i
        seen[i] = b[2 * i]

    memory, seen = np.full(21, -1.0), on_gpu(np.zeros(10))
    with pk.profile() as profile:
        pk.parallel_for(10, through_both, a=memory[:20], b=memory[1:], seen=seen)
    assert (profile.copies, copied(profile)) == (2, (168, 168))
    assert_same(seen, np.arange(10.0))
    assert_same(memory[1::2], np.arange(10.0))
    assert_same(memory[::2], np.full(11, -1.0))


def test_overlapping_arrays_may_differ_in_dtype_and_direction():
    @pk.workunit
    def low_bytes(i, octets, words):
        octets[19 - 4 * i] = i
        words[i] += 256

    words = np.zeros(6, "<i4")
    pk.parallel_for(5, low_bytes, octets=words.view(np.uint8)[:2:-1], words=words[1:])
    assert list(words) == [0, 256, 257, 258, 259, 260]


def test_an_array_that_overlaps_itself_can_be_read():
    @pk.workunit
    def copy(i, j, out, x):
        out[i, j] = x[i, j]

    out, x = np.zeros((3, 3)), as_strided(np.arange(5.0), (3, 3), (8, 8))
    pk.parallel_for(pk.MDRangePolicy([0, 0], [3, 3]), copy, out=out, x=x)
    assert out.tolist() == x.tolist()


@pytest.mark.parametrize("overlaps", [False, True])
def test_the_gaps_between_elements_are_never_written(overlaps, monkeypatch):
    @pk.workunit
    def noisy(i, y, x):
        y[i] = x[i] + 1
        print(end=".")

    class Meddler:
        """A kernel's prints arrive after the copy in, and before the copy back."""

        def write(self, text):
            memory[1::2] = 7

        def flush(self):
            pass

    memory = np.zeros(8)
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", Meddler())
        pk.parallel_for(4, noisy, y=memory[::2], x=memory[::2] if overlaps else np.zeros(4))
    assert list(memory) == [1, 7] * 4


def test_empty_and_rank_0_arrays_and_host_views_work():
    @pk.workunit
    def sizes(i, out, empty, view):
        out[()] = len(empty) + view[1]
        view[0] = 5

    out, view = np.zeros(()), pk.asarray(np.array([1, 2]))
    pk.parallel_for(1, sizes, out=out, empty=np.zeros((0, 3)), view=view)
    assert (out, list(view)) == (2, [5, 2])


def test_a_fault_leaves_no_garbage_in_an_array_that_was_not_copied_in():
    @pk.workunit
    def fails(i, x):
        assert i != 2
        x[i] = 1

    x = np.full(4, 7.0)
    with pytest.raises(AssertionError):
        pk.parallel_for(4, fails, x=x)
    assert set(x) <= {1, 7}


def test_a_launch_waits_even_if_it_only_reads_its_host_array():
    with pytest.raises(IndexError):
        pk.parallel_for(4, double, y=on_gpu(np.zeros(3)), x=np.zeros(4))


def test_a_read_only_array_is_refused_before_anything_is_copied():
    with pk.profile() as profile, pytest.raises(ValueError, match="read-only"):
        pk.parallel_for(2, overrun, x=np.broadcast_to(0.0, 3))
    assert profile.copies == 0
