// Reads a CuPy array's attributes directly. Its `__cuda_array_interface__` takes longer to build
// and parse than a whole launch.
#pragma once

#include "../views/values.hpp"
#include "driver.hpp"

namespace pkport::cuda {

// From now on, objects of exactly this type are read here.
void know_cupy(py::type array_type, py::object current_stream);

bool is_cupy(PyObject* object);
Handle current_cupy_stream();

// Nothing for another type, or for an unusual array, which the translator's `adapt` then reads.
std::optional<DeviceArray> read_cupy(py::handle object);

}  // namespace pkport::cuda
