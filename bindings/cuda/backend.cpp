// The CUDA back end, and what Python sees of it.
#include "../dispatch/dispatch.hpp"
#include "cupy.hpp"
#include "variant.hpp"

namespace pkport::cuda {

void add_dlpack(py::module_& module);
void add_replayer(py::module_& module);

namespace {

using namespace pybind11::literals;

int device_of(Address address) {
  constexpr int device_ordinal = 9;
  Current current(Gpu::get(current_device()).context);
  int number;
  check(driver().cuPointerGetAttribute(&number, device_ordinal, address), "place an address");
  return number;
}

bool owns_stream(Gpu& device, Address stream) {
  Current current(device.context);
  Handle context;
  check(driver().cuStreamGetCtx(stream, &context), "look at a stream");
  return context == device.context;
}

void add_device(py::module_& module) {
  py::class_<Gpu, std::unique_ptr<Gpu, py::nodelete>>(module, "Gpu")
      .def_static("get", &Gpu::get, py::return_value_policy::reference)
      .def_static("started", &Gpu::started, py::return_value_policy::reference)
      .def_readonly("number", &Gpu::number)
      .def_readonly("name", &Gpu::name)
      .def_readonly("architecture", &Gpu::architecture)
      .def("zero", &Gpu::zero)
      .def("upload", &Gpu::upload)
      .def("download", &Gpu::download)
      .def("copy_from", &Gpu::copy_from)
      .def("load", &Gpu::load)
      .def("wait", &Gpu::wait, "stream"_a = legacy_stream)
      .def("enable_prints", &Gpu::enable_prints)
      .def("abandon_work", &Gpu::abandon_work)
      .def("follow", &Gpu::follow)
      .def("export_to", &Gpu::export_to)
      .def("owns_stream", &owns_stream);
  py::enum_<Allocator>(module, "Allocator")
      .value("POOL", Allocator::Pool)
      .value("PLAIN", Allocator::Plain)
      .value("MANAGED", Allocator::Managed);
  py::class_<Allocation, DeviceMemory>(module, "Allocation")
      .def(py::init<Gpu&, size_t, Allocator>())
      .def_readonly("allocator", &Allocation::allocator)
      .def_readonly("address", &Allocation::address);
  py::class_<Stream>(module, "Stream")
      .def(py::init([](Gpu& device) { return std::make_unique<Stream>(device.context); }))
      .def_readonly("ptr", &Stream::handle);
}

struct CudaBackend : Backend {
  std::shared_ptr<Variant> make_variant(const py::kwargs& fields) const override {
    return std::make_shared<CudaVariant>(fields);
  }
  int current_device() const override { return cuda::current_device(); }
  std::optional<DeviceArray> read_array(py::handle object) const override {
    return read_cupy(object);
  }
  void add_to_module(py::module_& module) const override {
    add_device(module);
    add_dlpack(module);
    add_replayer(module);
    module.def("gpu_count", [] { return driver().device_count; });
    module.def("cuda_driver_version", [] { return driver().version; });
    module.def("has_graph_loops", [] { return driver().has_graph_loops(); });
    module.def("get_gpu", [] { return cuda::current_device(); });
    module.def("set_gpu", [](int number) { chosen_devices[CudaKind] = Gpu::get(number).number; });
    module.def("set_node_rank", [](int rank) { node_rank = rank; });
    module.def("know_cupy", &register_cupy);
    module.def("gpu_of", &device_of);
  }
};

}  // namespace

const Backend& backend() {
  static const CudaBackend instance;
  return instance;
}

}  // namespace pkport::cuda
