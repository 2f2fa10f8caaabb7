"""The work from a workunit's source to its C++ and CUDA grows no faster than the source."""

import cProfile

import pytest
from translator import shapes

import pkport as pk
from pkport.backends.cpu.vectorize import vectorize_items
from pkport.runtime.executable import Executable
from pkport.transforms import simplify
from pkport.translator.language import expressions

pytestmark = pytest.mark.skipif(not pk.get_default_space().is_host, reason="nothing here is run")
LINES = 18


@pytest.fixture(autouse=True)
def as_for_long_kernels(monkeypatch):
    """Without the work that stops at some length, short kernels show the trend."""
    monkeypatch.setattr(vectorize_items, "_MOST_STATEMENTS", 0)
    monkeypatch.setattr(simplify, "_DEEPEST_ELSE", 0)
    monkeypatch.setattr(expressions, "LONGEST_NESTED_CHAIN", 2, raising=False)


def calls(folder, shape, lines):
    """For each function. One that grows with the square stands out long before the total does."""
    launch = shapes.launch(folder, shape, lines)
    with cProfile.Profile() as profile:
        on_cpu = launch._executable()
        on_cpu.source()
        Executable(on_cpu.translation, pk.Cuda).source()
    return {each.code: each.callcount for each in profile.getstats()}


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_four_times_the_lines_take_four_times_the_calls(shape, tmp_path):
    short, long = (calls(tmp_path, shape, lines) for lines in (LINES, 4 * LINES))
    assert sum(long.values()) < 4.3 * sum(short.values())
    assert {code: n for code, n in long.items() if n > 6 * short.get(code, 0) + 8 * LINES} == {}
