"""Passes that restructure a CPU kernel's loops."""
