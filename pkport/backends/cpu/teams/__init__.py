"""Runs a team's threads on one core."""
