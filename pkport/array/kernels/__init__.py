"""The kernels behind the array functions."""
