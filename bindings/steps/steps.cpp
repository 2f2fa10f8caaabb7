#include "steps.hpp"

#include <pybind11/eval.h>

#include "../dispatch/dispatch.hpp"
#include "frozen.hpp"

namespace pkport {
namespace {

PyObject* empty_function;

void store(const py::list& frame, size_t slot, py::object value) {
  if (PyList_SetItem(frame.ptr(), slot, value.release().ptr())) throw py::error_already_set();
}

// Entering any Python function runs signal handlers, and gives the GIL to a thread that waits.
void yield_to_interpreter() { checked(PyObject_CallNoArgs(empty_function)); }

bool is_true(const Argument& condition, const py::list& frame) {
  return py::bool_(condition.value(frame));
}

void run_step(const StepList::Call& call, const py::list& frame) {
  std::vector<py::object> values;
  values.reserve(call.arguments.size());
  for (const Argument& argument : call.arguments) values.push_back(argument.value(frame));
  static_assert(sizeof(py::object) == sizeof(PyObject*));
  bool was_brief = std::exchange(step_is_brief, call.is_brief);
  PyObject* returned = PyObject_Vectorcall(
      call.function.ptr(), reinterpret_cast<PyObject* const*>(values.data()),
      values.size() - call.names.size(), call.names.empty() ? nullptr : call.names.ptr());
  step_is_brief = was_brief;
  py::object result = checked(returned);
  if (call.result) store(frame, *call.result, std::move(result));
}

void run_step(const StepList::Release& release, const py::list& frame) {
  store(frame, release.slot, py::none());
}

void run_step(const StepList::For& loop, const py::list& frame) {
  py::handle range(reinterpret_cast<PyObject*>(&PyRange_Type));
  py::object indexes =
      range(loop.start.value(frame), loop.stop.value(frame), loop.step.value(frame));
  for (py::handle index : indexes) {
    store(frame, loop.counter, checked(PyObject_CallOneArg(loop.counter_type.ptr(), index.ptr())));
    loop.body->run(frame);
    yield_to_interpreter();
  }
}

void run_step(const StepList::While& loop, const py::list& frame) {
  for (loop.header->run(frame); is_true(loop.condition, frame); loop.header->run(frame)) {
    loop.body->run(frame);
    yield_to_interpreter();
  }
}

void run_step(const StepList::Branch& branch, const py::list& frame) {
  (is_true(branch.condition, frame) ? branch.then : branch.otherwise)->run(frame);
}

void run_step(const std::shared_ptr<Frozen>& frozen, const py::list& frame) {
  frozen->launch(frame);
}

PyObject* run_entry(PyObject* self, PyObject* frame) {
  return raising_in_python([&] {
    if (!PyList_Check(frame)) throw py::type_error("a frame is a list");
    py::handle(self).cast<const StepList&>().run(py::reinterpret_borrow<py::list>(frame));
    return py::none();
  });
}

// Adds the method `name`, which appends a step of type `Kind` made from its arguments.
template <class Kind, class... Fields, class Class>
void def_append(Class& list_class, const char* name) {
  list_class.def(name, [](StepList& self, Fields... fields) {
    self.steps.emplace_back(Kind{std::move(fields)...});
  });
}

}  // namespace

py::object Argument::value(const py::list& frame) const {
  if (!slot) return object;
  py::object held = frame[*slot];
  if (!window)
    return object.is_none() ? held : checked(PyObject_CallOneArg(object.ptr(), held.ptr()));
  return restrided(held, window->shape, window->strides, window->offset);
}

void StepList::run(const py::list& frame) const {
  for (const Step& step : steps) std::visit([&](const auto& kind) { run_step(kind, frame); }, step);
}

void add_steps(py::module_& module) {
  using Extents = std::vector<Py_ssize_t>;
  using Slot = std::optional<size_t>;
  using Body = StepList::Body;
  empty_function = py::eval("lambda: None", py::dict()).release().ptr();
  py::class_<Argument>(module, "StepArgument")
      .def(py::init([](Slot slot, py::object object) { return Argument{slot, object, {}}; }))
      .def(py::init([](size_t slot, Extents shape, Extents strides, Py_ssize_t offset) {
        return Argument{slot, py::none(), Argument::Window{shape, strides, offset}};
      }));
  py::class_<StepList, Body> list(module, "StepList");
  static PyMethodDef run = {"run", run_entry, METH_O, nullptr};
  list.attr("run") = checked(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(list.ptr()), &run));
  list.def(py::init()).def("frozen_launches", &frozen_launches);
  def_append<std::shared_ptr<Frozen>, std::shared_ptr<Frozen>>(list, "add_frozen");
  def_append<StepList::Call, py::object, std::vector<Argument>, py::tuple, Slot, bool>(list,
                                                                                       "add_call");
  def_append<StepList::Release, size_t>(list, "add_release");
  def_append<StepList::For, size_t, Argument, Argument, Argument, py::object, Body>(list,
                                                                                    "add_for");
  def_append<StepList::While, Body, Argument, Body>(list, "add_while");
  def_append<StepList::Branch, Argument, Body, Body>(list, "add_branch");
}

}  // namespace pkport
