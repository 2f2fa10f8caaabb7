"""Array functions that NumPy, CuPy or BLAS compute."""
