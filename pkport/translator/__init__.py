"""Translates a workunit's Python source to the IR. `workunit.translate` is the entry point."""

from pkport.translator.library import math_functions, python_functions, randoms, registry
from pkport.translator.parallelism import nested

# These modules' tables hold the functions that every kernel may call.
for _module in math_functions, python_functions, randoms, nested:
    registry.translates.update(_module.translates)
