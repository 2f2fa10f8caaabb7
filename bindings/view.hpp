// The base class of pkport.View: an ndarray that the core can reach without a lookup, exported
// through the buffer protocol (which a class written in Python cannot offer before 3.12).
#pragma once

#include <pybind11/pybind11.h>

namespace pkport {

namespace py = pybind11;

struct ViewBase {
  PyObject_HEAD PyObject* array;
  char is_element;  // a copy of one element, which acts as a number does
  char is_atomic;
};

extern PyTypeObject* view_type;
extern PyTypeObject* slice_type;  // pkport.View itself: the class of whatever indexing gives

py::object make_view_type();

}  // namespace pkport
