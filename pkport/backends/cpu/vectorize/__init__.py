"""Passes that make SIMD code."""
