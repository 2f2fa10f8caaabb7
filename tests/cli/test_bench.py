import pytest

import pkport as pk
from pkport.cli import workloads
from pkport.tuning import search


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(workloads, "_BUDGET", 0)
    monkeypatch.setattr(search, "_MOST_ROUNDS", 5)


def amounts(answer):
    return {row["name"]: round(1e9 * row["actual"] * row["seconds"]) for row in answer["results"]}


def test_memory_counts_the_bytes_of_each_kernel(command, compiled_space):
    pk.set_default_space(pk.Debug)
    answer = command("bench", "memory", "--size", "100", "--space", compiled_space.name, "--json")
    assert (answer["space"], answer["unit"]) == (compiled_space.name, "GB/s")
    assert amounts(answer) == {"fill": 800, "copy": 1600, "triad": 2400, "dot": 1600}


def test_flops_counts_two_for_a_multiply_add(command, parallel_space):
    answer = command("bench", "flops", "--size", "17", "--json")
    assert amounts(answer) == dict.fromkeys(["float32", "float64"], 17 * 2 * 12 * 512)


def test_matmul_is_shown_before_and_after_tuning(command, parallel_space):
    answer = command("bench", "matmul", "--size", "9", "--tune", "1", "--json")
    names = ["default", "tuned", *["NumPy"] * (parallel_space is pk.OpenMP)]
    assert amounts(answer) == dict.fromkeys(names, 2 * 9**3)
    assert pk.Schedule.from_dict(answer["results"][1]["schedule"]).order


def test_an_unknown_peak_is_called_unknown(command):
    arguments = "bench", "memory", "--size", "100", "--space", "openmp"
    _, head, fill, *_, note = command(*arguments).splitlines()
    assert "actual GB/s  theoretical GB/s" in head and fill.split()[2:4] == ["unknown"] * 2
    assert note.startswith("theoretical is unknown: ")
    row = command(*arguments, "--json")["results"][0]
    assert row["theoretical"] is row["percent_of_peak"] is None


@pytest.mark.simulated
def test_a_device_is_measured_against_its_peak(command):
    pk.set_default_space(pk.OpenMP)
    answer = command("bench", "memory", "--size", "100", "--device", "1", "--json")
    assert (answer["space"], answer["device"]) == ("Cuda", "cuda:1")
    for row in answer["results"]:
        assert row["theoretical"] == 64
        assert row["percent_of_peak"] == pytest.approx(100 * row["actual"] / 64)


def test_a_wrong_answer_is_not_timed(command, monkeypatch):
    @pk.workunit
    def forgetful(i, a, b):
        a[i] = b[i] if i else 0

    monkeypatch.setattr(workloads, "copy", forgetful)
    assert "copy kernel gave a wrong" in command("bench", "memory", "--size", "9", status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["--space", "HIP"], 2, "invalid choice: 'HIP'"),
        (["--space", "Debug"], 1, "the Debug space runs Python"),
        (["--space", "Serial", "--device", "0"], 1, "the Serial space uses none"),
        (["--device", "99"], 1, " 99: choose a number" if pk.device_count() else "NVIDIA driver"),
        (["--size", "0"], 2, "at least 1, not '0'"),
        (["--size", "1000000000"], 1, "give a smaller --size"),
        (["--tune", "many"], 2, "at least 1, not 'many'"),
    ],
)
def test_bad_options_are_explained(command, arguments, status, complaint):
    assert complaint in command("bench", "matmul", *arguments, status=status)
