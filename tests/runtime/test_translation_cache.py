"""A later process takes a long kernel from the cache, and only if nothing has changed."""

import os
import shutil
import textwrap
import time
import types
from pathlib import Path

import numpy as np
import pytest
from support import PREAMBLE, run_script

import pkport as pk
from pkport.backends.cpu.backend import CpuBackend
from pkport.runtime import pickled_translation, pickles
from pkport.translator import workunit

pytestmark = pytest.mark.host

PROGRAM = """
import collections, dataclasses, enum

SCALE, KIND, MODE, TABLE = 2.0, pk.float64, "up", {"shift": 1}
Pair = collections.namedtuple("Pair", "low high")
PAIR = Pair(1, 5)

class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2

@pk.classtype
@dataclasses.dataclass
class Point:
    a: float
    b: float

    def norm(self):
        return self.a + 2 * self.b

@pk.function
def helper(x, offset=3):
    y: float = x + 0.5
    return abs(y) + offset

def doubler():
    return lambda x: 2 * x

first = second = doubler()

def make(function):
    @pk.workunit
    def work(i, acc, x, step: pk.Const[float]):
        t: KIND = x[i] / 3
        t += SCALE + helper(x[i]) + function(x[i]) + np.euler_gamma + step + TABLE["shift"]
        acc += t + PAIR.high + Point(t, 1).norm() + (MODE == "up") + (first is second)
        acc += Level(2) + Level.HIGH
    return work

@pk.functor
class Functor:
    def __init__(self):
        self.rate: KIND = 0.1

    @pk.workunit
    def work(self, i, acc):
        acc += rate * i

def run():
    x = np.arange(4.0)
    total = pk.parallel_reduce(4, make(math.floor), x=x, step=0.0)
    return total, pk.parallel_reduce(4, Functor().work)
"""

EDITS = {
    "source": ("x[i] / 3", "x[i] / 7"),
    "a helper": ("+ offset", "- offset"),
    "a local's annotation": ("y: float", "y:   int"),
    "an argument's dtype": ("np.arange(4.0)", "np.arange(4, dtype='f')"),
    "a constant argument": ("step=0.0", "step=1.0"),
    "a closure": ("make(math.floor)", "make(math.sqrt)"),
    "a method": ("2 * self.b", "3 * self.b"),
}
# These leave the text as it is, as a change in another file would.
CHANGES = {
    "a global's value": "SCALE = 3.0",
    "a global's type": "SCALE = np.float32(0.1)",
    "a global dtype": "KIND = pk.float32",
    "a string": "MODE = 'down'",
    "a dict": "TABLE = {'shift': 0.5}",
    "a default": "helper.__defaults__ = (0.25,)",
    "a helper": "helper = lambda x: x",
    "a builtin's name": "abs = math.sqrt",
    "a tuple's fields": "PAIR = collections.namedtuple('Pair', 'high low')(1, 5)",
    "a class": "Point.norm = lambda self: self.a",
    "an enum": "Level = enum.IntEnum('Level', {'LOW': 2, 'HIGH': 7})",
    "an identity": "second = doubler()",
    "a library's constant": "np.euler_gamma = 4.0",
}


@pytest.fixture
def passes(monkeypatch):
    """Lists the translations and lowerings. Every kernel counts as long."""
    calls, unique = [], os.urandom(8).hex()

    def listed(name, function):
        return lambda *args, **keywords: calls.append(name) or function(*args, **keywords)

    monkeypatch.setattr(pickled_translation, "LONG_KERNEL", 0)
    monkeypatch.setattr(pickles, "installation", lambda: unique)
    monkeypatch.setattr(workunit, "translate", listed("translate", workunit.translate))
    monkeypatch.setattr(CpuBackend, "lower", listed("lower", CpuBackend.lower))
    monkeypatch.setattr(np, "euler_gamma", np.euler_gamma)
    pk.set_default_space(pk.OpenMP)
    return calls


def load(folder, source, change=""):
    """A module with code objects of its own, for which the core has no variants."""
    path, text = folder / "program.py", PREAMBLE + textwrap.dedent(source)
    path.write_text(text)
    os.utime(path, ns=(time.time_ns(),) * 2)
    module = types.ModuleType("program")
    exec(compile(text, str(path), "exec"), vars(module))
    (folder / "change.py").write_text(change)
    exec(compile(change, str(folder / "change.py"), "exec"), vars(module))
    return module


def test_the_same_program_is_neither_translated_nor_lowered_again(tmp_path, passes):
    expected = load(tmp_path, PROGRAM).run()
    assert passes.count("translate") == 2
    passes.clear()
    assert load(tmp_path, PROGRAM).run() == expected
    assert passes == []


@pytest.mark.parametrize(
    ("edit", "change"),
    [*((edit, "") for edit in EDITS.values()), *((("", ""), text) for text in CHANGES.values())],
    ids=[*EDITS, *CHANGES],
)
def test_a_change_is_seen(tmp_path, monkeypatch, passes, edit, change):
    before = load(tmp_path, PROGRAM).run()
    after = load(tmp_path, PROGRAM.replace(*edit), change).run()
    monkeypatch.setattr(pickles, "installation", lambda: None)
    assert before != after == load(tmp_path, PROGRAM.replace(*edit), change).run()


def test_a_file_that_was_edited_after_its_import_is_not_taken_for_the_code(tmp_path, passes):
    source = "work = lambda i, acc: acc + 1"
    old = load(tmp_path, source)
    assert pk.parallel_reduce(3, load(tmp_path, source.replace("1", "2")).work) == 6
    with pytest.raises(pk.TranslationError, match="no longer the code"):
        pk.parallel_reduce(3, old.work)


FAULTY = """
@pk.workunit
def shift(i, x, y, k):
    y[i] = x[i + k]

@pk.workunit
def spread(i, x, k):
    x[6 * i] = x[4 * i + k]

@pk.workunit
def chase(i, x, before):
    x[i] = x[before[i]] + 1
"""


def test_a_cached_kernel_faults_and_finds_races(tmp_path, passes):
    for _ in "cold", "cached":
        passes.clear()
        module, x, y = load(tmp_path, FAULTY), np.arange(5.0), np.zeros(4)
        pk.parallel_for(4, module.shift, x=x, y=y, k=1)
        assert y.tolist() == [1, 2, 3, 4]
        with pytest.raises(IndexError, match=r"index 5 (.|\n)*y\[i\] = x\[i \+ k\]"):
            pk.parallel_for(4, module.shift, x=x, y=y, k=2)
        pk.parallel_for(4, module.chase, x=x, before=np.full(4, 4))
        assert x.tolist() == [5, 5, 5, 5, 4]
        pk.parallel_for(9, module.spread, x=(z := np.arange(60)), k=1)
        assert z[::6].tolist() == [*range(1, 37, 4), 54]
    assert passes == []
    with pytest.raises(pk.DataRaceError):
        pk.parallel_for(9, module.spread, x=z, k=2)
    with pytest.raises(pk.DataRaceError):
        pk.parallel_for(4, module.shift, x=x, y=x, k=1)
    module, x = load(tmp_path, FAULTY), np.zeros(4)
    with pytest.warns(pk.DataRaceWarning):
        pk.parallel_for(4, module.chase, x=x, before=np.array([0, 0, 1, 2]))
    assert x.tolist() == [1, 2, 3, 4]


def test_a_users_exception_is_that_of_this_process(tmp_path, passes):
    source = """
        class Failure(Exception): ...

        @pk.workunit
        def fail(i):
            raise Failure(i)
        """
    for module in load(tmp_path, source), load(tmp_path, source):
        with pytest.raises(module.Failure):
            pk.parallel_for(1, module.fail)


def test_a_second_process_translates_again_only_if_pkport_has_changed(tmp_path):
    package = shutil.copytree(Path(pk.__file__).parent, tmp_path / "pkport")
    steps = "".join(f"    t = t * 0.5 + x[i] * {k}\n" for k in range(40))
    (tmp_path / "kernel.py").write_text(
        f"{PREAMBLE}@pk.workunit\ndef work(i, acc, x):\n    t = 0.0\n{steps}    acc += t\n"
    )
    script = """
        from kernel import work
        from pkport.translator.source import loading

        total = pk.parallel_reduce(3, work, x=np.ones(3))
        print(round(total), loading._definitions.cache_info().misses > 0)
        """

    def run():
        return run_script(tmp_path, script, PKPORT_SPACE="OpenMP").split()

    time.sleep(1)  # files that change as pkport is imported may not be the ones that it runs
    assert [run(), run()] == [["228", "True"], ["228", "False"]]
    with open(package / "backends/printer/prelude.h", "a") as file:
        file.write("\n")
    assert run() == ["228", "True"]
