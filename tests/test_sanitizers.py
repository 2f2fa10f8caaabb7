"""Under `runtests.py --sanitize`: a clean run means something only if planted faults are caught."""

import pytest
import sanitizers
from support import ROOT, start_script

pytestmark = pytest.mark.skipif(not sanitizers.ACTIVE, reason="needs runtests.py --sanitize")

OVERRUN = """
import sys

sys.path.append({tests!r})
import sanitizers
from pkport.views import storage

sanitizers.fence_views(storage)

@pk.workunit
def clear(i, x):
    x[i] = 0

too_long = np.lib.stride_tricks.as_strided(np.asarray(pk.View([{n}])), [{n} + 1])
pk.parallel_for(pk.RangePolicy(pk.OpenMP, 0, {n} + 1), clear, x=too_long)
"""


@pytest.mark.parametrize("n", [3, 100_003])
def test_a_kernel_that_writes_one_element_too_far_is_caught(tmp_path, n):
    process = start_script(tmp_path, OVERRUN.format(tests=str(ROOT / "tests"), n=n))
    assert "ERROR: AddressSanitizer" in process.communicate(timeout=120)[1]


def test_the_core_that_runs_is_the_sanitized_one():
    from pkport import _core

    with open(_core.__file__, "rb") as core:
        code = core.read()
    assert b"__asan_report_load8" in code
    assert b"__ubsan_handle_" in code
