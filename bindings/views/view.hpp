// The base class of pkport.View: an ndarray that the core can reach without a lookup, exported
// through the buffer protocol (which a class written in Python cannot offer before 3.12).
#pragma once

#include "values.hpp"

namespace pkport {

struct Deferred;

// A View has one of: `array`; `deferred`, while its elements may wait for a fused function's calls;
// and, until something asks for its memory, an element's `value` or the `matrix` that it is a row
// of.
struct ViewBase {
  PyObject_HEAD PyObject* array;
  Deferred* deferred;
  PyObject* matrix;  // an ndarray
  union {
    Word value[2];
    struct {
      char* data;
      Py_ssize_t extent, stride;
      bool writeable;
    } row;
  };
  Kind kind;  // of `value` or `row`
  char holds_value;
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

// A View with no array yet, of the class that this thread's calls give.
py::object blank_view();

// Takes over the reference to `array`, which may be null.
void set_array(ViewBase* view, PyObject* array);

// A View of an array, or of a NumPy scalar, which is an element.
py::object new_view(py::handle data);

// Registers the View's reference with `aliases`. Call it before anything else can share the memory.
void count_reference(ViewBase* view);

py::object deferred_view(Deferred part);

// Computes a deferred View, and gives it its array.
void materialise(ViewBase* view);

// A View of a new array or of a NumPy scalar. One of rank 0 is an element.
py::object view_of_result(py::handle result);

std::vector<PyType_Slot> subscript_slots();  // in subscripts.cpp
std::vector<PyType_Slot> operator_slots();   // in operators.cpp

template <class Function>
PyType_Slot type_slot(int slot, Function* function) {
  return {slot, reinterpret_cast<void*>(function)};
}

// Runs `act` for a type slot that returns 0, or -1 with an exception set.
template <class Act>
int status_of(Act act) {
  py::handle done = raising_in_python([&] { return act(), py::none(); });
  return done.dec_ref() ? 0 : -1;
}

}  // namespace pkport
