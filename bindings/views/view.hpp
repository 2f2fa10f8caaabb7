// The base class of pkport.View: an ndarray that the core can reach without a lookup, exported
// through the buffer protocol (which a class written in Python cannot offer before 3.12).
#pragma once

#include "../python.hpp"

namespace pkport {

struct Deferred;

// A View has either `array` or, while its elements may wait for a fused function's calls,
// `deferred`.
struct ViewBase {
  PyObject_HEAD PyObject* array;
  Deferred* deferred;
  char is_counted;  // bindings/views/aliases.hpp knows of its reference to `array`
  char is_element;  // a copy of one element, which acts as a number does
  char is_atomic;
  char is_owner;  // its memory was made for it
};

inline PyTypeObject* view_type;
inline PyTypeObject* slice_type;  // pkport.View itself: the class of whatever indexing gives

inline ViewBase* as_view(PyObject* object) {
  bool is_view = Py_TYPE(object) == slice_type || PyObject_TypeCheck(object, view_type);
  return is_view ? reinterpret_cast<ViewBase*>(object) : nullptr;
}

// Registers the View's reference with `aliases`. Call it before anything else can share the memory.
void count_reference(ViewBase* view);

py::object deferred_view(Deferred part);

// Computes a deferred View, and gives it its array.
void materialise(ViewBase* view);

// A View of a new array or of a NumPy scalar. One of rank 0 is an element.
py::object view_of_result(py::handle result);

}  // namespace pkport
