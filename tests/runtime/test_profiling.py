import asyncio
import secrets
import threading
import tracemalloc

import numpy as np
import pytest
from support import load_module
from trace_format import slices

import pkport as pk
from pkport.parallel.replay import Replay
from pkport.runtime import profiles


@pk.workunit
def clear(i, x):
    x[i] = 0


def test_launches_are_counted_by_label_or_else_by_workunit(space):
    x = np.ones(10)
    pk.parallel_for(10, clear, x=x)
    with pk.profile() as profile:
        pk.parallel_for(10, clear, x=x)
        pk.parallel_for("wipe", 10, clear, x=x)
        pk.parallel_for("wipe", 10, clear, x=x)
    pk.parallel_for(10, clear, x=x)
    assert (profile.launches, profile.compiles) == (3, 0)
    heading, *rows, _ = map(str.split, str(profile).splitlines())
    assert " ".join(heading) == "label calls time (ms) GB/s compiles compiling (ms) copies"
    assert {row[0]: int(row[1]) for row in rows if row[0] != "copy"} == {"clear": 1, "wipe": 2}
    assert profile.by_label["wipe"].seconds > 0
    assert profile.by_label["wipe"].bytes == 2 * x.nbytes


def test_each_variant_counts_as_one_compile(compiled_space, tmp_path):
    source = f"@pk.workunit\ndef unseen(i, x):\n    x[i] = {secrets.randbits(60)}\n"
    unseen = load_module(tmp_path, source).unseen
    with pk.profile() as profile:
        for dtype in int, float, int, float:
            pk.parallel_for(3, unseen, x=np.zeros(3, dtype))
    assert (profile.launches, profile.compiles) == (4, 2)
    row = profile.by_label["unseen"]
    assert row.compiles == 2 and row.compile_seconds > 0


def test_a_replays_compiles_and_launches_go_to_its_steps(compiled_space, tmp_path):
    source = "@pk.workunit\ndef {}(i, x):\n    x[i] = {}\n"
    kernels = load_module(tmp_path, "".join(source.format(n, secrets.randbits(60)) for n in "ab"))
    x = pk.View([3])
    with pk.profile(tmp_path / "trace.json") as profile:
        steps = (pk.prepare(pk.parallel_for, 3, each, x=x) for each in (kernels.a, kernels.b))
        with Replay(steps) as replay, pk.region("loop"):
            replay.run(5)
            replay.run(2, non_blocking=True)
    assert [profile.by_label[name].compiles for name in "ab"] == [1, 1]
    assert [profile.by_region["loop",].by_label[name].calls for name in "ab"] == [7, 7]
    runs = [each for each in slices(tmp_path / "trace.json") if each["cat"] == "replay"]
    assert [(each["name"], each["args"]["iterations"]) for each in runs] == [
        ("replay: a, b", 5),
        ("replay: a, b", 2),
    ]


@pytest.mark.gpu
def test_copies_count_for_the_launch_that_needed_them():
    with pk.profile() as profile:
        pk.parallel_for("staged", 5, clear, x=np.ones(10))
        pk.View([4]).to_numpy()
    assert (profile.by_label["staged"].copies, profile.copies) == (2, 3)


def test_profiles_nest_and_end_at_an_exception(space):
    x = np.ones(1)
    with pk.profile() as outer:
        with pytest.raises(KeyError), pk.profile() as inner:
            pk.parallel_for(1, clear, x=x)
            raise KeyError
        pk.parallel_for(1, clear, x=x)
    assert (inner.launches, outer.launches) == (1, 2)


def test_an_empty_profile_prints():
    with pk.profile() as profile:
        pass
    assert str(profile).endswith("launches: 0, compiles: 0, copies: 0")


def test_a_launch_that_faults_is_counted_and_one_that_never_ran_is_not(compiled_space):
    with pk.profile() as profile:
        with pytest.raises(IndexError):
            pk.parallel_for("faults", 5, clear, x=pk.View([4]))
        with pytest.raises(TypeError):
            pk.parallel_for("refused", 5, clear)
    assert profile.by_label["faults"].calls == 1 and "refused" not in profile.by_label


def test_lambdas_are_told_apart_by_their_lines(space):
    first = lambda i: None
    second = lambda i: None
    with pk.profile() as profile:
        pk.parallel_for(1, first)
        pk.parallel_for(1, second)
    line = first.__code__.co_firstlineno
    assert list(profile.by_label) == [f"<lambda>:{line}", f"<lambda>:{line + 1}"]


def test_regions_nest_in_the_table_and_in_the_trace(space, tmp_path):
    x = pk.View([10])

    @pk.region("halo")
    def exchange():
        pk.parallel_for("pack", 10, clear, x=x)

    exchange()
    with pk.region("before the profile"), pk.profile(tmp_path / "trace.json") as profile:
        for _ in range(2):
            with pk.region("step"):
                exchange()
                pk.parallel_for(10, clear, x=x)
        with pytest.raises(KeyError), pk.region("fails"):
            raise KeyError
        exchange()
    step = [("step",), ("step", "halo"), ("step", "halo", "pack"), ("step", "clear")]
    found = slices(tmp_path / "trace.json")
    assert [each["path"] for each in found] == [*step * 2, ("fails",), ("halo",), ("halo", "pack")]
    assert found[2]["args"] == {"bytes": 80}
    outer, inner = profile.by_region["step",], profile.by_region["step", "halo"]
    assert outer.seconds > inner.seconds > inner.by_label["pack"].seconds > 0
    assert outer.seconds * 1e6 == pytest.approx(found[0]["dur"] + found[4]["dur"], abs=0.01)
    tree = str(profile)[str(profile).index("[step]") :].splitlines()[:4]
    assert [line.rsplit(maxsplit=3)[:2] for line in tree] == [
        ["[step]", "2"],
        ["  clear", "2"],
        ["  [halo]", "2"],
        ["    pack", "2"],
    ]


def test_a_region_needs_a_name():
    with pytest.raises(TypeError, match="a region takes a name"):
        pk.region(test_a_region_needs_a_name)


def test_each_thread_has_its_own_regions_and_no_launch_is_lost(compiled_space, tmp_path):
    def work(name):
        x = pk.View([1])
        with pk.region(name):
            for _ in range(300):
                pk.parallel_for(1, clear, x=x)

    threads = [threading.Thread(target=work, args=[name]) for name in "abc"]
    work("warm")
    with pk.profile(tmp_path / "trace.json") as profile, pk.region("main"):
        for each in threads:
            each.start()
        for each in threads:
            each.join()
    assert [profile.by_region[name,].by_label["clear"].calls for name in "abc"] == [300] * 3
    paths = [each["path"] for each in slices(tmp_path / "trace.json")]
    assert [paths.count((name, "clear")) for name in "abc"] == [300] * 3


def test_regions_of_tasks_and_generators_may_end_in_any_order():
    async def task(name):
        with pk.region(name):
            await asyncio.sleep(0)

    async def both():
        await asyncio.gather(task("a"), task("b"))

    def generator():
        with pk.region("generator"):
            yield

    with pk.profile() as profile:
        asyncio.run(both())
        next(paused := generator())
        with pk.region("inner"):
            paused.close()
        with pk.region("after"):
            pass
    assert set(profile.by_region) == {
        *((name,) for name in ("a", "b", "generator", "after")),
        ("generator", "inner"),
    }


@pytest.mark.parametrize("label", ['"},{\\', "two\nlines\x1b[2J\0", "温度 🔥 %s {0}", "\udc80"])
def test_labels_stay_text(label, tmp_path):
    x = pk.View([1])
    pk.parallel_for(1, clear, x=x)
    with pk.profile(tmp_path / "trace.json") as profile, pk.region(label):
        pk.parallel_for(label, 1, clear, x=x)
    kept = label.replace("\udc80", r"\udc80")
    assert slices(tmp_path / "trace.json")[1]["path"] == (kept, kept)
    assert profile.by_label[label].calls == 1
    lines = str(profile).split("\n")
    assert len(lines) == 8 and all(map(str.isprintable, lines))


def test_memory_stays_level_though_every_label_is_new(tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "MOST_ROWS", 20)
    x, policy = np.ones(1), pk.RangePolicy(pk.Serial, 0, 1)

    def held_after(steps):
        for step in steps:
            with pk.region(f"step {step}"), pk.region("inner"):
                pk.parallel_for(f"launch {step}", policy, clear, x=x)
        return tracemalloc.get_traced_memory()[0]

    held_after([0])
    tracemalloc.start()
    try:
        with pk.profile(tmp_path / "trace.json") as profile:
            growth = -held_after(range(1000)) + held_after(range(1000, 6000))
    finally:
        tracemalloc.stop()
    assert growth < 600_000  # one batch of the trace, at most
    assert (len(profile.by_label), profile.by_label["clear"].calls) == (21, 5980)
    assert profile.by_region["(other regions)",].calls == 5990
    assert len(slices(tmp_path / "trace.json")) == 18_000


@pytest.mark.parametrize(
    ("environment", "name"),
    [
        ({"OMPI_COMM_WORLD_RANK": "3", "SLURM_PROCID": "0"}, "t.rank3.json"),
        ({"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "4"}, "t.rank2.json"),
        ({"SLURM_PROCID": "0"}, "t.json"),
        ({"PMI_RANK": "../x"}, "t.json"),
    ],
)
def test_a_ranks_trace_has_its_number(environment, name, tmp_path, monkeypatch):
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    with pk.profile(tmp_path / "t.json"):
        pass
    assert [each.name for each in tmp_path.iterdir()] == [name]


def test_two_profiles_do_not_write_one_file(tmp_path):
    with pk.profile(tmp_path / "t.json"), pk.region("outer"):
        with pk.profile(tmp_path / "t.json") as second, pk.region("inner"):
            pass
    assert [each["name"] for each in slices(tmp_path / "t.json")] == ["outer", "inner"]
    assert [each["name"] for each in slices(second.trace.path)] == ["inner"]
