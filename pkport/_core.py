"""Loads the compiled core of an installed pkport, when a checkout's folder hides that one.

Where the compiled module is beside this file, Python loads it instead. This file is also what makes
`pkport._core` a module for import-linter, which sees only Python sources.
"""

import pkgutil
import sys
from importlib import machinery, util

_COMPILED = machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES

for _folder in pkgutil.extend_path([], "pkport"):
    if _spec := machinery.FileFinder(_folder, _COMPILED).find_spec(__name__):
        sys.modules[__name__] = _module = util.module_from_spec(_spec)
        _spec.loader.exec_module(_module)
        break
else:
    raise ImportError("pkport's compiled core is not built; run `pip install .` in this checkout")
