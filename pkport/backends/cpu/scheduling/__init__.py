"""Chooses a CPU kernel's schedule: by rule, from the user's, or as candidates for tuning."""
