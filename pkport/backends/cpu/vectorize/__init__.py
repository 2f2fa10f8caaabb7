"""Vectorisation: the passes that make SIMD code. Start at vectorize_and_jam.py."""
