"""Twenty small kernels, replayed and launched one by one from a Python loop."""

import statistics
from typing import Any

import numpy as np
import report
import timing
from agreement import DisagreementError
from options import Options

TITLE = "Twenty kernels of 64 items, one after another (µs for all twenty)"
CONTENDERS = ("pkport",)

KERNELS, ITEMS = 20, 64
LOOP, REPLAY, SINGLY, PERSISTENT = "Python loop", "one run", "a run each time", "persistent"


def run(names: list[str], options: Options) -> dict[str, Any]:
    seconds = measure(options)
    ratio = seconds[LOOP] / seconds[REPLAY]
    target = report.target("The loop's time over the replay's", ratio, "at least", 5)
    return {"seconds": seconds, "targets": [target]}


def measure(options: Options) -> dict[str, float]:
    import pkport as pk

    # Each reads another item's element, so that the graph cannot merge them into one.
    @pk.workunit
    def blend(i, out, x, weight):
        out[i] = 0.5 * out[i] + weight * x[len(x) - 1 - i]

    @pk.workunit
    def clamp(i, out, x, weight):
        out[i] = min(x[len(x) - 1 - i] + weight, 2.0)

    iterations = 3 if options.quick else 200
    space = pk.ExecutionSpace(options.space)
    start = np.linspace(0.0, 1.0, ITEMS)
    views = [pk.View([ITEMS], space=pk.get_default_memory_space(space)) for _ in range(KERNELS)]
    policy = pk.RangePolicy(space, 0, ITEMS)
    launches = [
        pk.prepare(
            pk.parallel_for, policy, (blend, clamp)[k % 2], out=view, x=views[k - 1], weight=k / 64
        )
        for k, view in enumerate(views)
    ]
    with pk.Graph() as graph:
        for launch in launches:
            launch()
    replay = graph.launch()
    assert graph.schedule().count("kernel ") == KERNELS

    def loop() -> None:
        for _ in range(iterations):
            for launch in launches:
                launch()
        pk.fence()

    def one_at_a_time() -> None:
        for _ in range(iterations):
            replay.run()

    calls = {
        LOOP: loop,
        REPLAY: lambda: replay.run(iterations),
        SINGLY: one_at_a_time,
    }
    if space is pk.Cuda:
        persistent = graph.launch(persistent=True)
        calls[PERSISTENT] = lambda: persistent.run(iterations)

    answers = []
    for name, call in calls.items():
        for view in views:
            view.from_numpy(start)
        call()
        answers.append([view.to_numpy().copy() for view in views])
        if not np.array_equal(answers[-1], answers[0]):
            raise DisagreementError(f"replay: {name} differs from the Python loop")

    seconds = {}
    for name, rounds in timing.alternate(calls, options.rounds, options.quick).items():
        seconds[name] = statistics.median(rounds) / iterations
        report.row(name, [timing.summary(rounds, 1e6 / iterations, 3)])
    return seconds
