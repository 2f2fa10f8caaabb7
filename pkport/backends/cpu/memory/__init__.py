"""Passes that change how a CPU kernel reads and writes memory."""
