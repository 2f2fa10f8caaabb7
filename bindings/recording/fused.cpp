// What a fused function does on every call: look at its arguments, and run its body into a queue.

#include "../dispatch/dispatch.hpp"
#include "../views/aliases.hpp"
#include "../views/small.hpp"
#include "../views/values.hpp"
#include "../views/view.hpp"
#include "queue.hpp"

namespace pkport {
namespace {

// Whether a View has aliases, and is too large for each recorded call to take a copy of it.
bool needs_trust(ViewBase* view) {
  std::optional<Deferred> part =
      view ? as_deferred(reinterpret_cast<PyObject*>(view)) : std::nullopt;
  return part && part->buffer->memory() && !fits_snapshot(*part) &&
         aliases::count(part->buffer->memory());
}

// Whether a fused function can take this argument as it is, with no check for aliases.
bool needs_no_stand_in(py::handle value) {
  Word unused[2];
  if (ViewBase* view = as_view(value.ptr())) {
    return Py_TYPE(value.ptr()) == slice_type && !needs_trust(view);  // and not a stand-in's result
  }
  return value.is_none() || read_scalar(value.ptr(), unused) != Unsupported;
}

// Runs the body of a fused function, and then what that has left in the queue.
py::object call_queueing(CallQueue& queue, py::handle function, const py::tuple& args,
                         const py::dict& keywords, py::handle view_class) {
  queue.view_class =
      view_class.is_none() ? nullptr : reinterpret_cast<PyTypeObject*>(view_class.ptr());
  py::object result;
  try {
    OpenQueue open(queue);
    result = or_throw(PyObject_Call(function.ptr(), args.ptr(), keywords.ptr()));
  } catch (py::error_already_set& error) {
    try {
      queue.close(error.matches(PyExc_KeyboardInterrupt));
    } catch (py::error_already_set& later) {
      PyException_SetContext(later.value().ptr(), error.value().inc_ref().ptr());
      throw;
    }
    throw;
  }
  queue.close(false);
  return result;
}

}  // namespace

void add_fused(py::module_& module) {
  module.def("may_start_queue",
             [] { return !current_queue && !recorder && default_space() != Debug; });
  module.def("needs_trust", [](py::handle view) { return needs_trust(as_view(view.ptr())); });
  module.def("need_no_stand_ins", [](const py::tuple& args, const py::dict& keywords) {
    return std::all_of(args.begin(), args.end(), needs_no_stand_in) &&
           std::all_of(keywords.begin(), keywords.end(),
                       [](auto item) { return needs_no_stand_in(item.second); });
  });
  module.def("call_queueing", &call_queueing);
}

}  // namespace pkport
