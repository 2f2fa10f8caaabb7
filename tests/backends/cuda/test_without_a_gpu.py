"""What needs no GPU: importing, compiling, and the errors of an incomplete set-up."""

import importlib.util
import re

import numpy as np
import pytest
from backends.cuda import kit
from backends.cuda.kit import double, running, total
from support import finish, load_module, start_script

import pkport as pk

needs_nvrtc = pytest.mark.skipif(
    not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")),
    reason="the cuda extra is not installed",
)


@pytest.fixture
def no_driver(tmp_path):
    """Settings under which opening the driver fails, whether or not there is one."""
    (tmp_path / "libcuda.so.1").touch()
    return {"LD_LIBRARY_PATH": tmp_path, "PKPORT_CACHE_DIR": tmp_path / "cache"}


def ptx(dispatch, policy, work, **arguments):
    cubin = pk.prepare(dispatch, policy, work, **arguments).binary(pk.Cuda, arch="sm_90")
    return cubin[cubin.index(b".version") :].replace(b"\0", b"\n").decode("latin-1")


def test_importing_and_host_work_start_no_cuda(tmp_path):
    source = """
        pk.parallel_for(kit.on(pk.Serial, 4), kit.add_one, x=pk.View([4], space=pk.HostSpace))
        pk.fence()
        mapped = open("/proc/self/maps").read()
        print("libcuda" in mapped, "libnvrtc" in mapped, "cuda.bindings" in sys.modules)
    """
    assert kit.run(tmp_path, source, PKPORT_SPACE="Cuda") == "False False False\n"


def test_with_no_driver_every_use_of_a_gpu_says_what_to_install(tmp_path, no_driver):
    source = """
        print(pk.device_count())
        for use in (
            lambda: pk.parallel_for(4, kit.add_one, x=np.zeros(4)),
            lambda: pk.View([4]),
            lambda: pk.set_device(0),
            lambda: pk.to_device(np.zeros(4), "cuda"),
            pk.ExecutionSpaceInstance,
        ):
            try:
                use()
            except pk.CudaError as error:
                print(error)
    """
    count, *errors = kit.run(tmp_path, source, PKPORT_SPACE="Cuda", **no_driver).splitlines()
    assert (count, len(errors)) == ("0", 5)
    assert all(re.match("there is no NVIDIA driver.*Install", error) for error in errors)


@pytest.mark.parametrize(
    "use", ["binary(pk.Cuda, arch='sm_90')", pytest.param("__call__()", marks=pytest.mark.cuda)]
)
def test_with_no_nvrtc_the_error_says_what_to_install(tmp_path, use):
    source = f"""
        sys.modules["cuda.bindings"] = None
        pk.prepare(pk.parallel_for, 4, kit.add_one, x=np.zeros(4)).{use}
    """
    status, _, errors = kit.outcome(tmp_path, source)
    assert status == 1
    assert re.search(r'CompilerError: the Cuda space needs NVRTC.*pip install ".\[cuda\]"', errors)


@needs_nvrtc
def test_a_cubin_needs_no_driver(tmp_path, no_driver):
    source = """
        launch = pk.prepare(pk.parallel_for, 4, kit.add_one, x=np.zeros(4))
        print(launch.binary(pk.Cuda, arch="sm_90")[:4], pk.device_count())
    """
    assert kit.run(tmp_path, source, **no_driver) == "b'\\x7fELF' 0\n"


@needs_nvrtc
def test_an_unknown_architecture_is_refused_with_the_known_ones():
    launch = pk.prepare(pk.parallel_for, 4, kit.add_one, x=np.zeros(4))
    with pytest.raises(pk.CompilerError, match=r"cannot compile for 'sm_35'.*sm_90"):
        launch.binary(pk.Cuda, arch="sm_35")


def test_over_4_kb_of_arguments_are_refused(tmp_path):
    names = [f"x{k}" for k in range(180)]
    source = f"""
        @pk.workunit
        def many(i, {", ".join(names)}):
            {"; ".join(f"{name}[i] = 0" for name in names)}
    """
    arrays = {name: np.zeros(1) for name in names}
    launch = pk.prepare(pk.parallel_for, 1, load_module(tmp_path, source).many, **arrays)
    with pytest.raises(pk.TranslationError, match="4 KB of arguments"):
        launch.source(pk.Cuda)


@needs_nvrtc
@pytest.mark.parametrize(("dtype", "wide"), [("f4", r"v4\.[bfu]32"), ("f8", r"v2\.[bfu]64")])
def test_contiguous_arrays_move_128_bits_at_a_time(dtype, wide):
    x, y, wide = np.zeros(8, dtype), np.zeros(8, dtype), rf"(?:{wide}|v4\.[bu]32)"
    mapped = ptx(pk.parallel_for, 8, double, y=y, x=x)
    assert re.search(rf"st\.global\.{wide}", mapped)
    for text in (
        mapped,
        ptx(pk.parallel_reduce, 8, total, x=x),
        ptx(pk.parallel_scan, 8, running, y=y, x=x),
    ):
        assert re.search(rf"ld\.global(\.nc)?\.{wide}", text)


@needs_nvrtc
def test_reductions_and_scans_are_one_kernel_on_shuffles():
    x, y = np.zeros(8), np.zeros(8)
    for text in ptx(pk.parallel_reduce, 8, total, x=x), ptx(pk.parallel_scan, 8, running, y=y, x=x):
        assert "shfl.sync" in text
        assert text.count(".entry ") == 1
        assert not re.search(r"\b(atom|red)\.\S*\.f64", text)


@needs_nvrtc
def test_offsets_are_computed_in_32_bits():
    @pk.workunit
    def transpose(i, j, y, x):
        y[i, j] = x[j, i]

    x, y = np.zeros((8, 8)), np.zeros((8, 8))
    text = ptx(pk.parallel_for, pk.MDRangePolicy([0, 0], [8, 8]), transpose, y=y, x=x)
    assert re.search(r"(mul|mad)\.lo\.[su]32", text)
    assert not re.search(r"(mul|mad)\.lo\.[su]64|(div|rem)\.[su]64", text)


@needs_nvrtc
def test_ctrl_c_still_ends_a_wait_after_a_compile(tmp_path):
    script = """
        import os, signal, threading
        from pkport.backends.cuda import nvrtc

        signal.signal(signal.SIGINT, signal.default_int_handler)
        nvrtc.compile_with_log("__global__ void nothing() {}", "sm_90")
        reader, writer = os.pipe()
        main = threading.get_ident()
        signal.alarm(60)
        try:
            threading.Timer(0.2, signal.pthread_kill, (main, signal.SIGINT)).start()
            os.read(reader, 1)
        except KeyboardInterrupt:
            print("interrupted")
        """
    assert finish(start_script(tmp_path, script)) == "interrupted\n"
