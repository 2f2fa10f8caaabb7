#include "halo.hpp"

#include <algorithm>
#include <vector>

#include "../dispatch/dispatch.hpp"

namespace pkport {
namespace {

// MPI writes into their buffers until they finish, even if their Views are dropped.
auto& in_flight = *new std::vector<std::shared_ptr<Halo>>;

py::object or_throw(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

}  // namespace

Halo::Halo(const py::kwargs& fields)
    : memory_(fields["memory"]),
      copies_(fields["copies"]),
      settling_(fields["settling"]),
      receives_(fields["receives"]),
      sends_(fields["sends"]),
      empty_sends_(fields["empty_sends"]),
      is_complete_(fields["is_complete"]),
      complete_(fields["complete"]) {}

void Halo::start() {
  finish();
  bool sends_cells = has_changed || is_shared;
  if (sends_cells) {
    for (py::handle copy : copies_) or_throw(PyObject_CallNoArgs(copy.ptr()));
  }
  for (py::handle settle : settling_) settle();
  for (const py::tuple* posts : {&receives_, sends_cells ? &sends_ : &empty_sends_}) {
    for (py::handle post : *posts) {
      py::object request = or_throw(PyObject_CallNoArgs(post.ptr()));
      if (requests_.empty()) in_flight.push_back(shared_from_this());
      requests_.append(request);
    }
  }
  has_changed = false;
}

void Halo::finish() {
  if (requests_.empty()) return;
  // A profile counts the waits, even those of no length.
  if (is_complete_.is_none() || dispatcher.observe ||
      or_throw(PyObject_CallOneArg(is_complete_.ptr(), requests_.ptr())).ptr() != Py_True) {
    complete_(requests_);
  }
  requests_ = py::list();
  std::shared_ptr<Halo> self = shared_from_this();
  in_flight.erase(std::remove(in_flight.begin(), in_flight.end(), self), in_flight.end());
}

void add_halo(py::module_& module) {
  py::class_<Halo, std::shared_ptr<Halo>>(module, "Halo")
      .def(py::init([](const py::kwargs& fields) { return std::make_shared<Halo>(fields); }))
      .def("start", &Halo::start)
      .def("finish", &Halo::finish)
      .def_readwrite("has_changed", &Halo::has_changed)
      .def_readwrite("is_shared", &Halo::is_shared);
  module.def("finish_halos", [] {
    for (const auto& halo : std::vector(in_flight)) halo->finish();
  });
}

}  // namespace pkport
