"""Finds the source of a function, and the names that it binds."""
