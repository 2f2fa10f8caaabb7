"""Vectorises the independent part of a loop that must keep its order."""
