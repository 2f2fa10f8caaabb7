"""`pk.export` and `pk.ops`. Only those who use them pay for importing the parser and the tuner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pkport.operators.calls import Operator


def export(
    ir: str,
    inputs: Sequence[str] = (),
    config: str | None = None,
    *,
    name: str | None = None,
    outputs: Sequence[str] = (),
    replace: bool = False,
) -> Operator:
    """Make an operator from index expressions, and store it as `pk.ops.NAME` for any process.

    It takes the name of its last statement, whose result it returns, unless `name` or `outputs`
    say otherwise. `config="tune:5"` tries five schedules for each kernel, at the sizes that
    `inputs` give. A different operator of the same name is an error, unless `replace` is set.

    >>> f = pk.export("pair_sums[N] +=! x[2 * N + K] where N in L // 2, K in 2", ["x=int64[L:64]"])
    >>> f(np.arange(6)), pk.ops.pair_sums(np.arange(2))
    (array([1, 5, 9]), array([1]))
    >>> del pk.ops.pair_sums
    """
    from pkport.operators import registry

    return registry.export(ir, inputs, config, name=name, outputs=outputs, replace=replace)


class Operators:
    """The exported operators, by attribute or by key. It iterates over their names.

    >>> _ = pk.export("doubled[N] = 2 * x[N]", ["x=int64[N:64]"])
    >>> "doubled" in pk.ops, pk.ops["doubled"](np.arange(3))
    (True, array([0, 2, 4]))
    >>> del pk.ops.doubled
    """

    __slots__ = ()

    def __getitem__(self, name: str) -> Operator:
        from pkport.operators import registry

        return registry.load(name)

    def __delitem__(self, name: str) -> None:
        from pkport.operators import registry

        registry.remove(name)

    def __iter__(self) -> Iterator[str]:
        from pkport.operators import records

        return iter(records.names())

    def __getattr__(self, name: str) -> Operator:
        if name.startswith("_"):  # Python and its tools probe for such names
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __delattr__(self, name: str) -> None:
        try:
            del self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None

    def __dir__(self) -> list[str]:
        return list(self)

    def __repr__(self) -> str:
        return f"<pkport.ops: {', '.join(self) or 'none yet'}>"


ops = Operators()
