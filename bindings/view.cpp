#include "view.hpp"

#include <structmember.h>

namespace pkport {

PyTypeObject* view_type = nullptr;

namespace {

void destroy_view(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  Py_XDECREF(reinterpret_cast<ViewBase*>(self)->array);
  type->tp_free(self);
  Py_DECREF(type);
}

// The buffer belongs to the ndarray, so it stays valid when the View is resized.
int get_view_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  PyObject* array = reinterpret_cast<ViewBase*>(self)->array;
  if (array) return PyObject_GetBuffer(array, buffer, flags);
  buffer->obj = nullptr;
  PyErr_SetString(PyExc_BufferError, "this View was never initialised");
  return -1;
}

}  // namespace

py::object make_view_type() {
  static PyMemberDef members[] = {{"_array", T_OBJECT_EX, offsetof(ViewBase, array), 0, nullptr},
                                  {}};
  static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy_view)},
                                {Py_bf_getbuffer, reinterpret_cast<void*>(get_view_buffer)},
                                {Py_tp_members, members},
                                {}};
  static PyType_Spec spec = {"pkport._core.ViewBase", sizeof(ViewBase), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw py::error_already_set();
  view_type = reinterpret_cast<PyTypeObject*>(type);
  return py::reinterpret_borrow<py::object>(type);
}

}  // namespace pkport
