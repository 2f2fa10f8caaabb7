"""The public faces of the runtime and of the IR."""

import numpy as np
import pytest

import pkport as pk
from pkport.lowlevel import ir
from pkport.lowlevel.runtime import Buffer, Function

SOURCE = """
extern "C" %s void scale(double* x, long long n, float factor, double shift) {
    for (long long k = 0; k < n; ++k) x[k] = factor * x[k] + shift;
}
"""


def source_for(space):
    if space is pk.OpenCL:
        plain = SOURCE.replace('extern "C" ', "").replace("long long", "long") % "__kernel"
        return plain.replace("double* x", "__global double* x")
    return SOURCE % ("__global__" if space is pk.Cuda else "")


def test_compiled_c_runs_on_buffers_and_numbers(parallel_space):
    buffer = Buffer(24, parallel_space)
    assert buffer.read(pk.float64).tolist() == [0, 0, 0]
    buffer.copy_in(np.arange(6.0)[::2])
    Function(source_for(parallel_space), "scale", parallel_space)(buffer, 3, pk.float32(1.5), 0.25)
    assert buffer.read(pk.float64).tolist() == [0.25, 3.25, 6.25]


def test_misuse_of_the_runtime_is_named(parallel_space):
    source, buffer = source_for(parallel_space), Buffer(6, parallel_space)
    function = Function(source, "scale", parallel_space)
    for kind, text, call in [
        (ValueError, "negative", lambda: Buffer(-1)),
        (ValueError, "3 bytes do not fit", lambda: buffer.copy_in(b"abc")),
        (ValueError, "no whole number", lambda: buffer.read(pk.int32)),
        (pk.CompilerError, "named 'other'", lambda: Function(source, "other", parallel_space)),
        (pk.CompilerError, "error", lambda: Function("no C", "scale", parallel_space)),
        (TypeError, "Buffers and real numbers", lambda: function(np.ones(3))),
        (ValueError, "blocks", lambda: function(buffer, 0, pk.float32(0), 0.0, blocks=0)),
    ]:
        with pytest.raises(kind, match=text):
            call()


@pytest.mark.gpu
def test_each_thread_of_each_block_runs_a_gpu_function():
    source = (
        'extern "C" __global__ void f(int* x) { x[blockIdx.x * 3 + threadIdx.x] = threadIdx.x; }'
    )
    if (space := pk.get_default_space()) is pk.OpenCL:
        source = "__kernel void f(__global int* x) { x[get_global_id(0)] = get_local_id(0); }"
    function = Function(source, "f", space)
    function(buffer := Buffer(24, space), blocks=2, threads=3)
    assert buffer.read(pk.int32).tolist() == [0, 1, 2] * 2
    with pytest.raises(pk.DeviceError, match="a buffer is on cpu"):
        function(Buffer(24))


@ir.kernel
def large_sums(i, out, x, least):
    k, term, total = ir.Var("k", pk.int64), ir.Var("term", x.dtype), ir.Var("total", pk.float64)
    add = ir.If(ir.call("greater", term, least), (ir.Assign(total, ir.call("add", total, term)),))
    yield ir.For(k, ir.const(0), ir.Extent(x, 1), ir.const(1), (ir.Load(term, x, (i, k)), add))
    yield ir.Store(out, (i,), ir.call("multiply", total, 2))


def test_a_kernel_built_by_hand_runs_with_its_indexes_checked(compiled_space):
    x, out = np.arange(6, dtype=np.float32).reshape(2, 3), pk.zeros((2,))
    launch = pk.prepare(pk.parallel_for, 2, large_sums, least=1, x=x, out=out)
    launch()
    assert out.tolist() == [4, 24] and "total" in launch.source()
    with pytest.raises(IndexError, match="index 2 is out of bounds for axis 0 of 'x'"):
        pk.parallel_for(3, large_sums, least=1, x=x, out=out)
        pk.fence()


@pytest.mark.parametrize(
    ("kind", "text", "body"),
    [
        (ir.InvalidKernelError, "int64 where float64", lambda i, x: [ir.Store(x, (i,), i)]),
        (TypeError, "no expression", lambda i, x: [ir.Store(x, (i,), 1.0)]),
        (TypeError, "must give statements", lambda i, x: [i]),
        (TypeError, "Load an array's element", lambda i, x: [ir.call("exp", x)]),
        (ValueError, "no elementwise function", lambda i, x: [ir.call("sum", i)]),
        (TypeError, "missing a required argument: 'y'", lambda i, y: []),
    ],
)
def test_a_slip_in_a_kernel_is_named(kind, text, body):
    with pytest.raises(kind, match=text):
        pk.parallel_for(pk.RangePolicy(pk.OpenMP, 0, 1), ir.kernel(body), x=np.ones(1))


def test_a_kernel_built_by_hand_is_for_compiled_loops_alone():
    with pytest.raises(TypeError, match="no Python for Debug"):
        pk.parallel_for(pk.RangePolicy(pk.Debug, 0, 1), large_sums)
    with pytest.raises(TypeError, match="only in a parallel_for"):
        pk.parallel_reduce(pk.RangePolicy(pk.OpenMP, 0, 1), large_sums)
