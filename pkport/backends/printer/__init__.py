"""The one C-style printer, which every back end uses with its own dialect."""
