// The base class of pkport.View: an ndarray that the core can reach without a lookup, exported
// through the buffer protocol (which a class written in Python cannot offer before 3.12).
#pragma once

#include <pybind11/pybind11.h>

namespace pkport {

namespace py = pybind11;

struct ViewBase {
  PyObject_HEAD PyObject* array;
};

extern PyTypeObject* view_type;

py::object make_view_type();

}  // namespace pkport
