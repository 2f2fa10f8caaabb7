"""Empty at run time. Its stub, signatures.pyi, gives the elementwise functions their types."""
