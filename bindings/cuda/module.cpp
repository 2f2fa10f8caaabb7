// What Python sees of the CUDA side of the core.
#include <pybind11/stl.h>
#include <unistd.h>

#include "array.hpp"
#include "cupy.hpp"
#include "launch.hpp"
#include "replay.hpp"

namespace pkport::cuda {
namespace {

using namespace pybind11::literals;

Handle as_stream(Address number) { return reinterpret_cast<Handle>(number); }

class Stream {
 public:
  explicit Stream(Device& device) {
    constexpr unsigned non_blocking = 1;
    Current current(device.context);
    check(driver().cuStreamCreate(&handle, non_blocking), "make a stream");
  }
  ~Stream() {
    if (!is_inherited()) driver().cuStreamDestroy(handle);
  }
  Stream(const Stream&) = delete;

  Handle handle;
};

DeviceArray make_array(Address address, int kind, const std::vector<Py_ssize_t>& shape,
                       const std::vector<Py_ssize_t>& strides, int device, bool writeable,
                       py::object owner, Address stream) {
  if (shape.size() > max_rank || strides.size() != shape.size()) {
    throw py::value_error("a View has at most 32 axes, and a stride for each");
  }
  bool is_foreign = !py::isinstance<Allocation>(owner);
  DeviceArray array{address,
                    static_cast<Kind>(kind),
                    static_cast<int>(shape.size()),
                    {},
                    {},
                    device,
                    writeable,
                    std::move(owner),
                    is_foreign,
                    as_stream(stream)};
  std::copy(shape.begin(), shape.end(), array.shape);
  std::copy(strides.begin(), strides.end(), array.strides);
  return array;
}

py::tuple as_tuple(const Py_ssize_t* values, int count) {
  py::tuple result(count);
  for (int k = 0; k < count; ++k) result[k] = values[k];
  return result;
}

int device_of(Address address) {
  constexpr int device_ordinal = 9;
  Current current(Device::get(current_device()).context);
  int number;
  check(driver().cuPointerGetAttribute(&number, device_ordinal, address), "place an address");
  return number;
}

bool owns_stream(Device& device, Address stream) {
  Current current(device.context);
  Handle context;
  check(driver().cuStreamGetCtx(as_stream(stream), &context), "look at a stream");
  return context == device.context;
}

void add_device(py::module_& module) {
  py::class_<Device, std::unique_ptr<Device, py::nodelete>>(module, "Gpu")
      .def_static("get", &Device::get, py::return_value_policy::reference)
      .def_static("started", &Device::started, py::return_value_policy::reference)
      .def_readonly("number", &Device::number)
      .def_readonly("name", &Device::name)
      .def_readonly("architecture", &Device::architecture)
      .def("zero", &Device::zero)
      .def("upload", [](Device& self, Address to, Address from,
                        size_t bytes) { self.upload(to, reinterpret_cast<void*>(from), bytes); })
      .def("download",
           [](Device& self, Address to, Address from, size_t bytes) {
             self.download(reinterpret_cast<void*>(to), from, bytes);
           })
      .def("copy_from", &Device::copy_from)
      .def("load",
           [](Device& self, const py::bytes& cubin, const std::string& kernel) {
             return reinterpret_cast<Address>(self.load(cubin, kernel));
           })
      .def(
          "wait", [](Device& self, Address stream) { self.wait(as_stream(stream)); },
          "stream"_a = 1)
      .def("abandon_work",
           [](Device& self) {
             Current current(self.context);
             self.abandon_work();
           })
      .def("follow",
           [](Device& self, Address stream) {
             Current current(self.context);
             self.order(as_stream(stream), legacy_stream);
           })
      .def("owns_stream", &owns_stream);
  py::class_<Allocation>(module, "Allocation")
      .def(py::init<Device&, size_t, bool>(), "gpu"_a, "size"_a, "is_managed"_a = false)
      .def_readonly("is_managed", &Allocation::is_managed)
      .def_readonly("address", &Allocation::address)
      .def_readwrite("was_exported", &Allocation::was_exported);
  py::class_<Stream>(module, "Stream")
      .def(py::init<Device&>())
      .def_property_readonly(
          "ptr", [](const Stream& self) { return reinterpret_cast<Address>(self.handle); });
}

void add_array(py::module_& module) {
  using Self = const DeviceArray&;
  auto type =
      py::class_<DeviceArray>(module, "DeviceArray", py::is_final())
          .def(py::init(&make_array), "address"_a, "kind"_a, "shape"_a, "strides"_a, "device"_a,
               "writeable"_a, "owner"_a, "stream"_a = 0)
          .def_static("from_dlpack", &from_dlpack)
          .def("to_dlpack", &to_dlpack)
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
          .def_property(
              "stream", [](Self self) { return reinterpret_cast<Address>(self.stream); },
              [](DeviceArray& self, Address stream) { self.stream = as_stream(stream); });
  device_array_type = reinterpret_cast<PyTypeObject*>(type.ptr());
}

}  // namespace

void add_to_module(py::module_& module) {
  add_device(module);
  add_array(module);
  add_replay(module);
  module.def("gpu_count", [] { return driver().device_count; });
  module.def("get_gpu", [] { return current_device(); });
  module.def("set_gpu", [](int number) { chosen_device = Device::get(number).number; });
  module.def("set_node_rank", [](int rank) { node_rank = rank; });
  module.def("know_cupy", &know_cupy);
  module.def("gpu_of", &device_of);
  // An exception in an atexit handler is printed, but does not change the exit status.
  module.def("fail_at_exit", [] { Py_AtExit([] { _exit(1); }); });
}

}  // namespace pkport::cuda
