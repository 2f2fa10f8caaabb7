// Reads a CuPy array's attributes directly. Its `__cuda_array_interface__` takes longer to build
// and parse than a whole launch.
#pragma once

#include "array.hpp"

namespace pkport::cuda {

// From now on, objects of exactly this type are read here.
void know_cupy(py::type array_type, py::object current_stream);

bool is_cupy(PyObject* object);
Handle current_cupy_stream();

// False if the array is at all unusual, and so is left to pkport/translator/binding/foreign.py.
bool read_cupy(py::handle object, DeviceArray& array);

}  // namespace pkport::cuda
