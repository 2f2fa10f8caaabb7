"""The CUDA back end: CUDA C++, compiled by NVRTC and run through NVIDIA's driver."""
