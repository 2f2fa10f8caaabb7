"""Transforms of a whole Program. `pipeline.py` lists them in order."""
