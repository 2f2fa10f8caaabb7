"""Blocks see each other's writes late and start out of order, as they may on a GPU."""

import numpy as np
import pytest
from standin import harness
from standin.harness import DriverError

pytestmark = pytest.mark.simulated
gpu = harness.gpu

FENCE = "__threadfence();"
# The last block to come adds up what the others have left.
HAND_OVER = """KERNEL(k) {{
    {kind}* parts = ARG({kind}, 1);
    parts[blockIdx.x] = 1;
    {release}
    if (atomicAdd(ARG(int, 2), 1) < gridDim.x - 1) return;
    {acquire}
    for (int block = 0; block < gridDim.x; ++block) *ARG(int, 0) += parts[block];
}}"""
# Each block waits for the count of the one before. The `asm` keeps the load inside its loop.
CHAIN = """KERNEL(k) {{
    int* counts = ARG(int, 0);
    const int place = {place};
    int before = 0;
    while (place && !before) {{
        asm volatile("ld{load}.s32 %0, [%1];" : "=r"(before) : "l"(counts + place - 1));
    }}
    ((volatile int*)counts)[place] = before + 1;
}}"""
TICKET = "atomicAdd(ARG(int, 1), 1)"


def hand_over(gpu, release, acquire, kind="int"):
    source = HAND_OVER.format(kind=kind, release=release, acquire=acquire)
    total, parts, arrived = (np.zeros(size, np.int32) for size in (1, 24, 1))
    return gpu.run(source, total, parts, arrived, grid=24)[0]


def chain(gpu, place, load):
    counts, tickets = np.zeros(100, np.int32), np.zeros(1, np.int32)
    return gpu.run(CHAIN.format(place=place, load=load), counts, tickets, grid=100)


@pytest.mark.parametrize("kind", ["char", "int", "volatile int"])
def test_a_pair_of_fences_hands_writes_to_another_block(gpu, kind):
    assert hand_over(gpu, FENCE, FENCE, kind) == 24


@pytest.mark.parametrize("kind", ["int", "volatile int"])
@pytest.mark.parametrize(
    ("release", "acquire"), [("", ""), (FENCE, ""), ("", FENCE), ("__threadfence_block();", FENCE)]
)
def test_with_less_than_that_some_writes_are_missed(gpu, release, acquire, kind):
    assert hand_over(gpu, release, acquire, kind) < 24


def test_an_acquiring_load_sees_what_came_before_a_releasing_store(gpu):
    source = """KERNEL(k) {
        int *data = ARG(int, 0), *flag = ARG(int, 1), is_set = 0;
        if (blockIdx.x) {
            data[0] = 7;
            asm volatile("st.release.gpu.s32 [%0], 1;" :: "l"(flag) : "memory");
            return;
        }
        while (!is_set) {
            asm volatile("ld.acquire.gpu.s32 %0, [%1];" : "=r"(is_set) : "l"(flag) : "memory");
        }
        data[2] = data[0];
    }"""
    assert gpu.run(source, np.zeros(3, np.int32), np.zeros(1, np.int32), grid=2)[2] == 7


def test_a_block_sees_its_own_writes_beside_those_of_others(gpu):
    source = """KERNEL(k) {
        volatile char* bytes = ARG(char, 1);
        bytes[blockIdx.x] = blockIdx.x;
        __nanosleep(1);
        ARG(int, 0)[blockIdx.x] = bytes[blockIdx.x];
    }"""
    out = gpu.run(source, np.zeros(16, np.int32), np.full(16, 99, np.int8), grid=16)
    assert out.tolist() == list(range(16))


@pytest.mark.parametrize("load", [".volatile", ".relaxed.gpu"])
def test_a_block_may_poll_for_one_that_took_an_earlier_ticket(gpu, load):
    assert chain(gpu, TICKET, load).tolist() == list(range(1, 101))


@pytest.mark.parametrize(
    ("place", "load"),
    [(TICKET, ""), ("blockIdx.x", ".volatile"), ("gridDim.x - 1 - blockIdx.x", ".volatile")],
    ids=["with plain loads", "for a lower block", "for a higher block"],
)
def test_any_other_polling_is_reported_as_endless(gpu, capfd, place, load):
    with pytest.raises(DriverError, match="LAUNCH_FAILED"):
        chain(gpu, place, load)
    assert "waits for a write that it will never see" in capfd.readouterr().err


def test_a_long_loop_that_only_reads_is_not_taken_for_endless(gpu):
    source = """KERNEL(k) {
        int total = 0;
        for (int step = 0; step < 100000; ++step) total += *(volatile int*)ARG(int, 0);
        *ARG(int, 0) = total;
    }"""
    assert gpu.run(source, np.ones(1, np.int32))[0] == 100_000
