"""What needs no OpenCL device: importing, printing source, and the errors of a poor set-up."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from backends.gpu import kit
from support import load_module

import pkport as pk
from pkport.backends.opencl import compiler

cl = pytest.importorskip("pyopencl")

USES = """
    print(pk.device_count())
    for use in (
        lambda: pk.parallel_for(4, kit.add_one, x=np.zeros(4)),
        lambda: pk.View([4]),
        lambda: pk.set_device(0),
        lambda: pk.to_device(np.zeros(4), "opencl"),
        pk.ExecutionSpaceInstance,
    ):
        try:
            use()
        except pk.OpenCLError as error:
            print(error)
"""


def test_importing_and_host_work_start_no_opencl(tmp_path):
    source = """
        pk.parallel_for(kit.on(pk.Serial, 4), kit.add_one, x=pk.View([4], space=pk.HostSpace))
        pk.fence()
        print("pyopencl" in sys.modules)
    """
    assert kit.run(tmp_path, source, PKPORT_SPACE="OpenCL") == "False\n"


@pytest.mark.parametrize(
    ("opening", "message"),
    [
        ("pass", "there is no OpenCL driver.*Install"),
        (
            "sys.modules['pyopencl'] = None",
            r'the OpenCL space needs PyOpenCL.*install ".\[opencl\]"',
        ),
    ],
    ids=["driver", "pyopencl"],
)
def test_every_use_says_what_to_install(tmp_path, opening, message):
    (empty := tmp_path / "vendors").mkdir()
    settings = {"PKPORT_SPACE": "OpenCL", "OCL_ICD_VENDORS": empty, "OCL_ICD_FILENAMES": None}
    count, *errors = kit.run(tmp_path, f"\n    {opening}{USES}", **settings).splitlines()
    assert (count, len(errors)) == ("0", 5)
    assert all(re.match(message, error) for error in errors), errors


def device_without(*missing):
    extensions = {"cl_khr_fp64", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"}
    flags = {"DENORM", "CORRECTLY_ROUNDED_DIVIDE_SQRT"}.difference(missing)
    return SimpleNamespace(
        name="Small ",
        extensions=" ".join(extensions.difference(missing)),
        single_fp_config=sum(getattr(cl.device_fp_config, flag) for flag in flags),
    )


def source_of(folder, line, dtype):
    # The file's name must not count as code.
    (folder := folder / "double atom_add(").mkdir()
    work = load_module(folder, f"@pk.workunit\ndef work(i, x, double):\n    {line}").work
    return pk.prepare(pk.parallel_for, 4, work, x=np.ones(4, dtype), double=0.1).source(pk.OpenCL)


LOOSE = "cl_khr_fp64", "CORRECTLY_ROUNDED_DIVIDE_SQRT"


@pytest.mark.parametrize(
    ("line", "dtype", "missing", "feature"),
    [
        ("x[i] *= double", "f8", ["cl_khr_fp64"], "double precision"),
        ("x[i] = i / 3 * double", "f4", ["cl_khr_fp64"], "double precision"),
        ("x[i // 2] += int(double)", "i8", ["cl_khr_int64_base_atomics"], "atomics on 64-bit"),
        ("x[i // 2] += double", "f8", ["cl_khr_int64_base_atomics"], "atomics on 64-bit"),
        ("x[i // 2] |= int(double)", "i8", ["cl_khr_int64_extended_atomics"], "atomics on 64-bit"),
        ("x[i] /= double", "f4", LOOSE, "correctly rounded float32 division"),
        ("x[i] *= double", "f4", ["DENORM"], "subnormal float32"),
    ],
)
def test_a_kernel_that_needs_what_a_device_lacks_is_refused(
    tmp_path, line, dtype, missing, feature
):
    source = source_of(tmp_path, line, dtype)
    compiler.require_features(device_without(), source)
    with pytest.raises(pk.DeviceError, match=f"'work' needs {feature}.* device Small lacks"):
        compiler.require_features(device_without(*missing), source)


@pytest.mark.parametrize(
    "line", ["x[i] = double * x[i] + 0.5", "x[i // 2] += double", "x[i] = math.exp(x[i]) / double"]
)
def test_a_float32_kernel_with_python_floats_needs_no_doubles(tmp_path, line):
    source = source_of(tmp_path, line, "f4")
    compiler.require_features(device_without("cl_khr_fp64", "cl_khr_int64_base_atomics"), source)
    assert "cl_khr" not in source
