import math
import threading
import traceback
from typing import List  # noqa: UP035

import numpy as np
import pytest

import pkport as pk

rival = 1


@pk.classtype
class Pair:
    def __init__(self, a: int, b: float):
        self.a: int = a
        self.b: float = b

    def length(self) -> float:
        return sqrt(self.a * self.a + self.b * self.b)


@pk.function
def halved(x: int) -> int:
    return x / 2


@pk.workload
class Sums:
    def __init__(self, n):
        self.n: int = n
        self.size: float = n
        self.weight: float = 3
        self.count: int = 0
        self.total: pk.double = 0
        self.values: pk.View1d[double] = pk.View([n])
        self.log = []

    @pk.main
    def run(self) -> None:
        timer = pk.Timer()
        offset: int = 1.9
        pk.parallel_for("fill", size, lambda i: weight * i + offset + sqrt(0.0), values)
        self.count = pk.parallel_reduce(pk.RangePolicy(0, self.size), self.add)
        result = pk.parallel_reduce(self.n, lambda i, a: a + i)
        self.total = result
        total /= 4
        pk.fence()
        self.elapsed = timer.seconds()

    @pk.workunit
    def add(self, i: int, acc: pk.Acc[float]):
        acc += values[i]

    @pk.callback
    def second(self):
        self.log.append(self.count)

    @pk.callback
    def first(self):
        self.log.append(self.total)


def test_results_have_their_annotated_types_when_callbacks_run_in_order(space):
    pk.execute(space, sums := Sums(4))
    assert list(map(repr, sums.log)) == ["22", "1.5"]
    assert sums.values.data.tolist() == [1, 4, 7, 10]
    assert type(sums.elapsed) is float


def test_members_that_main_only_reads_keep_their_python_values(space):
    pk.execute(space, sums := Sums(4))
    assert (repr(sums.weight), repr(sums.size)) == ("3", "4")


def test_a_later_execute_translates_nothing(compiled_space, monkeypatch):
    pk.execute(compiled_space, Sums(4))
    monkeypatch.setattr("pkport.parallel.request.translate", None)
    pk.execute(compiled_space, sums := Sums(5))
    assert sums.count == 35


def test_a_subclass_inherits_main_and_overrides_callbacks(space):
    class Quiet(Sums):
        def second(self):
            raise AssertionError

        @pk.callback
        def last(self):
            self.log.append("last")

    pk.execute(space, quiet := Quiet(4))
    assert quiet.log == [1.5, "last"]


def test_annotated_locals_convert_in_every_assignment(space):
    @pk.workload
    class Locals:
        @pk.main
        def run(self):
            k: pk.int = 7.9
            k += 0.9
            x: double = 1
            narrow: pk.float = 0.1
            xs: List[int] = [1.5, k]  # noqa: UP006
            xs[0] += 1.7
            j: int
            j, y = z = 2.5, 2.5
            self.seen = k, x, narrow, xs, j, y, halved(7.9), Pair(3.5, 4).length()
            self.seen += (pk.parallel_reduce(2, lambda i, a: a + xs[i]),)

    pk.execute(space, found := Locals())
    assert repr(found.seen) == "(7, 1.0, np.float32(0.1), [2, 7], 2, 2.5, 3, 5.0, 9)"


def test_main_and_its_helpers_follow_ieee(space, capsys):
    @pk.workload
    class Edges:
        def __init__(self):
            self.zero: float = 0

        @pk.function
        def inverse(self) -> float:
            return 1 / zero

        @pk.main
        def run(self):
            x = -1.0
            x /= self.zero
            printf("%f %f %f %f %lf", log(zero), math.sqrt(-1), (-8) ** 0.5, self.inverse(), x)

    pk.execute(space, Edges())
    assert capsys.readouterr().out == "-inf nan nan inf -inf"


def test_main_takes_subviews_boxes_and_inner_workunits(space):
    @pk.workload(grid=pk.ViewTypeInfo(layout=pk.LayoutRight))
    class Grid:
        def __init__(self):
            self.rows: float = 2
            self.grid: pk.View2D[int] = pk.View([3, 2], int)

        @pk.main
        def run(self):
            part = grid[1 : rows + 1, :]
            pk.parallel_for(pk.MDRangePolicy([0, 0], [rows, 2]), lambda i, j: i + 2 * j, part)

            @pk.workunit
            def mark(i):
                grid[0][i] = rows

            pk.parallel_for(2, mark)

    pk.execute(space, found := Grid())
    assert found.grid.data.tolist() == [[2, 2], [0, 2], [1, 3]]


def test_the_space_holds_for_this_thread_and_until_main_ends(space):
    other = pk.OpenMP if space is pk.Serial else pk.Serial
    seen = []

    @pk.workload
    class Failing:
        @pk.main
        def run(self):
            thread = threading.Thread(target=lambda: seen.append(pk.get_default_space()))
            thread.start()
            thread.join()
            seen.append(pk.RangePolicy(0, 1).space)
            seen.append(1 // 0)

    with pytest.raises(ZeroDivisionError) as caught:
        pk.execute(other, Failing())
    assert [*seen, pk.get_default_space()] == [space, other, space]
    assert "seen.append(1 // 0)" in [frame.line for frame in traceback.extract_tb(caught.tb)]


@pytest.mark.parametrize("in_lambda", [False, True])
def test_a_member_that_differs_from_a_global_is_an_error(space, in_lambda):
    @pk.workload
    class Rivals:
        def __init__(self, value):
            self.rival: int = value

        @pk.main
        def run(self):
            self.seen = pk.parallel_reduce(1, lambda i, a: a + rival) if in_lambda else rival

    pk.execute(space, agreeing := Rivals(1))
    assert agreeing.seen == 1
    with pytest.raises(pk.TranslationError, match=r"both the member self\.rival"):
        pk.execute(space, Rivals(2))


def test_execute_refuses_what_is_no_workload():
    class Twice(Sums):
        @pk.main
        def again(self):
            pass

    with pytest.raises(TypeError, match=r"at most one @pk\.main"):
        pk.execute(pk.Serial, Twice(1))
    with pytest.raises(TypeError, match=r"instance of a @pk\.workload"):
        pk.execute(pk.Serial, np.zeros(1))
    with pytest.raises(RuntimeError, match="no HIP space"):
        pk.execute(pk.HIP, Sums(1))


def test_an_update_of_a_result_reaches_the_object(space):
    @pk.workload
    class Mean:
        def __init__(self):
            self.x: float = 0
            self.seen: float = 0

        @pk.main
        def run(self):
            self.x = pk.parallel_reduce(4, lambda i, acc: acc + 2)
            self.x /= 4
            self.seen = self.x

    pk.execute(space, mean := Mean())
    assert (mean.x, mean.seen) == (2, 2)


def test_every_kind_of_store_in_main_reaches_the_object(space):
    @pk.workload
    class Stores:
        def __init__(self):
            self.total: int = 0
            self.last: int = 0
            self.time: float = 0
            self.history = [0.0, 0.0]

        @pk.function
        def record(self, history: list[float], k):
            history[k] = self.total

        @pk.main
        def run(self):
            timer = pk.Timer()
            self.total = pk.parallel_reduce(4, lambda i, acc: acc + i)
            self.last = pk.parallel_scan(4, lambda i, acc, final: acc + 1)
            self.time = timer.seconds()
            self.record(self.history, 0)
            self.total, self.last = self.last, self.total
            last += 1
            self.time = -1
            history: list[float] = self.history
            history[1] = self.total

    pk.execute(space, stores := Stores())
    assert vars(stores) == {"total": 4, "last": 7, "time": -1, "history": [6, 4]}


def test_math_has_the_names_of_c_and_a_nested_range_truncates_its_count(space):
    @pk.workload
    class Names:
        def __init__(self):
            self.count: float = 3.7
            self.out: pk.View1D[float] = pk.View([4])

        @pk.main
        def run(self):
            self.count = math.fmax(self.count, 1)
            pk.parallel_for(pk.TeamPolicy(1, 1), self.fill)

        @pk.workunit
        def fill(self, team):
            def one(k):
                self.out[k] = math.rsqrt(4.0) + math.abs(-k) + math.tgamma(1.0)

            pk.parallel_for(pk.TeamThreadRange(team, self.count), one)

    pk.execute(space, names := Names())
    assert names.out.data.tolist() == [1.5, 2.5, 3.5, 0]


def test_a_name_that_main_imports_is_not_taken_for_a_math_function():
    @pk.workload
    class Imports:
        @pk.main
        def run(self):
            from cmath import sqrt

            self.root = sqrt(-4)

    pk.execute(pk.Serial, imports := Imports())
    assert imports.root == 2j
