"""Translates Python's statements and expressions."""
