"""Translates a workunit's Python source to the IR. `workunit.translate` is the entry point."""

# Importing these registers the functions that every kernel may call.
from pkport.translator.library import math_functions, python_functions, randoms  # noqa: F401
from pkport.translator.parallelism import nested  # noqa: F401
