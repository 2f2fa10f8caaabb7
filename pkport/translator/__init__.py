"""Translates a workunit's Python source to the IR. `workunit.translate` is the entry point."""
