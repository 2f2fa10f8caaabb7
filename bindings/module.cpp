// pkport._core: what Python sees of the core. Its types are described in pkport/_core.pyi.
#include "dispatch/backend.hpp"

namespace pkport {

// Each adds the classes and functions of one source file.
using AddToModule = void(py::module_&);
AddToModule add_device_array, add_view, add_operators, add_small_functions, add_pages, add_writes,
    add_dispatch, add_steps, add_frozen, add_shares, add_queue, add_record, add_plans,
    add_array_function, add_fused, add_tensors;

}  // namespace pkport

PYBIND11_MODULE(_core, module) {
  using namespace pkport;
  init_values();
  for (AddToModule* add :
       {add_device_array, add_view, add_operators, add_small_functions, add_pages, add_writes,
        add_dispatch, add_steps, add_frozen, add_shares, add_queue, add_record, add_plans,
        add_array_function, add_fused, add_tensors}) {
    add(module);
  }
  for (const Backend* backend : backends) backend->add_to_module(module);
  // An exception in an atexit handler is printed, but does not change the exit status.
  module.def("fail_at_exit", [] { Py_AtExit([] { _exit(1); }); });
}
