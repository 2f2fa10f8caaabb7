"""Loops over ragged rows give Serial's bits and faults, whether staged, batched or left alone."""

import numpy as np
import pytest
from backends.cuda.kit import on_gpu
from support import assert_same, load_module

import pkport as pk
from pkport.parallel.replay import Replay
from pkport.runtime.executable import Executable

pytestmark = pytest.mark.cuda

ROWS, COLUMNS = 300, 97
OVER_THE_ROW = "for k in range(starts[i], starts[i + 1]):"
# Each loop, and whether a warp loads its rows together.
LOOPS = {
    "product": (f"{OVER_THE_ROW} s += data[k] * x[columns[k]]", True),
    "recurrence": (f"{OVER_THE_ROW} s = s / 2 + data[k] * x[columns[k]] * (k - i)", True),
    "fused": (f"{OVER_THE_ROW} s = pk.fma(data[k], x[columns[k]], s)", True),
    "two gathers deep": (f"{OVER_THE_ROW} s += x[columns[columns[k]]] - x[columns[k]]", True),
    "counted from zero": (
        "for k in range(starts[i + 1] - starts[i]): s += data[first + k] * x[columns[k + first]]",
        True,
    ),
    "two streams apart": (f"{OVER_THE_ROW} s += data[k + 1] - data[k]", True),
    "a condition": (f"{OVER_THE_ROW}\n    if data[k] > 0: s += data[k]", True),
    "complex terms": (f"z = 1j\n{OVER_THE_ROW} z = z * 1j + data[k] * 2j\ns = z.real", True),
    "terms of two widths": (f"{OVER_THE_ROW} s += data[k] if columns[k] < i else s / 8", True),
    "a store": (f"{OVER_THE_ROW} s += data[k] * x[columns[k]]; out[k] = s", True),
    "two loops": (
        f"{OVER_THE_ROW} s += columns[k]\n{OVER_THE_ROW} s += data[k] / (s + 0.5)",
        True,
    ),
    "in an outer loop": (f"for _ in range(i % 2 + 1):\n    {OVER_THE_ROW} s += data[k]", True),
    "a guarded gather": (f"{OVER_THE_ROW}\n    if columns[k] != i: s += x[columns[k]]", False),
    "a gather of its own": (f"{OVER_THE_ROW} s += x[columns[k] - i % 3]", False),
    "a written row": (f"{OVER_THE_ROW} out[k] += 1; s += out[k]", False),
    "an early end": (f"{OVER_THE_ROW}\n    s += x[columns[k]]\n    if s > 1: break", False),
    "every second": ("for k in range(first, starts[i + 1], 2): s += x[columns[k]]", False),
    "a fixed length": ("for k in range(i % 11): s += data[k] * x[columns[k]]", False),
}
LENGTHS = {
    "mixed": lambda rng: rng.integers(0, 40, ROWS),
    "short": lambda rng: rng.integers(0, 9, ROWS),
    "long": lambda rng: rng.integers(20, 50, ROWS),
    "one long among empty": lambda rng: np.where(np.arange(ROWS) % 33, 0, 257 + np.arange(ROWS)),
    **{f"all {n}": lambda rng, n=n: np.full(ROWS, n) for n in (4, 8, 32)},
}


def workunit(folder, loop, options=""):
    lines = "first = starts[i]", "s = 0.0", *loop.splitlines(), "y[i] = s"
    head = f"@pk.workunit({options})\ndef row(i, y, out, starts, columns, data, x):"
    return load_module(folder, "\n    ".join((head, *lines)) + "\n").row


@pytest.fixture
def product(tmp_path):
    return workunit(tmp_path, LOOPS["product"][0])


def matrix(lengths="mixed", index="i4", value="f8"):
    rng = np.random.default_rng(0)
    starts = np.cumsum([3, *LENGTHS[lengths](rng)])
    size = starts[-1] + 1
    return {
        "y": np.zeros(ROWS),
        "out": np.zeros(size),
        "starts": starts.astype("i4" if index == "i1" else index),
        "columns": rng.integers(0, COLUMNS, size).astype(index),
        "data": (rng.normal(size=size) ** 9).astype(value),
        "x": rng.normal(size=COLUMNS).astype(value),
    }


def assert_as_on_serial(work, arrays, schedule=None):
    copies = {name: on_gpu(array) for name, array in arrays.items()}
    launch = pk.prepare(pk.parallel_for, ROWS, work, **copies)
    launch = launch.with_schedule(schedule) if schedule else launch
    launch()
    pk.parallel_for(pk.RangePolicy(pk.Serial, 0, ROWS), work, **arrays)
    for name in "y", "out":
        assert copies[name].data.tobytes() == arrays[name].tobytes()
    return launch


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_keeps_its_bits_for_rows_of_any_length(tmp_path, name):
    loop, is_staged = LOOPS[name]
    work = workunit(tmp_path, loop)
    for lengths in LENGTHS:
        launch = assert_as_on_serial(work, matrix(lengths))
    assert ("pk_warp_span" in launch.source()) == is_staged


@pytest.mark.parametrize(("index", "value"), [("i1", "f4"), ("u4", "f4"), ("i8", "f8")])
def test_indexes_of_any_width_serve(product, index, value):
    assert_as_on_serial(product, matrix(index=index, value=value))


@pytest.mark.parametrize(("block", "items"), [(32, 1), (64, 3), (512, 1), (1024, 2)])
def test_any_block_serves(product, block, items):
    assert_as_on_serial(product, matrix(), pk.Schedule(block=block, items=items))


def test_offsets_of_64_bits_serve(product, monkeypatch):
    load = Executable.load_on_gpu
    monkeypatch.setattr(Executable, "load_on_gpu", lambda *given: load(*given[:-1], False))
    assert_as_on_serial(product, matrix())


@pytest.mark.parametrize("options", ["", "checked=False"])
@pytest.mark.parametrize("index", ["i1", "i4", "i8"])
def test_negative_indexes_count_from_the_end(tmp_path, index, options):
    work, arrays = workunit(tmp_path, LOOPS["recurrence"][0], options), matrix(index=index)
    arrays["columns"][::401] -= COLUMNS
    assert_as_on_serial(work, arrays)
    arrays["starts"] -= len(arrays["data"]) // 2
    assert_as_on_serial(work, arrays)


def test_rows_may_overlap_or_run_backwards(product):
    arrays = matrix()
    arrays["starts"][[5, 70, 96]] = arrays["starts"][[9, 60, 0]]
    assert_as_on_serial(product, arrays)


@pytest.mark.parametrize("lengths", ["mixed", "long"])
@pytest.mark.parametrize(("index", "bad"), [("i4", 97), ("i4", -98), ("u4", 2**31), ("i8", 2**32)])
def test_a_rows_first_bad_column_is_raised(product, lengths, index, bad):
    for row in 0, 40, 63, ROWS - 1:
        arrays = matrix(lengths, index)
        end = arrays["starts"][row + 1]
        assert end - arrays["starts"][row] >= 2
        arrays["columns"][end - 2 : end] = bad, 1000
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 of 'x'"):
            pk.parallel_for(ROWS, product, **arrays)


def test_a_row_that_ends_past_its_array_is_raised_with_nothing_read_there(product):
    arrays = matrix()
    size = arrays["starts"][64] - 1
    arrays["data"] = arrays["data"][:size]
    with pytest.raises(IndexError, match=f"index {size} is out of bounds for axis 0 of 'data'"):
        pk.parallel_for(64, product, **arrays)


def test_a_row_that_its_item_has_written_through_another_name_is_not_read_early(tmp_path):
    work = workunit(tmp_path, f"{OVER_THE_ROW} out[k] = k; s += data[k] * x[columns[k]]")
    arrays, expected = matrix(), matrix()
    for space, given in (pk.Cuda, arrays), (pk.Serial, expected):
        pk.parallel_for(pk.RangePolicy(space, 0, ROWS), work, **given | {"out": given["data"]})
    assert_same(arrays["y"], expected["y"])


def test_staged_steps_share_a_persistent_kernel_with_a_reduction(product):
    @pk.workunit
    def count_large(i, acc, starts, data):
        for k in range(starts[i], starts[i + 1]):
            acc += abs(data[k]) > 1

    arrays = matrix()
    copies, count = {name: on_gpu(x) for name, x in arrays.items()}, pk.View([], pk.int64)
    rows = {name: copies[name] for name in ("starts", "data")}
    launches = [
        pk.prepare(pk.parallel_for, ROWS, product, **copies),
        pk.prepare(pk.parallel_reduce, ROWS, count_large, count, **rows),
    ]
    assert all("pk_warp_span" in launch.source() for launch in launches)
    Replay(launches, persistent=True).run(2)
    pk.parallel_for(pk.RangePolicy(pk.Serial, 0, ROWS), product, **arrays)
    assert_same(copies["y"], arrays["y"])
    assert count[()] == np.sum(abs(arrays["data"][3:-1]) > 1)
