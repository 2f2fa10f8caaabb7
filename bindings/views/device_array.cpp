// The Python class of DeviceArray.
#include "values.hpp"

namespace pkport {
namespace {

DeviceArray make_array(Address address, int kind, const std::vector<Py_ssize_t>& shape,
                       const std::vector<Py_ssize_t>& strides, int device, bool writeable,
                       py::object owner, Address stream) {
  if (shape.size() > max_rank || strides.size() != shape.size()) {
    throw py::value_error("a View has at most 32 axes, and a stride for each");
  }
  int rank = shape.size();
  bool is_foreign = !py::isinstance<DeviceMemory>(owner);
  DeviceArray array{address, Kind{kind}, rank,  {},         {},
                    device,  writeable,  owner, is_foreign, stream};
  std::copy(shape.begin(), shape.end(), array.shape);
  std::copy(strides.begin(), strides.end(), array.strides);
  return array;
}

}  // namespace

void add_device_array(py::module_& module) {
  using namespace pybind11::literals;
  py::class_<DeviceMemory>(module, "DeviceMemory")
      .def_readonly("is_managed", &DeviceMemory::is_managed)
      .def_readwrite("was_exported", &DeviceMemory::was_exported);
  using Self = const DeviceArray&;
  auto type =
      py::class_<DeviceArray>(module, "DeviceArray", py::is_final())
          .def(py::init(&make_array), "address"_a, "kind"_a, "shape"_a, "strides"_a, "device"_a,
               "writeable"_a, "owner"_a, "stream"_a = 0)
          .def_readonly("address", &DeviceArray::address)
          .def_readonly("ndim", &DeviceArray::rank)
          .def_readonly("device", &DeviceArray::device)
          .def_readonly("writeable", &DeviceArray::writeable)
          .def_readonly("owner", &DeviceArray::owner)
          .def_property_readonly("kind", [](Self self) { return static_cast<int>(self.kind); })
          .def_property_readonly("dtype", [](Self self) { return numpy_dtype(self.kind); })
          .def_property_readonly("shape", [](Self self) { return as_tuple(self.shape, self.rank); })
          .def_property_readonly("strides",
                                 [](Self self) { return as_tuple(self.strides, self.rank); })
          .def_property_readonly("size",
                                 [](Self self) {
                                   i64 size = 1;
                                   for (int k = 0; k < self.rank; ++k) size *= self.shape[k];
                                   return size;
                                 })
          .def_readwrite("stream", &DeviceArray::stream);
  device_array_type = reinterpret_cast<PyTypeObject*>(type.ptr());
}

}  // namespace pkport
