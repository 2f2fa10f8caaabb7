"""Plain C++ OpenMP: compiles the sources beside this file and calls them through ctypes."""

import ctypes
import functools
import os
import shlex
import subprocess
import weakref
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from machine import TARGET_CPU

COMPILER = shlex.split(os.environ.get("CXX") or "g++")
FLAGS = ["-O3", f"-march={TARGET_CPU}", "-mprefer-vector-width=512", "-fno-math-errno", "-fopenmp"]
SOURCES = [Path(__file__).with_name(name) for name in ("openmp.cpp", "applications.cpp")]


def start(threads: int) -> None:
    _call("set_threads", threads)


def describe() -> str:
    version = subprocess.check_output([*COMPILER, "--version"], text=True).splitlines()[0]
    return f"{version}, {' '.join(FLAGS)}"


@functools.cache
def _library() -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        binary = os.path.join(folder, "openmp.so")
        subprocess.run([*COMPILER, *FLAGS, "-shared", "-fPIC", *SOURCES, "-o", binary], check=True)
        return ctypes.CDLL(binary)


def _call(name: str, *arguments: np.ndarray | float, returns: type | None = None) -> Any:
    function = getattr(_library(), name)
    function.restype = returns
    return function(*map(_to_c, arguments))


def _to_c(value: np.ndarray | float) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_double(value)


def triad(a, b, c, scalar):
    _call("triad", len(a), a, b, c, scalar)


def dot(x, y):
    return _call("dot", len(x), x, y, returns=ctypes.c_double)


def stencil(out, u):
    _call("stencil", *u.shape, out, u)


def spmv(y, indptr, indices, data, x):
    _call("spmv", len(y), y, indptr, indices, data, x)


def black_scholes(call, put, spot, strike, years, rate, volatility):
    _call("black_scholes", len(call), call, put, spot, strike, years, rate, volatility)


def nbody(ax, ay, az, x, y, z, mass, softening):
    _call("nbody", len(x), ax, ay, az, x, y, z, mass, softening)


def histogram(counts, samples):
    _call("histogram", len(counts), len(samples), counts, samples)


def prefix_sum(out, x):
    _call("prefix_sum", len(x), out, x)


def mandelbrot(counts, left, bottom, step, limit):
    _call("mandelbrot", *counts.shape, counts, left, bottom, step, limit)


def transpose(out, a):
    _call("transpose", *out.shape, out, a)


def bilinear_form(y, a, x):
    return _call("bilinear_form", *a.shape, y, a, x, returns=ctypes.c_double)


class Dynamics:
    """The counterpart of `dynamics.Dynamics`. Its steps run without returning to Python."""

    def __init__(self, positions: np.ndarray, velocities: np.ndarray, box: float) -> None:
        self._start = np.ascontiguousarray(positions), np.ascontiguousarray(velocities)
        self._handle = _call("md_create", len(positions), box, returns=ctypes.c_void_p)
        weakref.finalize(self, _call, "md_destroy", self._handle)
        self.restart()

    def restart(self) -> None:
        _call("md_start_from", self._handle, *self._start)

    def advance(self, steps: int) -> None:
        _call("md_advance", self._handle, steps)

    def answer(self) -> dict[str, np.ndarray]:
        positions, velocities = map(np.empty_like, self._start)
        rebuilds = _call("md_read", self._handle, positions, velocities, returns=ctypes.c_int64)
        return {"positions": positions, "velocities": velocities, "rebuilds": np.array([rebuilds])}
