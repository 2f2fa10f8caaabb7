"""The benchmark's GPU mode: `python benchmarks/run.py --space Cuda`."""
