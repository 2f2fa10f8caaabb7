"""Passes from IR to IR that every back end shares. prepare.py lists the first ones in order."""
