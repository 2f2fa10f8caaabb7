"""Spellings that exist only so that PyKokkos programs run."""
