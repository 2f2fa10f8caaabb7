"""Translates accumulators, teams and nested launches."""
