"""Generated kernels give the bits that plain Python gives, or raise what it raises.

PKPORT_TEST_KERNELS sets how many each test tries, and PKPORT_TEST_SEED picks other ones.
"""

import itertools
import os
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st
from kernel_generator import make_arguments, write_program
from support import assert_same, load_module

import pkport as pk
from pkport.transforms import lower

KERNELS = int(os.environ.get("PKPORT_TEST_KERNELS", "20"))
SEED = os.environ.get("PKPORT_TEST_SEED", "")
FAULTS = IndexError, ZeroDivisionError, UnboundLocalError, AssertionError
# Ranges that start and end off the boundaries of vectors and tiles, for each rank.
RANGES = {
    1: [((0,), (3,)), ((1,), (38,)), ((0,), (291,))],
    2: [((0, 1), (2, 4)), ((1, 0), (19, 35))],
}


def plain_python(program):
    """The kernel as an ordinary function, which returns its accumulator."""
    source = program.source
    if program.pattern != "for":
        source = re.sub(r"return$", "return acc", source, flags=re.MULTILINE) + "    return acc\n"
    names = {"np": np, "pk": SimpleNamespace(workunit=lambda f: f, function=lambda f: f)}
    exec(source, names)
    return names["kernel"]


def run_in_python(program, begin, end, arguments):
    """The total, and the types of the exceptions that items raised."""
    kernel, total, raised = plain_python(program), program.identity, set()
    with np.errstate(all="ignore"):
        for item in itertools.product(*map(range, begin, end)):
            extra = {"for": (), "reduce": (total,), "scan": (total, True)}[program.pattern]
            try:
                total = kernel(*item, *extra, **arguments)
            except FAULTS as error:
                raised.add(type(error))
    return total, tuple(raised)


def compare_with_python(program, seed, folder):
    """Returns the loop tree."""
    kernel = load_module(folder, program.source).kernel
    dispatch = getattr(pk, f"parallel_{program.pattern}")
    for begin, end in RANGES[program.rank]:
        actual, expected = (make_arguments(program, [seed, *end], max(end)) for _ in range(2))
        total, raised = run_in_python(program, begin, end, expected)
        policy = pk.MDRangePolicy(begin, end) if begin[1:] else pk.RangePolicy(*begin, *end)
        launch = pk.prepare(dispatch, policy, kernel, **actual)
        if raised:
            with pytest.raises(raised):
                launch()
            continue
        assert launch() == total
        for name in program.arrays:
            assert_same(actual[name].base, expected[name].base)
    return launch.loop_tree()


@pytest.mark.parametrize("lanes", ["where they pay", "forced"])
def test_generated_kernels_match_python(compiled_space, lanes, tmp_path, monkeypatch):
    if lanes == "forced":
        monkeypatch.setattr(lower, "lanes_pay", lambda *_: True)
    trees = []

    @settings(
        max_examples=KERNELS,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(seed=st.integers(0, 2**32), size=st.sampled_from([3, 5, 8, 12]))
    def check(seed, size):
        program = write_program(f"{SEED} {lanes} {compiled_space.name} {seed}", size)
        note(program.source)
        trees.append(compare_with_python(program, seed, tmp_path))

    check()
    if lanes == "forced" and compiled_space is pk.OpenMP:
        assert sum(bool(re.search(r"\d lanes", tree)) for tree in trees) > len(trees) / 2
