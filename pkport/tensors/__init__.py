"""Lazy arrays that record how they were made, and their gradients."""
