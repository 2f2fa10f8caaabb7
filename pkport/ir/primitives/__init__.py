"""The table of primitives. One `row` defines an operation for everything that uses it.

`table.py` explains the columns. The rows are in `arithmetic.py`, `logic.py`, `transcendental.py`
and `internal.py`.
"""

from pkport.ir.primitives import arithmetic, internal, logic, transcendental  # noqa: F401
from pkport.ir.primitives.logic import COMPARISONS
from pkport.ir.primitives.table import (
    FUNCTIONS,
    PRIMITIVES,
    OperandType,
    Primitive,
    function_signature,
)

__all__ = [
    "COMPARISONS", "FUNCTIONS", "PRIMITIVES", "OperandType", "Primitive", "function_signature",
]  # fmt: skip
