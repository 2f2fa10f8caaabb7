"""The stand-in can fail the product: each planted mistake is caught, and its control passes."""

import re
import textwrap

import pytest
from backends.cuda import kit

pytestmark = pytest.mark.simulated

PROGRAM = """
    values = np.arange(20_000.0)
    for device in 0, 1:
        pk.set_device(device)
        x, y = kit.on_gpu(values), np.zeros(20_000)
        assert pk.parallel_reduce(20_000, kit.total, x=x) == values.sum(), "the sum is wrong"
        last = pk.parallel_scan(20_000, kit.running, y=y, x=x)
        assert last == values.sum(), "the scan is wrong"
        assert (y == values.cumsum()).all(), "the host array is stale"
    starts = np.arange(0, 20_001, 20)
    pk.parallel_for(1000, kit.row_sums, y=y, starts=starts, x=x)
    assert (y[:1000] == values.reshape(1000, 20).sum(axis=1)).all()
    print("right")
"""


def replacing(old, new):
    return f"""
    from pkport.runtime import loading

    def binary(backend, source, device, whole=loading.binary):
        return whole(backend, source.replace({old!r}, {new!r}), device)

    loading.binary = binary
    """


def without_barrier_after(line):
    return replacing(f"{line}\n  __syncthreads();", line)


PLANTS = {
    "every fence": (replacing("__threadfence();", ""), "the sum is wrong"),
    "the fence after a block's total": (
        replacing("bits[k];\n    __threadfence();", "bits[k];"),
        "the sum is wrong",
    ),
    "the fence before the totals are read": (
        replacing("return;\n    __threadfence();", "return;"),
        "the sum is wrong",
    ),
    # A reduction's fences make it right without. The compiler may drop the scan's polling loop.
    "volatile": (replacing("volatile", ""), "the scan is wrong|a write that it will never see"),
    "a scan's ticket": (
        replacing("atomicAdd((u32*)(workspace + 8), 1)", "blockIdx.x"),
        "stand-in: device 0: .*2 blocks have yet to start",
    ),
    "a reduction's barrier": (
        without_barrier_after("of_warp[thread / 32] = value;"),
        "stand-in: device 0: .*shared",
    ),
    "a scan's barrier": (
        without_barrier_after("of_warp[warp] = carried;"),
        "stand-in: device 0: .*shared",
    ),
    "the barriers around staged rows": (
        replacing("__syncwarp();", ""),
        "stand-in: device 1: .*shared",
    ),
    "memory on the wrong device": (
        """
        from pkport import _core

        class Allocation(_core.Allocation):
            def __init__(self, device, *others):
                super(Allocation, self).__init__(_core.Gpu.get(0), *others)

        _core.Allocation = Allocation
        """,
        "stand-in: .*memory of another device",
    ),
    "a module on the wrong device": (
        """
        from pkport.runtime.executable import Executable

        load = Executable.load_on_gpu
        Executable.load_on_gpu = lambda self, gpu, *variant: load(self, 0, *variant)
        """,
        "stand-in: .*context",
    ),
    "no copy back": (
        """
        from pkport.backends.gpu.staging import Staging

        Staging.copy_back = lambda self: None
        """,
        "the host array is stale",
    ),
}


def test_the_program_passes_with_nothing_planted(tmp_path):
    assert kit.outcome(tmp_path, PROGRAM) == (0, "right\n", "")


@pytest.mark.parametrize("mistake", PLANTS)
def test_a_planted_mistake_is_caught(tmp_path, mistake):
    plant, complaint = PLANTS[mistake]
    status, output, errors = kit.outcome(
        tmp_path, textwrap.dedent(plant) + textwrap.dedent(PROGRAM)
    )
    assert (status, output) == (1, "")
    assert re.search(complaint, errors), errors
