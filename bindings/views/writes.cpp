#include "writes.hpp"

#include <cstdlib>
#include <cstring>

namespace pkport {
namespace {

// Whether each axis steps over all that the axes with shorter strides span. Slices, transposes and
// reshapes of dense memory nearly all do.
bool axes_nest(const ArrayRef& array, i64 itemsize) {
  for (int axis = 0; axis < array.rank; ++axis) {
    i64 step = std::abs(array.strides[axis]), span = itemsize;
    for (int other = 0; other < array.rank; ++other) {
      i64 inner = std::abs(array.strides[other]);
      if (other != axis && inner <= step) span += inner * (array.shape[other] - 1);
    }
    if (array.shape[axis] > 1 && step < span) return false;
  }
  return true;
}

[[gnu::cold]] bool overlaps_itself(const ArrayRef& array, i64 itemsize) {
  py::object search = py::module_::import("pkport.strided").attr("overlaps_itself");
  return search(as_tuple(array.shape, array.rank), as_tuple(array.strides, array.rank), itemsize)
      .cast<bool>();
}

[[gnu::noinline]] bool are_distinct(const ArrayRef& array, i64 itemsize) {
  return axes_nest(array, itemsize) || !overlaps_itself(array, itemsize);
}

// Unlike `has_distinct_elements`, this takes an ndarray of any class and dtype.
bool data_has_distinct_elements(py::handle data) {
  if (Py_TYPE(data.ptr()) == device_array_type) {
    const auto& array = data.cast<const DeviceArray&>();
    return are_distinct(of_device_array(data.ptr(), array), 1 << size_shift(array.kind));
  }
  auto array = data.cast<py::array>();
  return are_distinct(of_ndarray(array.ptr()), array.itemsize());
}

// It goes by the name of the C base class, since pkport never imports PyTorch.
bool is_tensor(PyObject* object) {
  for (PyTypeObject* type = Py_TYPE(object); type; type = type->tp_base) {
    const char* name = type->tp_name;
    if (name[0] == 't' && !std::strcmp(name, "torch._C.TensorBase")) return true;
  }
  return false;
}

// `Tensor.numpy()` makes a tensor the array's base, and on a GPU
// the translator's `adapt` pairs it with the memory's owner. Slices keep both.
[[gnu::noinline]] PyObject* tensor_among_owners(PyObject* object) {
  if (Py_TYPE(object) == device_array_type) {
    PyObject* owner = py::handle(object).cast<const DeviceArray&>().owner.ptr();
    bool is_pair = PyTuple_CheckExact(owner) && PyTuple_GET_SIZE(owner) == 2;
    return is_pair ? tensor_behind(PyTuple_GET_ITEM(owner, 1)) : nullptr;
  }
  if (PyMemoryView_Check(object)) return tensor_behind(PyMemoryView_GET_BASE(object));
  if (PyObject_TypeCheck(object, ndarray_type)) {
    return tensor_behind(py::detail::array_proxy(object)->base);
  }
  return is_tensor(object) ? object : nullptr;
}

}  // namespace

bool has_distinct_elements(const ArrayRef& array) {
  using Flags = py::detail::npy_api;
  constexpr int contiguous = Flags::NPY_ARRAY_C_CONTIGUOUS_ | Flags::NPY_ARRAY_F_CONTIGUOUS_;
  if (Py_TYPE(array.object) == ndarray_type &&
      py::detail::array_proxy(array.object)->flags & contiguous) {
    return true;
  }
  return are_distinct(array, 1 << size_shift(array.kind));
}

PyObject* tensor_behind(PyObject* array) {
  while (array && Py_TYPE(array) == ndarray_type) array = py::detail::array_proxy(array)->base;
  return array && !PyCapsule_CheckExact(array) ? tensor_among_owners(array) : nullptr;
}

bool is_plain_target(const ArrayRef& array) noexcept {
  return array.kind != Unsupported && axes_nest(array, 1 << size_shift(array.kind)) &&
         !tensor_behind(array.object);
}

void raise_version(PyObject* tensor) {
  static PyObject* increment = nullptr;
  if (!increment) {
    py::object function = py::module_::import("torch.autograd.graph").attr("increment_version");
    increment = function.release().ptr();
  }
  py::handle{increment}(py::handle(tensor));
}

void add_writes(py::module_& module) {
  module.def("has_distinct_elements", &data_has_distinct_elements);
  module.def("note_write", [](py::handle data) {
    if (PyObject* tensor = tensor_behind(data.ptr())) raise_version(tensor);
  });
}

}  // namespace pkport
