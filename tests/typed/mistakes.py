"""Each mistake names the error that mypy must find, since --strict refuses an unused ignore."""

import pkport as pk


@pk.function
def half(x: float) -> float:
    return x / 2


@pk.function
def first(counts: pk.View1D[pk.int32]) -> int:
    return counts[0]


@pk.workunit
def count(i: int, acc: pk.Acc[int], x: pk.View1D[pk.double], a: pk.View2D[float]) -> None:
    acc += x[i]  # type: ignore[assignment]
    acc += pk.sqrt(i)  # type: ignore[assignment]
    x[i] = a[x[i], 0].missing  # type: ignore[attr-defined]
    x[i] = a[i / 2][0]  # type: ignore[call-overload]
    x[i] = x[i][0]  # type: ignore[index]
    x[i] = 2 * x[i, 0]  # type: ignore[operator]
    x[i] = a[i, 0, 0]  # type: ignore[assignment]
    x[i] = "one"  # type: ignore[assignment]
    x[i] = half(a[i])  # type: ignore[arg-type]
    x[i] = first(x)  # type: ignore[arg-type]
    x[i] = pk.sqrt("four")  # type: ignore[call-overload]
    x[i] = x.extant(0)  # type: ignore[attr-defined]


@pk.workunit
def by_team(team: pk.TeamMember, x: pk.View1D[float]) -> None:
    x[team.rank()] = 0  # type: ignore[attr-defined]
    x[team] = 0  # type: ignore[index]


@pk.workunit
def by_index(i: int, x: pk.View1D[float]) -> None:
    x[i] = 0


def launch(x: pk.View1D[float], a: pk.View2D[float]) -> str:
    pk.paralel_for(4, by_index, x=x)  # type: ignore[attr-defined]
    pk.parallel_for(by_index, 4, x=x)  # type: ignore[call-overload]
    pk.parallel_for(4.0, by_index, x=x)  # type: ignore[call-overload]
    pk.parallel_for(4, by_team, x=x)  # type: ignore[arg-type]
    pk.parallel_for(pk.TeamPolicy(4, 1), by_index, x=x)  # type: ignore[arg-type]
    x = a  # type: ignore[assignment]
    return pk.parallel_reduce(4, count, x=x, a=a)  # type: ignore[return-value]
