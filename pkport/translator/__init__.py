"""From a workunit's Python source to the IR."""
