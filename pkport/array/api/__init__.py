"""The array API, with a module for each chapter of the standard."""
