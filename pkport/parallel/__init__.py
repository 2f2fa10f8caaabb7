"""Policies and launches."""
