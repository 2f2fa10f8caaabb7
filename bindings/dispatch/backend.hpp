// The core's half of a back end. Launching is a method of its Variant, and replaying of its
// Replayer. The other half is `Backend` in pkport/backends/interface.py.
#pragma once

#include "variant.hpp"

namespace pkport {

struct Backend {
  virtual std::shared_ptr<Variant> make_variant(const py::kwargs& fields) const = 0;

  // The calling thread's device, for a policy that names none. It never throws.
  virtual int current_device() const = 0;

  // Reads another library's device array, if the back end knows a quicker way than Python's.
  virtual std::optional<DeviceArray> read_array(py::handle) const { return {}; }

  // Adds the classes and functions that the back end's Python half needs.
  virtual void add_to_module(py::module_& module) const = 0;
};

// bindings/backends.cpp defines these.
extern const std::vector<const Backend*> backends;
const Backend& backend_of(int space);

}  // namespace pkport
