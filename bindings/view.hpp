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
  char is_owner;  // its memory was made for it
};

extern PyTypeObject* view_type;
extern PyTypeObject* slice_type;  // pkport.View itself: the class of whatever indexing gives

py::object make_view_type();

// A View of a new array or of a NumPy scalar. One of rank 0 is an element.
PyObject* view_of_result(PyObject* module, PyObject* result);

}  // namespace pkport
