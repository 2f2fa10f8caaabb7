import secrets

import numpy as np
import pytest
from support import load_module

import pkport as pk


@pk.workunit
def clear(i, x):
    x[i] = 0


def test_launches_are_counted_by_label_or_else_by_workunit(space):
    x = np.ones(10)
    pk.parallel_for(10, clear, x=x)
    with pk.profile() as profile:
        pk.parallel_for(10, clear, x=x)
        pk.parallel_for("wipe", 10, clear, x=x)
        pk.parallel_for("wipe", 10, clear, x=x)
    pk.parallel_for(10, clear, x=x)
    assert (profile.launches, profile.compiles) == (3, 0)
    heading, *rows, _ = map(str.split, str(profile).splitlines())
    assert heading == ["label", "calls", "time", "(ms)", "GB/s"]
    assert {row[0]: int(row[1]) for row in rows if row[0] != "copy"} == {"clear": 1, "wipe": 2}
    assert profile.by_label["wipe"].seconds > 0
    assert profile.by_label["wipe"].bytes == 2 * x.nbytes


def test_each_variant_counts_as_one_compile(compiled_space, tmp_path):
    source = f"@pk.workunit\ndef unseen(i, x):\n    x[i] = {secrets.randbits(60)}\n"
    unseen = load_module(tmp_path, source).unseen
    with pk.profile() as profile:
        for dtype in int, float, int, float:
            pk.parallel_for(3, unseen, x=np.zeros(3, dtype))
    assert (profile.launches, profile.compiles) == (4, 2)


def test_profiles_nest_and_end_at_an_exception(space):
    x = np.ones(1)
    with pk.profile() as outer:
        with pytest.raises(KeyError), pk.profile() as inner:
            pk.parallel_for(1, clear, x=x)
            raise KeyError
        pk.parallel_for(1, clear, x=x)
    assert (inner.launches, outer.launches) == (1, 2)


def test_an_empty_profile_prints():
    with pk.profile() as profile:
        pass
    assert str(profile).endswith("launches: 0, compiles: 0, copies: 0")
