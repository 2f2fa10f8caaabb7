"""Transforms that apply the race analysis: atomics, and the kernels that test a launch's data."""
