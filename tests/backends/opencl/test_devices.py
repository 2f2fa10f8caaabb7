"""What is particular to OpenCL's devices, their memory and their drivers."""

import numpy as np
import pytest
from backends.gpu import kit
from backends.gpu.kit import FIRST, add_one, on_gpu
from support import assert_same, load_module

import pkport as pk
from pkport import _core
from pkport.backends.opencl import devices
from pkport.views.view import share

pytestmark = pytest.mark.opencl

ADD = "print(pk.sum(pk.ones(4)), pk.ones(1).device)"


def test_a_cpu_is_never_taken_silently(tmp_path):
    if not devices.is_cpu(devices.numbered(0)):
        pytest.skip("there is a GPU")
    status, output, errors = kit.outcome(tmp_path, ADD, PKPORT_OPENCL_DEVICES=None)
    assert (status, output) == (0, "4.0 opencl:0\n")
    assert errors.count("OpenCL offers no GPU here") == 1
    assert kit.outcome(tmp_path, ADD, PKPORT_OPENCL_DEVICES="CPU") == (0, output, "")
    maker = devices.numbered(0).platform.name
    _, _, errors = kit.outcome(tmp_path, ADD, PKPORT_OPENCL_DEVICES=maker)
    assert f"no GPU with {maker!r} in its name" in errors


def test_a_team_whose_lists_would_overflow_a_cpus_stack_is_refused():
    @pk.workunit
    def keep(team, out):
        own, kept = team.team_rank(), [0.0] * 1024
        for k in range(1024):
            kept[k] = k + own
        team.team_barrier()
        out[own] = kept[own]

    if not devices.is_cpu(devices.numbered(0)):
        pytest.skip("there is a GPU")
    out = pk.zeros(1024)
    with pytest.raises(ValueError, match=r"at most 64 threads"):
        pk.parallel_for(pk.TeamPolicy(1, 1024), keep, out=out)
    pk.parallel_for(pk.TeamPolicy(1, 64), keep, out=out)
    assert_same(out[:64], 2.0 * np.arange(64))


def test_a_name_that_no_device_has_is_refused_with_those_that_there_are(tmp_path):
    status, _, errors = kit.outcome(tmp_path, ADD, PKPORT_OPENCL_DEVICES="Abacus")
    assert status == 1
    assert "OpenCLError: PKPORT_OPENCL_DEVICES is 'Abacus'" in errors
    assert devices.numbered(0).name.strip() in errors


def test_the_space_can_be_named_while_the_default_is_the_hosts():
    pk.set_default_space(pk.OpenMP)
    last = pk.device_count(pk.OpenCL) - 1
    pk.set_device(last, pk.OpenCL)
    x = pk.View([3], space=pk.OpenCLSpace)
    pk.parallel_for(pk.RangePolicy(pk.OpenCL, 0, 3), add_one, x=x)
    assert (x.device.index, pk.get_device(pk.OpenCL), list(x)) == (last, last, [1, 1, 1])
    pk.set_device(0, pk.OpenCL)


def test_a_view_of_another_back_end_is_refused():
    on_cuda = _core.DeviceArray(4096, 10, (4,), (8,), pk.Device(0, "cuda").code, True, None)
    with pytest.raises(
        pk.DeviceError, match=r"'x' is on GPU 0, and .*pk\.Cuda.*to_device\('opencl:0'\)"
    ):
        pk.parallel_for(4, add_one, x=share(on_cuda))


def test_exhausted_memory_is_named_and_the_device_still_works(monkeypatch):
    with pytest.raises(MemoryError, match=r"OpenCL device 0 cannot hold .* Split the array"):
        pk.View([2**40])
    queue, held = FIRST.queue(), []
    monkeypatch.setattr(queue, "_capacity", queue._pool.active_bytes + 2**22)
    with pytest.raises(MemoryError, match=r"OpenCL device 0 is out of memory.*Delete Views"):
        held += (pk.View([2**17]) for _ in range(1000))
    held.clear()
    assert pk.sum(pk.ones(2**17)) == 2**17


def test_views_that_are_dropped_give_their_memory_back():
    pool = FIRST.queue()._pool
    pk.sum(pk.ones(10_000) + 1)
    before = pool.active_bytes
    for _ in range(50):
        pk.sum(pk.ones(10_000) + 1)
    assert pool.active_bytes <= before


def test_a_second_process_builds_no_source(tmp_path):
    source = """
        with pk.profile() as profile:
            pk.parallel_for(4, kit.add_one, x=np.zeros(4))
        print(profile.compiles)
    """
    counts = [kit.run(tmp_path, source, PKPORT_CACHE_DIR=tmp_path / "cache") for _ in range(2)]
    assert counts == ["1\n", "0\n"]


def test_a_forked_child_is_refused_and_the_parent_goes_on(tmp_path):
    source = """
        x = pk.ones(4)
        pk.parallel_for(4, kit.add_one, x=x)
        if not (child := os.fork()):
            for use in lambda: pk.parallel_for(4, kit.add_one, x=x), lambda: pk.ones(4), x.tolist:
                try:
                    use()
                except pk.OpenCLError as error:
                    print("spawn" in str(error), flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        print(pk.sum(x))
    """
    assert kit.run(tmp_path, source).split() == ["True"] * 3 + ["8.0"]


def test_what_needs_cuda_says_so():
    with pytest.raises(NotImplementedError, match=r"inv on a GPU needs CuPy.*to_device\('cpu'\)"):
        pk.linalg.inv(pk.eye(2))
    with pytest.raises(BufferError, match=r"to_device\('cpu'\)"):
        pk.ones(2).__dlpack__()
    assert_same(np.from_dlpack(pk.ones(2), device="cpu"), np.ones(2))
    with pytest.raises(ValueError, match="has no streams"):
        pk.ExecutionSpaceInstance(pk.OpenCL, "new")
    with pytest.raises(ValueError, match="arch is for the Cuda space"):
        pk.prepare(pk.parallel_for, 4, add_one, x=pk.ones(4)).binary(arch="gfx90a")


def test_an_array_of_pyopencl_is_refused_with_the_remedy():
    import pyopencl
    import pyopencl.array

    context = pyopencl.Context([devices.numbered(0)])
    queue = pyopencl.CommandQueue(context)
    x = pyopencl.array.to_device(queue, np.zeros(4))
    for use in lambda: pk.asarray(x), lambda: pk.parallel_for(4, add_one, x=x):
        with pytest.raises(TypeError, match=r"PyOpenCL array.*\.get\(\)"):
            use()


@pytest.mark.parametrize("count", [25, 120, 121])
def test_more_words_than_fit_in_arguments_go_in_a_buffer(tmp_path, count):
    names = [f"x{k}" for k in range(count)]
    terms = " + ".join(f"{name}[i, 1]" for name in names)
    source = f"@pk.workunit\ndef add(i, acc, {', '.join(names)}):\n    acc += {terms}"
    arrays = {name: on_gpu(np.full((3000, 2), k)) for k, name in enumerate(names)}
    launch = pk.prepare(pk.parallel_reduce, 3000, load_module(tmp_path, source).add, **arrays)
    if count > 120:
        with pytest.raises(pk.TranslationError, match="uses 121 Views"):
            launch()
    else:
        assert launch() == 3000 * sum(range(count))


def test_teams_that_run_at_once_share_no_local_memory():
    values = np.random.default_rng(0).integers(-99, 99, (20_000, 40))
    assert_same(pk.min(on_gpu(values), axis=1), values.min(axis=1))
