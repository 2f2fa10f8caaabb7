"""A launch's kernel, cut loose from the user's objects and bound to copies of their arrays.

The translator's reads say where each number and array came from: a keyword, a global, a member.
Here each is fetched once and becomes a keyword, so running the kernel moves no random pool on.
"""

from __future__ import annotations

import contextlib
import dataclasses
import statistics
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pkport import classifier
from pkport.analysis.effects import written_arrays
from pkport.ir import walk
from pkport.ir.nodes import Atomic, Load, Print
from pkport.ir.schedule import Schedule
from pkport.parallel.detached import followed
from pkport.parallel.launch import Launch
from pkport.parallel.request import DISPATCH, IRWorkunit, Request
from pkport.runtime import devices
from pkport.runtime.executable import Executable
from pkport.runtime.spaces import ExecutionSpace
from pkport.translator.binding.reads import Expect, ReadSource, RecordedRead
from pkport.translator.workunit import Translation
from pkport.tuning import copies, timing

_MOST_RESETS = 20  # for one sample

# The accumulators, under "", and each written array, under its name.
Answer = list[tuple[str, NDArray[Any]]]


class _Translated(IRWorkunit):
    def __init__(self, translation: Translation) -> None:
        self.__name__ = translation.kernel.name
        self._translation = translation

    def translate(self, request: Request) -> Translation:
        return self._translation


class Sandbox:
    def __init__(self, request: Request, executable: Executable) -> None:
        translation = executable.translation
        kernel = translation.kernel
        reads, values = _inputs(request, translation.reads)
        places = [k for k, read in enumerate(reads) if read.expect is Expect.ARRAY]
        arrays = {array: values[k] for array, k in zip(executable.arrays, places, strict=True)}
        statements = list(walk.statements(kernel.setup + kernel.body + kernel.finish))
        written = written_arrays(kernel.body + kernel.finish)
        loaded = {each.array for each in statements if isinstance(each, Load | Atomic)}
        gpu = request.gpu if request.space is ExecutionSpace.Cuda else None

        self._blocks = copies.copy_arrays(arrays, written, loaded, gpu)
        for block in self._blocks:
            arrays |= block.arrays
        for k, data in zip(places, arrays.values(), strict=True):
            values[k] = data
        self._is_repeatable = not any(each.is_written and each.is_read for each in self._blocks)
        self._prints = any(isinstance(each, Print) for each in statements)
        self._unordered = {each.array.name for each in statements if isinstance(each, Atomic)}
        self._written = written

        returns = kernel.accumulator is not None
        work = _Translated(Translation(kernel, reads, list, returns))
        keywords = {read.key: value for read, value in zip(reads, values, strict=True)}
        dispatch = DISPATCH[kernel.pattern]
        self._launch = Launch(dispatch, f"tuning {kernel.name}", request.policy, work, **keywords)

    def bind(self, schedule: Schedule) -> Launch:
        return self._launch.with_schedule(schedule)

    def answer(self, launch: Launch) -> Answer:
        """What one run makes of the user's data."""
        self._reset()
        with self._silenced():
            totals = launch() or ()
            devices.fence()
        found = [("", np.asarray(total)) for total in totals]
        for block in self._blocks:
            if block.is_written:
                held = block.contents().items()
                found += ((array.name, data) for array, data in held if array in self._written)
        return found

    def difference(self, answer: Answer, expected: Answer) -> str | None:
        """What differs, if anything does."""
        for (name, actual), (_, wanted) in zip(answer, expected, strict=True):
            may_round = name in self._unordered and wanted.dtype.kind in "fc"
            if not (_are_close if may_round else _are_same)(actual, wanted):
                return f"'{name}'" if name else "the result"
        return None

    def seconds(self, launch: Launch, estimate: float) -> float:
        """One sample of the time of a run that takes about `estimate` seconds."""
        count = timing.batch_size(estimate)
        with self._silenced():
            if self._is_repeatable:
                return timing.seconds_each(launch, count)
            # Run on its own output, a kernel may have nothing left to do, or may overflow.
            samples = []
            for _ in range(min(count, _MOST_RESETS)):
                self._reset()
                samples.append(timing.seconds_each(launch))
            return statistics.median(samples)

    def _reset(self) -> None:
        for block in self._blocks:
            if block.is_written:
                block.reset()

    def _silenced(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.redirect_stdout(None) if self._prints else contextlib.nullcontext()


def _inputs(request: Request, reads: list[RecordedRead]) -> tuple[list[RecordedRead], list[Any]]:
    """The kernel's numbers and arrays in order, and reads that find them among keywords."""
    flat, values = list[RecordedRead](), []
    for read, found in zip(reads, followed(request, reads)[1:], strict=True):
        if read.expect in (Expect.SCALAR, Expect.ARRAY):
            values.append(classifier.adapt(found))
            flat.append(
                dataclasses.replace(
                    read,
                    parent=0,
                    step=ReadSource.KEYWORD,
                    key=sys.intern(f"input{len(flat)}"),
                    written=read.written and read.expect is Expect.ARRAY,
                    is_atomic=False,
                )
            )
    return flat, values


def _are_same(actual: NDArray[Any], wanted: NDArray[Any]) -> bool:
    """Bit for bit, but any NaN equals any other."""
    if wanted.dtype.kind == "c":
        return _are_same(actual.real, wanted.real) and _are_same(actual.imag, wanted.imag)
    bits = f"u{wanted.itemsize}"
    differs = actual.view(bits) != wanted.view(bits)
    return bool(np.isnan(actual[differs]).all() and np.isnan(wanted[differs]).all())


def _are_close(actual: NDArray[Any], wanted: NDArray[Any]) -> bool:
    """Atomic updates come in any order, so they round differently. Half the digits must agree."""
    tolerance = float(np.finfo(wanted.dtype).eps) ** 0.5
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return np.allclose(actual, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
