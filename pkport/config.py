"""Settings from the environment, read once at import."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from pkport import _core

MOST_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    space: str
    threads: int
    compiler: str | None
    cpu: str
    cache_dir: Path
    cache_bytes: int


def _text(name: str) -> str:
    return os.environ.get(name, "").strip()


def _count(name: str, text: str, most: int) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= most):
        raise ValueError(f"{name} must be a whole number from 1 to {most}, not {text!r}")
    return int(text)


def _threads() -> int:
    # The later entries of a list such as "4,2" are for nested regions, which pkport has none of.
    if text := _text("OMP_NUM_THREADS").partition(",")[0].strip():
        return _count("OMP_NUM_THREADS", text, MOST_THREADS)
    return min(_core.usable_cores(), MOST_THREADS)


def _read() -> Settings:
    cache_dir = _text("PKPORT_CACHE_DIR") or platformdirs.user_cache_dir("pkport")
    return Settings(
        space=_text("PKPORT_SPACE") or "OpenMP",
        threads=_threads(),
        compiler=_text("PKPORT_CXX") or _text("CXX") or None,
        cpu=_text("PKPORT_CPU") or "native",
        cache_dir=Path(cache_dir).expanduser().absolute(),
        cache_bytes=_count("PKPORT_CACHE_MB", _text("PKPORT_CACHE_MB") or "256", 2**30) * 2**20,
    )


settings = _read()
