#include "cupy.hpp"

namespace pkport::cuda {
namespace {

PyObject* cupy_type = nullptr;
PyObject* cupy_stream = nullptr;

struct Attribute {
  explicit Attribute(const char* text) : name(PyUnicode_InternFromString(text)) {}
  py::object of(py::handle object) const { return py::getattr(object, name); }

  PyObject* name;
};

void copy_numbers(const py::tuple& from, Py_ssize_t* to) {
  for (py::handle number : from) *to++ = number.cast<Py_ssize_t>();
}

}  // namespace

void register_cupy(py::type array_type, py::object current_stream) {
  Py_XSETREF(cupy_type, array_type.release().ptr());
  Py_XSETREF(cupy_stream, current_stream.release().ptr());
}

bool is_cupy(PyObject* object) { return reinterpret_cast<PyObject*>(Py_TYPE(object)) == cupy_type; }

Handle current_cupy_stream() {
  static const Attribute ptr("ptr");
  auto stream = ptr.of(py::handle(cupy_stream)()).cast<Address>();
  return stream ? reinterpret_cast<Handle>(stream) : legacy_stream;
}

std::optional<DeviceArray> read_cupy(py::handle object) {
  if (!is_cupy(object.ptr())) return {};
  static const Attribute data("data"), ptr("ptr"), device_id("device_id"), dtype("dtype"),
      shape("shape"), strides("strides");
  py::object memory = data.of(object), type = dtype.of(object);
  py::tuple extents = shape.of(object);
  DeviceArray array;
  array.address = ptr.of(memory).cast<Address>();
  array.kind = Unsupported;
  for (int kind = Bool; kind <= Complex128; ++kind) {
    if (type.is(numpy_dtype(static_cast<Kind>(kind)))) array.kind = static_cast<Kind>(kind);
  }
  if (!array.address || array.kind == Unsupported || extents.size() > max_rank) return {};
  array.rank = static_cast<int>(extents.size());
  copy_numbers(extents, array.shape);
  copy_numbers(strides.of(object), array.strides);
  array.device = device_id.of(memory).cast<int>();
  array.writeable = array.is_foreign = true;
  array.owner = borrow(object);
  array.stream = current_cupy_stream();
  return array;
}

}  // namespace pkport::cuda
