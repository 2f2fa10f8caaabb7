#include "view.hpp"

#include <pybind11/numpy.h>
#include <structmember.h>

#include <algorithm>

#include "small.hpp"
#include "values.hpp"
#include "writes.hpp"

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
  if (array && !recorder) return PyObject_GetBuffer(array, buffer, flags);
  buffer->obj = nullptr;
  PyErr_SetString(PyExc_BufferError, array ? "a View cannot be read while a graph records"
                                           : "this View was never initialised");
  return -1;
}

bool is_ndarray(PyObject* object) { return py::detail::npy_api::get().PyArray_Check_(object); }

i64 size_of(PyObject* array) { return py::reinterpret_borrow<py::array>(array).size(); }

// A NumPy scalar becomes an array of rank 0.
ViewBase* new_view(PyObject* data) {
  bool is_array = is_ndarray(data);
  auto held = py::reinterpret_borrow<py::object>(data);
  if (!is_array && Py_TYPE(data) != device_array_type) {
    held = py::reinterpret_steal<py::object>(
        py::detail::npy_api::get().PyArray_FromAny_(data, nullptr, 0, 0, 0, nullptr));
    if (!held) return nullptr;
  }
  if (int rank = is_array ? py::detail::array_proxy(data)->nd : 0; rank > max_rank) {
    PyErr_Format(PyExc_ValueError, "a View has at most %d axes, not %d", max_rank, rank);
    return nullptr;
  }
  auto* view = reinterpret_cast<ViewBase*>(slice_type->tp_alloc(slice_type, 0));
  if (view) view->array = held.release().ptr();
  return view;
}

// Whether NumPy answers this key with one element, or without copying.
bool is_basic_key(PyObject* key) {
  if (PyLong_CheckExact(key) || PySlice_Check(key) || key == Py_Ellipsis || key == Py_None) {
    return true;
  }
  if (PyTuple_CheckExact(key)) {
    PyObject** items = PySequence_Fast_ITEMS(key);
    return std::all_of(items, items + PyTuple_GET_SIZE(key),
                       [](PyObject* each) { return !PyTuple_Check(each) && is_basic_key(each); });
  }
  Word unused[2];
  std::optional<Array> array = find_array(key);
  if (array && (array->rank || array->device != on_host)) return false;
  Kind kind = array ? array->kind : read_scalar(key, unused);
  return kind >= Int8 && kind <= UInt64;
}

// The ndarray of a key that is one host array and picks few elements, or else null.
PyObject* small_key(PyObject* array, PyObject* key) {
  std::optional<Array> found = find_array(key);
  const auto& fields = *py::detail::array_proxy(array);
  if (!found || found->device != on_host || !fields.nd || !fields.dimensions[0]) return nullptr;
  if (found->kind == UInt64) return nullptr;  // NumPy would take 2**64 - 1 for -1
  double most = size_of(array);
  if (found->kind != Bool) most *= size_of(found->object) / double(fields.dimensions[0]);
  return most < small_limit ? found->object : nullptr;
}

// Programs fill millions of elements from Python, so the host's cases run no bytecode.
PyObject* index_view(PyObject* self, PyObject* key) {
  PyObject* array = reinterpret_cast<ViewBase*>(self)->array;
  bool is_on_host = array && !recorder && is_ndarray(array),
       is_basic = is_on_host && is_basic_key(key);
  PyObject* plain = is_basic ? key : is_on_host ? small_key(array, key) : nullptr;
  if (!plain) return PyObject_CallMethod(self, "_select", "(O)", key);
  auto held = py::reinterpret_borrow<py::object>(array);
  auto found = py::reinterpret_steal<py::object>(PyObject_GetItem(array, plain));
  ViewBase* view = found ? new_view(found.ptr()) : nullptr;
  if (!view) return nullptr;
  view->is_element = view->array != found.ptr();
  view->is_owner = !is_basic;
  view->is_atomic = reinterpret_cast<ViewBase*>(self)->is_atomic && is_basic && !view->is_element;
  return reinterpret_cast<PyObject*>(view);
}

int assign_view(PyObject* self, PyObject* key, PyObject* value) {
  if (!value) {
    PyErr_SetString(PyExc_TypeError, "the elements of a View cannot be deleted");
    return -1;
  }
  auto steal = [](PyObject* object) { return py::reinterpret_steal<py::object>(object); };
  auto in_python = [&] {
    return steal(PyObject_CallMethod(self, "_assign", "OO", key, value)) ? 0 : -1;
  };
  std::optional<Array> target = find_array(self), source = find_array(value);
  if (recorder || !target || target->device != on_host || !is_basic_key(key)) return in_python();
  if (!is_plain_target(*target)) return in_python();
  Word unused[2];
  Kind kind = source ? source->kind : read_scalar(value, unused);
  bool is_complex = kind == Complex64 || kind == Complex128 || kind == PythonComplex;
  if (kind == Unsupported || (is_complex && target->kind < Complex64)) return in_python();
  // NumPy would warn of a float that does not fit.
  bool may_warn = source && source->rank && kind >= Float32 && target->kind < kind;
  if (may_warn || (source && source->device != on_host)) return in_python();

  auto array = py::reinterpret_borrow<py::object>(target->object);
  auto given = py::reinterpret_borrow<py::object>(source ? source->object : value);
  // An element is converted as a number is, which must fit.
  if (source && !source->rank) given = steal(PyObject_GetItem(given.ptr(), py::tuple().ptr()));
  if (!given) return -1;
  if (target->rank > 1 || !PyLong_CheckExact(key)) {
    py::object part = steal(PyObject_GetItem(array.ptr(), key));
    if (!part) return -1;
    if (is_ndarray(part.ptr()) && size_of(part.ptr()) >= small_limit) return in_python();
  }
  return PyObject_SetItem(array.ptr(), key, given.ptr());
}

}  // namespace

PyObject* view_of_result(PyObject*, PyObject* result) {
  ViewBase* view = new_view(result);
  if (!view) return nullptr;
  view->is_owner = true;
  view->is_element = is_ndarray(view->array) && !py::detail::array_proxy(view->array)->nd;
  if (Py_TYPE(view->array) == device_array_type) {
    auto held = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(view));
    Array array = *find_array(view->array);
    view->is_element = !array.rank;
    if (array.device < on_host &&
        !py::reinterpret_steal<py::object>(PyObject_CallMethod(held.ptr(), "_enrol", nullptr))) {
      return nullptr;
    }
    held.release();
  }
  return reinterpret_cast<PyObject*>(view);
}

py::object make_view_type() {
  static PyMemberDef members[] = {
      {"_array", T_OBJECT_EX, offsetof(ViewBase, array), 0, nullptr},
      {"_is_element", T_BOOL, offsetof(ViewBase, is_element), 0, nullptr},
      {"_is_atomic", T_BOOL, offsetof(ViewBase, is_atomic), 0, nullptr},
      {"_is_owner", T_BOOL, offsetof(ViewBase, is_owner), 0, nullptr},
      {}};
  static PyType_Slot slots[] = {{Py_tp_dealloc, reinterpret_cast<void*>(destroy_view)},
                                {Py_bf_getbuffer, reinterpret_cast<void*>(get_view_buffer)},
                                {Py_mp_subscript, reinterpret_cast<void*>(index_view)},
                                {Py_mp_ass_subscript, reinterpret_cast<void*>(assign_view)},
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
