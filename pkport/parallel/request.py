"""One call of a dispatch function, as the core hands it over."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pkport.ir.analysis import written_arrays
from pkport.ir.nodes import Array, Kernel, Pattern, Var
from pkport.runtime.executable import Executable
from pkport.runtime.host import HostExecutable
from pkport.runtime.spaces import AVAILABLE, ExecutionSpace
from pkport.translator.reads import Reads
from pkport.translator.site import Site
from pkport.translator.workunit import Translation, translate


class Program:
    """Work that is written directly in the IR, and launched as a workunit is.

    `build` gets the policy's rank and a parameter for each keyword, in their order.
    """

    def __init__(self, name: str, build: Callable[[int, tuple[Array | Var, ...]], Kernel]) -> None:
        self.__name__ = name
        self._build = build

    def translate(self, rank: int, keywords: Mapping[str, Any]) -> Translation:
        reads = Reads()
        for name, value in keywords.items():
            reads.keyword(name, value)
        kernel = self._build(rank, tuple(reads.parameters))
        overlap = reads.finish(written_arrays(kernel.body))
        return Translation(
            dataclasses.replace(kernel, overlap=overlap), reads.program, returns=False
        )


@dataclass(frozen=True)
class Request:
    pattern: Pattern
    label: str | None
    space: ExecutionSpace
    begin: tuple[int, ...]
    end: tuple[int, ...]
    work: Any
    initial: Any
    keywords: dict[str, Any]
    extras: tuple[Any, ...]
    policy: Any
    team: int  # 0 for no team, 1 for teams of one thread on a CPU, and 2 for any other

    @classmethod
    def from_core(cls, fields: tuple[Any, ...]) -> Request:
        pattern, label, space, *others = fields
        return cls(Pattern(pattern), label, AVAILABLE[space], *others)

    def site(self) -> Site:
        in_order = self.space is ExecutionSpace.Serial
        team_size = (None, 1, 0)[self.team]
        return Site(
            self.work,
            self.pattern,
            len(self.begin),
            self.keywords,
            self.extras,
            self.initial,
            in_order,
            team_size,
        )

    def executable(self) -> Executable:
        is_program = isinstance(self.work, Program)
        found = (
            self.work.translate(len(self.begin), self.keywords)
            if is_program
            else translate(self.site())
        )
        if self.space is ExecutionSpace.Cuda:
            from pkport.runtime.cuda import CudaExecutable  # only a GPU's users pay for this import

            return CudaExecutable(found, self.space)
        return HostExecutable(found, self.space)
