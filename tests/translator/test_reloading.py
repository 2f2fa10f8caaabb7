from pathlib import Path

import numpy as np
from support import load_module

import pkport as pk


def test_code_that_a_reloader_swaps_in_is_the_code_that_runs(compiled_space, tmp_path):
    module, y = load_module(tmp_path, "@pk.workunit\ndef put(i, y):\n    y[i] = 1\n"), np.zeros(1)
    pk.parallel_for(1, module.put, y=y)
    path = Path(module.__file__)
    path.write_text(path.read_text().replace("= 1", "= 1234"))
    # As IPython's autoreload does: the function alone is compiled, and no decorator runs.
    alone = compile("def put(i, y):\n    y[i] = 1234\n", "<string>", "exec")
    module.put.__code__ = alone.co_consts[0]
    pk.parallel_for(1, module.put, y=y)
    assert y[0] == 1234
