"""Execution spaces, the compiler, its cache, and profiling."""
