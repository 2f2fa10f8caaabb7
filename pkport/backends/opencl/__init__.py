"""The OpenCL back end: OpenCL C 1.2, which the device's driver compiles, run through PyOpenCL."""
