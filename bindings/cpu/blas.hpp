// Runs NumPy's OpenBLAS on pkport's threads. Its own threads and OpenMP's both spin when idle, so
// where products and kernels take turns, each waits milliseconds for a core.
#pragma once

#include <pybind11/pybind11.h>

namespace pkport {

void add_blas(pybind11::module_& module);

}  // namespace pkport
