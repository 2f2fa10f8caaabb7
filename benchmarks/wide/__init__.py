"""Everyday kernels. Each is one function of an item, from which both contenders are made."""

from wide import applications, everyday, loops
from wide.cases import CASES

__all__ = ["CASES", "applications", "everyday", "loops"]
