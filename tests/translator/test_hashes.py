"""64-bit hashes and generators, masked as Python programmers write them, give Python's values."""

import numpy as np
import pytest
from translator.oracle import same_as_python, workunit

import pkport as pk

PREAMBLE = """
    MASK = (1 << 64) - 1
    MOD = 2**64
    GOLDEN = 0x9E3779B97F4A7C15
    PRIMES = (0x9E3779B185EBCA87, 0x165667B19E3779F9, 0xC2B2AE3D27D4EB4F)

    @pk.function
    def mix(z: int) -> int:
        z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & MASK
        z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & MASK
        return z ^ (z >> 31)

    @pk.function
    def rotl(x, k, mask=0xFFFFFFFFFFFFFFFF):
        return ((x << k) | (x >> (64 - k))) & mask
"""

HASHES = {
    "lcg": """
        h = i - 5
        for _ in range(5):
            h = (h * 6364136223846793005 + 1442695040888963407) & 0xFFFFFFFFFFFFFFFF
    """,
    "spellings of the mask": """
        x, mask = i * 6364136223846793005, 2**64 - 1
        y = x
        y &= MASK
        h = (mask & x) >> 1 ^ x % 2**64 >> 2 ^ x % MOD >> 3 ^ y >> 4 ^ (x & (MOD - 1)) >> 5
        h ^= (x & 0xFFFFFFFF00000000) >> 6 ^ (x & 1 << 63) >> 7 ^ (~i & MASK) >> 8
        h ^= (i ^ GOLDEN) >> 9 ^ (i + GOLDEN) >> 10
    """,
    "splitmix64": """
        state, h = i * 6364136223846793005, 0
        for _ in range(3):
            state = (state + GOLDEN) & MASK
            h ^= mix(state)
    """,
    "xorshift": """
        h = i + 88172645463325252
        while h % 5:
            h ^= (h << 13) & MASK
            h ^= h >> 7
            h ^= h << 17
            h &= MASK
    """,
    "fnv": """
        h = 0xCBF29CE484222325
        for byte in data[i : i + 9]:
            h ^= int(byte)
            h = h * 0x100000001B3 % (1 << 64)
    """,
    "murmur": """
        h = (i * 0x87C37B91114253D5) & MASK
        h = rotl(h, 31) ^ i * 6364136223846793005 & MASK
        h ^= h >> 33
        h = h * PRIMES[i % 3] & MASK
        h ^= h >> (i + 20)
    """,
    "pcg": """
        old = (GOLDEN * (i + 1) + 1) & MASK
        shifted, rot = (((old >> 18) ^ old) >> 27) & 0xFFFFFFFF, old >> 59
        low = ((shifted >> rot) | (shifted << ((-rot) & 31))) & 0xFFFFFFFF
        h = (old >> 32) << 32 | low
    """,
    "xoshiro": """
        s = [i + 1, GOLDEN, 3, 4]
        for _ in range(6):
            h, t = rotl(s[1] * 5 & MASK, 7) * 9 & MASK, s[1] << 17 & MASK
            s[2] ^= s[0]
            s[3] ^= s[1]
            s[1] ^= s[2]
            s[0] ^= s[3]
            s[2] ^= t
            s[3] = rotl(s[3], 45)
    """,
    "branches": """
        h = mix(i + 1) if i % 2 else i
        if i % 3:
            h = max(h, int(mix(i + 7)))
    """,
}
USES = """
    whole[i] = h
    parts[i, 0], parts[i, 1], parts[i, 2] = h >> 33, h % 1000 - 500, 2 * (h & 1) - 1
    parts[i, 3], parts[i, 4], parts[i, 5] = h > 2**63, h // 3, data[h % len(data)]
    parts[i, 6], parts[i, 7] = h - 2**63, (h >> 32) * (h & 0xFFFFFFFF) >> 32
    reals[i, 0], reals[i, 1], reals[i, 2] = h / 2**64, (h >> 11) * 2.0**-53, float(h)
    reals[i, 3], reals[i, 4], reals[i, 5] = (h >> 32) - 2**31, -(h >> 8), math.sqrt(h)
"""


@pytest.mark.parametrize("name", HASHES)
def test_a_hash_and_its_uses_are_pythons(name, space, tmp_path):
    body = HASHES[name].replace("\n    ", "\n") + USES
    kernel = workunit(tmp_path, "i, data, whole, parts, reals", body, PREAMBLE)
    same_as_python(
        kernel,
        data=np.arange(200, 255, dtype=np.uint8),
        whole=np.zeros(43, np.uint64),
        parts=np.zeros((43, 8), int),
        reals=np.zeros((43, 6)),
    )


def test_a_hash_takes_in_numpys_bytes_and_can_be_reduced(space):
    @pk.workunit
    def checksum(i, acc, data):
        h = 0xCBF29CE484222325
        for byte in data[i]:
            h = (h ^ byte) * 0x100000001B3 & 0xFFFFFFFFFFFFFFFF
        acc = max(acc, h)

    def fnv(row):
        h = 0xCBF29CE484222325
        for byte in row:
            h = (h ^ byte) * 0x100000001B3 % 2**64
        return h

    data = np.arange(60, dtype=np.uint8).reshape(20, 3)
    assert pk.parallel_reduce(20, checksum, data=data) == max(map(fnv, data.tolist()))


def test_a_negative_number_is_not_taken_for_an_unsigned_one(space):
    @pk.workunit
    def greatest(i, out):
        best = -1
        for k in range(3):
            if (h := k * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF) > best:
                best = h
        out[i] = best

    with pytest.raises(TypeError, match="'best' holds either a negative int or an unsigned one"):
        pk.parallel_for(1, greatest, out=np.zeros(1))
    with pytest.raises(OverflowError):
        pk.parallel_reduce(1, lambda i, acc: acc + (~i & 0xFFFFFFFFFFFFFFFF) // (i - 2))


@pytest.mark.parametrize(
    "difference",
    [
        "high - low",
        "(low - i * 10**9) / 2",
        "abs(low - 2**32 * i) % 1000",
        "(h >> 11) + -i * 2**48",
        "(i - 20) * (h >> 20)",
        "low * 0xD2511F53 >> 32",
    ],
)
def test_arithmetic_on_parts_of_a_hash_may_go_negative(space, tmp_path, difference):
    body = f"""
        h = i * 6364136223846793005 & 0xFFFFFFFFFFFFFFFF
        high, low = h >> 32 & 0xFFFFFFFF, h & 0xFFFFFFFF
        out[i] = {difference}
    """
    same_as_python(workunit(tmp_path, "i, out", body), out=np.zeros(43))
