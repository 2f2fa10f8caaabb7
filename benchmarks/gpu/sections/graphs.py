"""Twenty small kernels: launched one by one, as a graph, and as one persistent kernel."""

from typing import Any

from options import Options
from sections import replay

from gpu import contenders, verdicts

TITLE = replay.TITLE
CONTENDERS = replay.CONTENDERS


def run(names: list[str], options: Options) -> dict[str, Any]:
    seconds = replay.measure(options) if contenders.usable(names) else {}
    targets = [
        verdicts.target(
            f"The loop's time over {name}",
            seconds[replay.LOOP] / seconds[key] if seconds else None,
            "at least",
            5,
        )
        for name, key in (("the graph's", replay.REPLAY), ("the kernel's", replay.PERSISTENT))
    ]
    return {"seconds": seconds, "targets": targets}
