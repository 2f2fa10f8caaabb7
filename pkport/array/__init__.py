"""Array functions, as kernels in the same IR that workunits become."""
