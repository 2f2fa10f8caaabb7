"""Passes that leave only the types and operations that vectors have."""
