"""Operators from index expressions."""
