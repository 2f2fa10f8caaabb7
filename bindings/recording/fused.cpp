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

// `function(*values)`, of which the last go by `names`, once each run has filled in its own.
struct BoundStep {
  // A place among the values, a block, and how to find the value in that block's memory: by a
  // function, by a shape, strides and an offset on the host, or else as the whole of it.
  using ArrayLayout = std::tuple<std::vector<Py_ssize_t>, std::vector<Py_ssize_t>, Py_ssize_t>;
  using ResultPart = std::tuple<size_t, py::object, py::object, std::optional<ArrayLayout>>;

  py::object function;
  std::vector<py::object> values;
  py::tuple names;
  std::vector<ResultPart> parts;
  std::vector<std::pair<size_t, size_t>> numbers;  // a place among the values, and among those
  std::vector<py::object> starts, ends;            // blocks to allocate before, and to free after
  bool is_brief;

  void run(py::dict& memory, const py::list& given) const {
    for (const py::object& block : starts) memory[block] = block.attr("allocate")();
    std::vector<py::object> own = values;
    for (const auto& [place, block, within, layout] : parts) {
      py::object& value = own.at(place) = memory[block];
      if (layout) {
        const auto& [shape, strides, offset] = *layout;
        py::array whole = value;
        const char* start = static_cast<const char*>(whole.data()) + offset;
        value = py::array(whole.dtype(), shape, strides, start, whole);
      } else if (!within.is_none()) {
        value = within(value);
      }
    }
    for (auto [place, number] : numbers) own.at(place) = given[number];
    std::vector<PyObject*> pointers(own.size());
    for (size_t k = 0; k < own.size(); ++k) pointers[k] = own[k].ptr();
    step_is_brief = is_brief;
    auto result = py::reinterpret_steal<py::object>(
        PyObject_Vectorcall(function.ptr(), pointers.data(), own.size() - names.size(),
                            names.empty() ? nullptr : names.ptr()));
    step_is_brief = false;
    if (!result) throw py::error_already_set();
    for (const py::object& block : ends) {
      if (PyDict_DelItem(memory.ptr(), block.ptr())) throw py::error_already_set();
    }
  }
};

}  // namespace

void add_fused(py::module_& module) {
  using Objects = std::vector<py::object>;
  using Fields = std::tuple<py::object, Objects, py::tuple, std::vector<BoundStep::ResultPart>,
                            std::vector<std::pair<size_t, size_t>>, Objects, Objects, bool>;
  struct BoundSteps {
    std::vector<BoundStep> steps;
  };
  module.def("may_start_queue",
             [] { return !current_queue && !recorder && default_space() != Debug; });
  module.def("needs_trust", [](py::handle view) { return needs_trust(as_view(view.ptr())); });
  module.def("need_no_stand_ins", [](const py::tuple& args, const py::dict& keywords) {
    return std::all_of(args.begin(), args.end(), needs_no_stand_in) &&
           std::all_of(keywords.begin(), keywords.end(),
                       [](auto item) { return needs_no_stand_in(item.second); });
  });
  module.def("call_queueing", &call_queueing);
  py::class_<BoundSteps>(module, "BoundSteps")
      .def(py::init([](const std::vector<Fields>& given) {
        BoundSteps made;
        for (const Fields& each : given) {
          made.steps.push_back(std::apply([](auto&... x) { return BoundStep{x...}; }, each));
        }
        return made;
      }))
      .def("run", [](const BoundSteps& self, py::dict memory, const py::list& numbers) {
        for (const BoundStep& step : self.steps) step.run(memory, numbers);
      });
}

}  // namespace pkport
