"""The command line."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contenders import CONTENDERS
from problems import PROBLEMS


@dataclass(frozen=True)
class Options:
    kernels: list[str]
    contenders: list[str]
    sections: list[str]
    rounds: int
    quick: bool
    json: Path | None

    def among(self, *names: str) -> list[str]:
        """Return those of these contenders that were chosen."""
        return [name for name in names if name in self.contenders]


def parse_options(sections: Collection[str]) -> Options:
    parser = argparse.ArgumentParser(
        description="Compare pkport with C++ OpenMP, Numba and Taichi.",
        epilog="OMP_NUM_THREADS sets every contender's threads, and CXX the C++ compiler.",
    )
    lists = {"--kernels": PROBLEMS, "--contenders": CONTENDERS, "--sections": sections}
    for flag, known in lists.items():
        parser.add_argument(
            flag,
            type=partial(_names, known),
            default=list(known),
            metavar="A,B",
            help=f"any of {', '.join(known)} (default: all)",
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
