"""The search for fast schedules, and what the hardware could do at best."""
