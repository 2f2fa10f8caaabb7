#include "view.hpp"

#include <pybind11/numpy.h>
#include <structmember.h>

#include "abi.hpp"

namespace pkport {

PyTypeObject* view_type = nullptr;
PyTypeObject* slice_type = nullptr;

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

// Programs fill millions of elements from Python, so the host's case runs no bytecode.
PyObject* index_view(PyObject* self, PyObject* key) {
  const auto& numpy = py::detail::npy_api::get();
  PyObject* array = reinterpret_cast<ViewBase*>(self)->array;
  if (!array || !numpy.PyArray_Check_(array)) {
    return PyObject_CallMethod(self, "_from_gpu", "(O)", key);
  }
  auto held = py::reinterpret_borrow<py::object>(array);
  auto found = py::reinterpret_steal<py::object>(PyObject_GetItem(array, key));
  bool is_element = found && !numpy.PyArray_Check_(found.ptr());
  if (is_element) {
    found = py::reinterpret_steal<py::object>(
        numpy.PyArray_FromAny_(found.ptr(), nullptr, 0, 0, 0, nullptr));
  }
  if (!found) return nullptr;
  if (int rank = py::detail::array_proxy(found.ptr())->nd; rank > max_rank) {
    return PyErr_Format(PyExc_ValueError, "a View has at most %d axes, not %d", max_rank, rank);
  }
  auto* view = reinterpret_cast<ViewBase*>(slice_type->tp_alloc(slice_type, 0));
  if (!view) return nullptr;
  view->array = found.release().ptr();
  view->is_element = is_element;
  view->is_atomic = reinterpret_cast<ViewBase*>(self)->is_atomic && !is_element;
  return reinterpret_cast<PyObject*>(view);
}

}  // namespace

py::object make_view_type() {
  static PyMemberDef members[] = {
      {"_array", T_OBJECT_EX, offsetof(ViewBase, array), 0, nullptr},
      {"_is_element", T_BOOL, offsetof(ViewBase, is_element), 0, nullptr},
      {"_is_atomic", T_BOOL, offsetof(ViewBase, is_atomic), 0, nullptr},
      {}};
  static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy_view)},
                                {Py_bf_getbuffer, reinterpret_cast<void*>(get_view_buffer)},
                                {Py_mp_subscript, reinterpret_cast<void*>(index_view)},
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
