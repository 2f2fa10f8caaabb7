"""Binds a launch's arguments and outer names to a kernel's parameters."""
