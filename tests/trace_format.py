"""Reads a trace, holding it to the rules of the Trace Event Format that Perfetto depends on."""

import json
from collections import defaultdict


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def events(path):
    found = json.loads(path.read_text("ascii"), parse_constant=refuse)["traceEvents"]
    for each in found:
        assert each["ph"] in ("M", "X")
        assert type(each["pid"]) is type(each["tid"]) is int and type(each["args"]) is dict
        each["name"].encode()  # no half of a surrogate pair
        if each["ph"] == "M":
            assert each["name"] in ("process_name", "thread_name") and each["args"]["name"]
    return found


def slices(path):
    """In order of time, each with the `path` of names down to it. A thread's must nest."""
    found = [each for each in events(path) if each["ph"] == "X"]
    found.sort(key=lambda each: (each["ts"], -each["dur"]))
    stacks = defaultdict(list)
    for each in found:
        stack, end = stacks[each["pid"], each["tid"]], each["ts"] + each["dur"]
        while stack and stack[-1][1] <= each["ts"]:
            stack.pop()
        assert each["dur"] >= 0 and (not stack or end <= stack[-1][1])
        stack.append((each["name"], end))
        each["path"] = tuple(name for name, _ in stack)
    return found
