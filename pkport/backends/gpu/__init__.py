"""Lowering that all GPU back ends share."""

from pathlib import Path

COMPLEX_HEADER = Path(__file__).with_name("templates") / "complex.h"
