import os

import pytest

from pkport import _core
from pkport.backends.cpu import processor
from pkport.backends.cuda import hardware
from pkport.backends.hardware import Peak

HASWELL = {"vendor_id": "GenuineIntel", "cpu family": 6, "model": 60, "model name": "Core"}


def machine(root, clock="3000000", **changes):
    """Every logical processor is a thread of one core."""
    fields = HASWELL | {"flags": "avx2 fma"} | changes
    files = {"proc/cpuinfo": "".join(f"{name}\t: {value}\n" for name, value in fields.items())}
    own = {"topology/core_cpus_list": "0-1"}
    own |= {"cpufreq/cpuinfo_max_freq": clock} if clock else {}
    for level, size in (1, "32K"), (3, "8192K"):
        cache = {"level": level, "size": size, "shared_cpu_list": "0-1"}
        own |= {f"cache/index{level}/{name}": value for name, value in cache.items()}
    for cpu in range(os.cpu_count()):
        files |= {f"sys/devices/system/cpu/cpu{cpu}/{name}": text for name, text in own.items()}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return processor.describe(2, root)


def test_a_known_core_gives_its_peak_and_its_threads_share_it(tmp_path):
    found = machine(tmp_path)
    assert found.flops["float32"] == Peak(96e9, "1 core x 16 multiply-adds x 3 GHz")
    assert found.flops["float64"].rate == 48e9
    assert (found.name, found.cache_bytes, found.bandwidth.rate) == ("Core", 2**23, None)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"clock": None}, "highest clock"),
        ({"model": 85}, "how many arithmetic units"),
        ({"vendor_id": "Other"}, "how many arithmetic units"),
        ({"flags": "sse4_2"}, "how many arithmetic units"),
        ({"model": 143, "model name": "Xeon(R) Bronze"}, "how many arithmetic units"),
    ],
)
def test_a_peak_is_never_guessed(tmp_path, changes, reason):
    for peak in machine(tmp_path, **changes).flops.values():
        assert peak.rate is None and reason in peak.basis


@pytest.mark.simulated
def test_a_gpus_peaks_come_from_its_driver():
    found = hardware.describe(_core.Gpu.get(1))
    assert found.bandwidth.rate == 256 / 8 * 2 * 1e9
    assert found.flops["float32"].rate == 2 * found.flops["float64"].rate == 4 * 128 * 2 * 1e9


@pytest.mark.cuda
def test_what_a_gpu_does_not_tell_is_unknown(monkeypatch):
    monkeypatch.setattr(hardware, "_GPU_UNITS", {})
    assert hardware.describe(_core.Gpu.get(0)).flops["float32"].rate is None
    monkeypatch.setattr(hardware, "_BUS_BITS", 10**6)  # which the driver refuses
    assert hardware.describe(_core.Gpu.get(0)).bandwidth.rate is None
