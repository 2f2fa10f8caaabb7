"""What the PTX assembler says of each kernel's registers and local memory. It needs no GPU."""

import re
from typing import Any

import report
from options import Options
from problems import PROBLEMS

TITLE = "ptxas's report for sm_90 (spills and local memory in bytes)"
CONTENDERS = ("pkport",)


def run(names: list[str], options: Options) -> dict[str, Any]:
    usage = {}
    report.row("", ["registers", "spills", "local memory"])
    for kernel in options.kernels:
        usage[kernel] = _parse(_log(kernel))
        report.row(kernel, map(str, usage[kernel].values()))
    targets = [
        report.target(measure, sum(each[key] for each in usage.values()), "at most", 0)
        for key, measure in {"spills": "Bytes spilled", "local": "Bytes of local memory"}.items()
    ]
    return {"usage": usage, "targets": targets}


def _log(kernel: str) -> str:
    # Imported here, since the CPU benchmark may run without pkport.
    import pkport as pk
    from gpu.launches import ARCHITECTURE, prepared
    from pkport.backends.cuda.nvrtc import compile_with_log

    problem = PROBLEMS[kernel]
    source = prepared(kernel, problem.arguments(problem.quick_size)).source(pk.Cuda)
    return compile_with_log(source, ARCHITECTURE, "--ptxas-options=-v")[1]


def _parse(log: str) -> dict[str, int]:
    """The functions that a kernel calls have lines of their own, which count too."""

    def numbers(pattern: str) -> list[int]:
        if not (found := re.findall(pattern, log)):
            raise ValueError(f"ptxas's report has nothing like '{pattern}':\n{log}")
        return [int(number) for number in found]

    return {
        "registers": max(numbers(r"Used (\d+) registers")),
        "spills": sum(numbers(r"(\d+) bytes spill (?:stores|loads)")),
        "local": sum(numbers(r"(\d+) bytes (?:stack frame|lmem)")),
    }
