// The exchange of one distributed View's ghosts, as calls that pkport/distributed/halo.py has
// bound.
#pragma once

#include <pybind11/pybind11.h>

#include <memory>

namespace pkport {

namespace py = pybind11;

// Every rank starts every exchange, but one whose cells are as they were sends no data. So ranks
// need not agree on whose cells have changed, and no rank can be left waiting.
class Halo : public std::enable_shared_from_this<Halo> {
 public:
  explicit Halo(const py::kwargs& fields);

  void start();
  void finish();

  bool has_changed = true;  // since its neighbours last heard from it
  bool is_shared = false;   // with the user, who may then change it at any time

 private:
  py::object memory_;                         // that the messages point into
  py::tuple copies_, settling_;               // calls that come before the messages
  py::tuple receives_, sends_, empty_sends_;  // calls that return requests
  py::object is_complete_;                    // (requests); None if messages need unpacking
  py::object complete_;                       // (requests), which waits and unpacks
  py::list requests_;
};

void add_halo(py::module_& module);

}  // namespace pkport
