// Reads a CuPy array's attributes directly. Its `__cuda_array_interface__` takes longer to build
// and parse than a whole launch.
#pragma once

#include "../views/values.hpp"
#include "driver.hpp"

namespace pkport::cuda {

// Registers CuPy. From then on, `read_cupy` takes objects of exactly this type.
void register_cupy(py::type array_type, py::object current_stream);

bool is_cupy(PyObject* object);
Handle current_cupy_stream();

// Nothing for another type, or for an unusual array, which the translator's `adapt` then reads.
std::optional<DeviceArray> read_cupy(py::handle object);

}  // namespace pkport::cuda
