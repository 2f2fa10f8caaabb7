"""A fully annotated program. It must pass `mypy --strict`, and run."""

import math
from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import pkport as pk


@pk.function
def length(x: pk.double, y: pk.double) -> float:
    return pk.sqrt(x * x + y * y)


@pk.function
def is_usable(x: float) -> bool:
    return pk.isfinite(x)


@pk.function
def clamped(k: pk.int32, n: int) -> int:
    return pk.minimum(pk.abs(k), n - 1)


@pk.function
def element(a: pk.View2D[pk.double], i: int, j: int) -> float:
    return a[i, j]


@pk.function
def horner(x: float) -> float:
    return pk.fma(x, x, 1.0)


@pk.workunit
def axpy(i: int, y: pk.View1D[pk.double], x: pk.View1D[pk.double], alpha: float) -> None:
    y[i] += alpha * x[i]


@pk.workunit
def dot(i: int, acc: pk.Acc[float], x: pk.View1D[pk.double], y: pk.View1D[pk.double]) -> None:
    acc += x[i] * y[i]


@pk.workunit
def largest(i: int, acc: pk.Acc[pk.double], x: pk.View1D[float]) -> None:
    if is_usable(x[i]):
        acc = max(acc, length(math.sin(x[i]), horner(x[i])))


@pk.workunit
def extremes(i: int, low: pk.Acc[float], high: pk.Acc[float], x: pk.View1D[float]) -> None:
    if x[i] < low:
        low = x[i]
    high = max(high, x[i])


@pk.workunit
def lowest(i: int, acc: pk.Acc, x: pk.View1D[float]) -> None:
    if x[i] < acc.val:
        acc.val, acc.loc = x[i], i


@pk.workunit
def compact(
    i: int, acc: pk.Acc[pk.int64], final: bool, keep: pk.View1D[pk.bool], out: pk.View1D[pk.int32]
) -> None:
    if keep[i]:
        if final:
            out[acc] = i
        acc += 1


@pk.workunit(checked=False)
def smooth(i: int, j: int, change: pk.Acc[float], new: pk.View2D[float], u: pk.View2D) -> None:
    new[i][j] = 0.5 * (u[i - 1, j] + element(u, i + 1, j))
    change += (new[i, j] - u[i][j]) ** 2


@pk.workunit
def gather(i: int, out: pk.View1D[pk.real], a: pk.View3D[pk.float], at: pk.View1D[int]) -> None:
    row = a[0, clamped(at[i], a.extent(1)), :]
    weights: list[float] = [0.5, 0.5]
    total: pk.float32 = 0
    for k in range(len(row)):
        total += weights[k] * row[k]
    half: pk.real = 0.5
    out[i] = half * (total + pk.float32(a[0][0][0]) + a[0, 0, 1])


@pk.workunit
def count(i: int, bins: pk.View1D[pk.int64], pool: pk.RandomPool, size: pk.Const[int]) -> None:
    pk.atomic_add(bins, [int(pool.rand(pk.double) * size)], 1)


@pk.workunit
def with_numpy(i: int, acc: pk.Acc[complex], z: NDArray[np.complex128]) -> None:
    acc += z[i] * pk.complex128(0, 1)


@pk.workunit
def y_a_x(
    team: pk.TeamMember, acc: pk.Acc[float], a: pk.View2D[float], x: pk.View1D[float]
) -> None:
    row = team.league_rank()
    saved: pk.ScratchView1D[pk.double] = pk.ScratchView1D(team.team_scratch(0), x.extent(0))

    def load(j: int) -> None:
        saved[j] = x[j]

    def multiply(j: int, partial: pk.Acc[float]) -> None:
        partial += a[row][j] * saved[j]

    pk.parallel_for(pk.TeamThreadRange(team, len(x)), load)
    team.team_barrier()
    product = pk.parallel_reduce(pk.TeamThreadRange(team, len(x)), multiply)
    one: float = pk.parallel_reduce(pk.ThreadVectorRange(team, 1), lambda k, s: s + 1.0)

    def add() -> None:
        nonlocal acc
        acc += product * one

    pk.single(pk.PerTeam(team), add)


@pk.workunit
def transpose(team: pk.TeamMember, a: pk.View2D[float]) -> None:
    tile = pk.ScratchView2D[float](team.team_scratch(0), 2, 2)
    i, j = divmod(team.team_rank(), 2)
    tile[i, j] = a[i, j]
    team.team_barrier()
    a[i, j] = tile[j, i]


@pk.classtype
class Point:
    def __init__(self, x: float, y: float) -> None:
        self.x: float = x
        self.y: pk.double = y

    def norm(self) -> float:
        return pk.hypot(self.x, self.y)


@pk.functor
class Particles:
    def __init__(self, n: int, dtype: pk.DataTypeClass) -> None:
        self.n: int = n
        self.x: pk.View2D[pk.double] = pk.View([n, 2], dtype)
        self.mass: pk.View1D[pk.double] = pk.array(np.ones(n))
        self.x.fill(1)

    @pk.workunit
    def moment(self, i: int, acc: pk.Acc[pk.double]) -> None:
        acc += self.mass[i] * Point(3 * self.x[i, 0], 4 * self.x[i][1]).norm()

    @pk.region("moment")
    def mean_moment(self) -> float:
        return pk.parallel_reduce("moment", self.n, self.moment) / self.n

    def masses(self) -> pk.View:
        return self.mass[1:]


@pk.workload
class Squares:
    def __init__(self, n: int) -> None:
        self.n: int = n
        self.total: int = 0

    @pk.main
    def run(self) -> None:
        self.total = pk.parallel_reduce(self.n, lambda i, acc: acc + i * i)


def residual(new: pk.View2D[float], u: pk.View2D[float]) -> float:
    box = pk.MDRangePolicy([1, 0], [3, 4])
    return pk.parallel_reduce(box, smooth, new=new, u=u) / new.size


def main() -> None:
    x, y = pk.View([4], pk.double), np.ones(4)
    x[:] = [3, 1, 2, 4]
    pk.parallel_for("axpy", pk.RangePolicy(0, 4), axpy, y=y, x=x, alpha=np.float32(2))
    assert assert_type(pk.parallel_reduce(x.extent(0), dot, x=x, y=y), float) == 70
    assert pk.parallel_reduce(4, largest, x=x) > 17
    low, high = pk.parallel_reduce(4, extremes, x=x)
    assert (low, high, pk.parallel_reduce(4, lowest, pk.MinLoc(), x=x).loc) == (1, 4, 1)

    at: pk.View1D[pk.int32] = pk.zeros((4,), dtype=pk.int32)
    assert assert_type(pk.parallel_scan(4, compact, keep=x > 2, out=at), int) == 2
    assert at.dtype == pk.int32 and at[1] == 3
    pk.parallel_for(4, gather, out=x, a=pk.ones((1, 2, 2), dtype=pk.float32), at=at)
    assert assert_type(pk.sqrt(x), pk.View)[0] == math.sqrt(1.5)
    assert residual(pk.View([4, 4]), pk.ones((4, 4))) == 0

    bins = pk.View([3], pk.int64)
    pk.prepare(pk.parallel_for, 9, count, bins=bins, pool=pk.RandomPool(1), size=3)()
    assert int(pk.sum(bins)) == 9
    assert pk.parallel_reduce(2, with_numpy, z=np.ones(2, pk.complex128)) == 2j

    room = pk.PerTeam(pk.ScratchView2D[float].shmem_size(2, 2))
    teams = pk.TeamPolicy(4, pk.AUTO).set_scratch_size(0, room)
    assert pk.parallel_reduce(teams, y_a_x, a=np.eye(4), x=x) == 6
    a = np.array([[1.0, 2], [3, 4]])
    pk.parallel_for(pk.TeamPolicy(1, 4).set_scratch_size(0, room), transpose, a=a)
    assert a[0, 1] == 3

    with pk.profile() as profile, pk.region("particles"):
        assert assert_type(Particles(5, pk.double).mean_moment(), float) == 5
    assert profile.by_label["moment"].calls == 1
    pk.execute(pk.Default, squares := Squares(4))
    assert squares.total == 14
