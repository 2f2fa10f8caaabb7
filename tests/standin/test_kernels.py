"""Kernels whose threads work together, and the state spaces that they use."""

import numpy as np
import pytest
from standin import harness

pytestmark = pytest.mark.simulated
gpu = harness.gpu


def test_warp_operations_and_barrier_reductions(gpu):
    lane = np.arange(64) % 32
    thread = np.arange(64)
    expected = {
        "__shfl_down_sync(~0u, T, 3, 8)": np.where(lane % 8 < 5, thread + 3, thread),
        "__shfl_xor_sync(~0u, (double)T, 5)": thread ^ 5,
        "__shfl_sync(~0u, T, 2, 16)": thread // 16 * 16 + 2,
        "__ballot_sync(~0u, T % 2)": 0xAAAAAAAA,
        "__any_sync(~0u, T == 40)": thread // 32,
        "__all_sync(~0u, T != 3)": thread // 32,
        "__match_any_sync(~0u, (u64)(T / 16) << 40)": 0xFFFF << lane // 16 * 16,
        "__match_all_sync(~0u, T / 32, &same) & same": 1,
        "__reduce_add_sync(~0u, T % 32)": 496,
        "-__reduce_min_sync(~0u, 5 - (int)T % 32)": 26,
        "T % 32 < 4 ? __reduce_or_sync(15, 1 << T % 32) : 0": np.where(lane < 4, 15, 0),
        "T % 2 ? __activemask() : 0": lane % 2 * 0xAAAAAAAA,
        "__syncthreads_count(T < 9)": 9,
        "__syncthreads_and(T < 9)": 0,
        "__syncthreads_or(T < 9)": 1,
        "(s[T] = T, __syncwarp(), s[T ^ 1])": thread ^ 1,
        "clock64() > 0": 1,
    }
    body = "".join(f"ARG(u32, 0)[{row} * 64 + T] = {text};\n" for row, text in enumerate(expected))
    source = f"KERNEL(k) {{ __shared__ int s[64]; int same; {body} }}"
    out = gpu.run(source, np.zeros((len(expected), 64), np.uint32), block=64)
    for (text, values), row in zip(expected.items(), out, strict=True):
        np.testing.assert_array_equal(row, values, err_msg=text)


def test_atomics_of_every_width(gpu):
    source = """struct alignas(16) Pair { u64 a, b; };
    KERNEL(k) {
        u64* out = ARG(u64, 0);
        Pair seen{0, 0}, old;
        do {
            old = seen;
            seen = atomicCAS((Pair*)out, old, Pair{old.a + 1, old.b + 2});
        } while (seen.a != old.a);
        unsigned short guess = 0, was;
        auto narrow = (unsigned short*)(out + 2);
        while ((was = atomicCAS(narrow, guess, guess + 1)) != guess) guess = was;
        atomicAdd_system(out + 3, 1ull << 32);
        atomicMax((i64*)out + 4, (i64)I - 5);
        atomicInc((u32*)(out + 5), 99);
        atomicOr(out + 6, 1ull << I % 8);
        atomicAdd(ARG(double, 1), 0.5);
        atomicAdd(ARG(float, 2), 0.25f);
    }"""
    double, single = np.zeros(1), np.zeros(1, np.float32)
    out = gpu.run(source, np.zeros(7, np.uint64), double, single, grid=4, block=64)
    assert out.tolist() == [256, 512, 256, 256 << 32, 250, 56, 255]
    assert (double[0], single[0]) == (128, 64)


@pytest.mark.parametrize("place", ["ARG(int, 0)", "s"])
def test_a_spin_lock_guards_a_plain_update(gpu, place):
    source = f"""KERNEL(k) {{
        __shared__ int s[2];
        if (T < 2) s[T] = 0;
        __syncthreads();
        int* cell = {place};
        while (atomicCAS(cell + 1, 0, 1));
        __threadfence();
        ++*cell;
        __threadfence();
        atomicExch(cell + 1, 0);
        __syncthreads();
        if (T == 0) *ARG(int, 0) = *cell;
    }}"""
    assert gpu.run(source, np.zeros(2, np.int32), block=200)[0] == 200


def test_an_update_that_is_not_atomic_gets_lost(gpu):
    assert gpu.run("KERNEL(k) { ++*ARG(int, 0); }", np.zeros(1, np.int32), block=256)[0] < 256


def test_blocks_and_threads_run_out_of_order(gpu):
    source = "KERNEL(k) { ARG(int, 0)[I] = atomicAdd(ARG(int, 1), 1); }"
    for shape in ({"grid": 32}, {"block": 32}):
        order = gpu.run(source, np.zeros(32, np.int32), np.zeros(1, np.int32), **shape).tolist()
        assert order != sorted(order) == list(range(32))


def test_calls_tables_and_generic_pointers(gpu, capfd):
    source = """
    __constant__ int constants[3] = {1, 2, 3};
    __device__ int table[2] = {10, 20};
    __device__ int* pointers[2] = {table, table + 1};
    __device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
    __device__ __noinline__ int2 probe(const int* p) {
        return {*p, (int)(__isGlobal(p) + 2 * __isShared(p) + 4 * __isLocal(p))};
    }
    KERNEL(k) {
        extern __shared__ int dynamic[];
        int* out = ARG(int, 0);
        int one = __ldg(ARG(int, 1)), local[5];
        for (int i = 0; i < 5; ++i) local[i] = i * 7 * one;
        dynamic[one] = 33;
        int2 a = probe(pointers[one]), b = probe(dynamic + one), c = probe(local + one);
        *(int4*)out = {a.x, a.y, b.x, b.y};
        __stcs((int2*)out + 2, c);
        out[6] = constants[one] + probe(constants + 2).x;
        out[7] = fib(10 * one);
        printf("%d %s %.1f %lld%%\\n", one, "and", 2.5, 1ll << 40);
    }"""
    out = gpu.run(source, np.zeros(8, np.int32), np.ones(1, np.int32), shared=8)
    assert out.tolist() == [20, 1, 33, 2, 7, 4, 5, 55]
    assert capfd.readouterr().out == f"1 and 2.5 {2**40}%\n"


def test_three_dimensions_and_separate_parameters(gpu):
    source = """extern "C" __global__ void k(char bias, int* out) {
        int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        int i = ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + T;
        out[i] = i + bias;
    }"""
    out = np.zeros(720, np.int32)
    bias, address = np.array([-3], np.int8), np.array([gpu.upload(out)])
    parameters = np.array([bias.ctypes.data, address.ctypes.data])
    gpu.call("cuLaunchKernel", gpu.kernel(source), 2, 3, 2, 5, 4, 3, 0, 0, parameters, 0)
    np.testing.assert_array_equal(gpu.download(int(address[0]), out), np.arange(720) - 3)
