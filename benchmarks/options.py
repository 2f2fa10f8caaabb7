"""The command line."""

import argparse
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from problems import PROBLEMS


@dataclass(frozen=True)
class Options:
    space: str
    kernels: list[str]
    contenders: list[str]
    sections: list[str]
    calls: str
    sizes: list[int]
    rounds: int
    quick: bool
    json: Path | None

    def among(self, *names: str) -> list[str]:
        """Return those of these contenders that were chosen."""
        return [name for name in names if name in self.contenders]


def parse_options(
    contenders: Mapping[str, Collection[str]], sections: Mapping[str, Collection[str]]
) -> Options:
    """Both arguments list, for each space, the names that may be chosen."""
    first = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    first.add_argument(
        "--space",
        choices=list(sections),
        default="OpenMP",
        help="it decides the contenders and the sections (default: OpenMP)",
    )
    space = first.parse_known_args()[0].space
    parser = argparse.ArgumentParser(
        description="Compare pkport with C++ (OpenMP and serial), Numba, Taichi and Warp or, "
        "on a GPU, with CUDA C++, CuPy, numba-cuda and PyTorch, or with OpenCL C.",
        epilog="OMP_NUM_THREADS sets every contender's threads, CXX the C++ compiler "
        "(PKPORT_CXX only pkport's), and "
        "CUDA_VISIBLE_DEVICES the GPU.",
        parents=[first],
        allow_abbrev=False,
    )
    lists = {
        "--kernels": PROBLEMS,
        "--contenders": contenders[space],
        "--sections": sections[space],
    }
    for flag, known in lists.items():
        parser.add_argument(
            flag,
            type=partial(_names, known),
            default=list(known),
            metavar="A,B",
            help=f"any of {', '.join(known)} (default: all)",
        )
    parser.add_argument(
        "--calls",
        default="",
        metavar="REGEX",
        help="the wide kernels, array calls or their chapters that match this (default: all)",
    )
    parser.add_argument(
        "--sizes",
        type=lambda text: [*map(int, text.split(","))],
        default=[],
        metavar="N,M",
        help="the elements in an array call's operands (default: 100,30000,70000,4000000)",
    )
    parser.add_argument(
        "--rounds", type=int, default=7, metavar="N", help="turns for each contender (default: 7)"
    )
    parser.add_argument("--quick", action="store_true", help="tiny sizes, for a smoke test")
    parser.add_argument("--json", type=Path, metavar="PATH", help="also write the results here")
    options = Options(**vars(parser.parse_args()))
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: there is no folder {options.json.parent}")
    return options


def _names(known: Collection[str], text: str) -> list[str]:
    chosen = text.split(",")
    for name in chosen:
        if name not in known:
            raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
    return [name for name in known if name in chosen]
