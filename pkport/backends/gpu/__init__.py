"""Lowering that all GPU back ends share."""
