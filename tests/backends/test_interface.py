import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import pkport as pk
from pkport import _core
from pkport.backends import interface
from pkport.backends.interface import HOST, Device, device_of, device_with_code
from pkport.runtime import devices


def test_a_device_is_one_object_however_it_is_made():
    device = pk.Device(1)
    assert device is Device(np.int8(1), "cuda") is copy.deepcopy(device)
    assert pickle.loads(pickle.dumps((device, HOST))) == (device, pk.Device())
    assert (str(device), device.title, device.is_host) == ("cuda:1", "GPU 1", False)
    assert (str(HOST), HOST.title, HOST.is_host, HOST.index) == ("cpu", "the host", True, None)
    with pytest.raises(AttributeError, match="cannot be changed"):
        device.index = 0


def test_a_device_that_the_first_release_pickled_still_loads():
    stored = (
        b"\x80\x02]q\x00(cpkport.runtime.devices\nDevice\nq\x01)\x81q\x02}q\x03"
        b"X\x05\x00\x00\x00indexq\x04Nsbh\x01)\x81q\x05}q\x06h\x04K\x01sbe."
    )
    host, gpu = pickle.loads(stored)
    assert (HOST, Device(1)) == (host, gpu) and host != gpu != Device(0)
    assert {HOST: "host", Device(1): "gpu"}[gpu] == "gpu"
    assert isinstance(gpu, pk.Device) and (str(host), str(gpu), gpu.index) == ("cpu", "cuda:1", 1)
    assert pk.zeros(2, device=host).device is HOST
    assert pickle.loads(pickle.dumps(gpu)) is Device(1)


def test_codes_tell_apart_the_devices_of_different_back_ends(monkeypatch):
    monkeypatch.setattr(interface, "GPU_KINDS", (*interface.GPU_KINDS, "other"))
    for device in HOST, Device(0), Device(3), Device(0, "other"), Device(3, "other"):
        assert device_with_code(device.code) is device
        traced = _core.DeviceArray(64, 0, (1,), (1,), device.traced_code, True, None)
        assert device_of(traced) is device
    assert device_of(np.zeros(1)) is device_of(2.5) is HOST


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda0", "cpu:0", "", 1.5])
def test_a_malformed_device_is_refused(name):
    with pytest.raises(ValueError, match="is no device; use 'cpu', 'cuda', 'cuda:N'"):
        devices.resolve(name)


def test_a_program_on_the_host_never_imports_the_cuda_back_end():
    script = (
        "import sys, pkport as pk; pk.set_default_space(pk.OpenMP);"
        "x = pk.ones(100_000); str(pk.sum(x + x)), x.space, x.__dlpack_device__(), pk.fence();"
        "print([name for name in sys.modules if name.startswith('pkport.backends.cuda')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
