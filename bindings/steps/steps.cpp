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
void yield_to_interpreter() { or_throw(PyObject_CallNoArgs(empty_function)); }

bool is_true(const StepArgument& condition, const py::list& frame) {
  int truth = PyObject_IsTrue(condition.value(frame).ptr());
  if (truth < 0) throw py::error_already_set();
  return truth;
}

// References in the caller's array, which unlike an array of py::object costs nothing while empty.
struct OwnedValues {
  PyObject** items;
  size_t count = 0;

  void add(py::object value) { items[count++] = value.release().ptr(); }
  ~OwnedValues() {
    for (size_t k = 0; k < count; ++k) Py_DECREF(items[k]);
  }
};

void run_step(const StepList::CallStep& call, const py::list& frame) {
  constexpr size_t few = 8;
  size_t count = call.arguments.size();
  PyObject* on_stack[few];
  std::unique_ptr<PyObject*[]> on_heap(count > few ? new PyObject*[count] : nullptr);
  OwnedValues values{on_heap ? on_heap.get() : on_stack};
  for (const StepArgument& argument : call.arguments) values.add(argument.value(frame));
  std::optional<ScopedValue<bool>> is_brief;
  if (call.is_brief) is_brief.emplace(step_is_brief, true);
  size_t named = PyTuple_GET_SIZE(call.names.ptr());
  py::object result = or_throw(PyObject_Vectorcall(call.function.ptr(), values.items, count - named,
                                                   named ? call.names.ptr() : nullptr));
  if (call.result) store(frame, *call.result, std::move(result));
}

void run_step(const StepList::ReleaseStep& release, const py::list& frame) {
  store(frame, release.slot, py::none());
}

void run_step(const StepList::ForStep& loop, const py::list& frame) {
  py::handle range(reinterpret_cast<PyObject*>(&PyRange_Type));
  py::object indexes =
      range(loop.start.value(frame), loop.stop.value(frame), loop.step.value(frame));
  for (py::handle index : indexes) {
    store(frame, loop.counter, or_throw(PyObject_CallOneArg(loop.counter_type.ptr(), index.ptr())));
    loop.body->run(frame);
    yield_to_interpreter();
  }
}

void run_step(const StepList::WhileStep& loop, const py::list& frame) {
  for (loop.header->run(frame); is_true(loop.condition, frame); loop.header->run(frame)) {
    loop.body->run(frame);
    yield_to_interpreter();
  }
}

void run_step(const StepList::BranchStep& branch, const py::list& frame) {
  (is_true(branch.condition, frame) ? branch.then : branch.otherwise)->run(frame);
}

void run_step(const std::shared_ptr<FrozenLaunch>& frozen, const py::list& frame) {
  frozen->launch(frame);
}

PyObject* run_entry(PyObject* self, PyObject* frame) {
  return raising_in_python([&] {
    if (!PyList_Check(frame)) throw py::type_error("a frame is a list");
    // Python has checked the type of `self`, and a cast would cost as much as a step.
    auto holder = reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder();
    holder.value_ptr<StepList>()->run(py::reinterpret_borrow<py::list>(frame));
    return py::none();
  });
}

// Adds the method `name`, which appends a step of type `StepKind` made from its arguments.
template <class StepKind, class... Fields, class Class>
void def_append(Class& list_class, const char* name) {
  list_class.def(name, [](StepList& self, Fields... fields) {
    self.steps.emplace_back(StepKind{std::move(fields)...});
  });
}

}  // namespace

py::object StepArgument::value(const py::list& frame) const {
  if (!slot) return object;
  py::object held = borrow(PyList_GetItem(frame.ptr(), *slot));
  if (!held) throw py::error_already_set();
  if (!window)
    return object.is_none() ? held : or_throw(PyObject_CallOneArg(object.ptr(), held.ptr()));
  return restrided(held, window->shape, window->strides, window->offset);
}

void StepList::run(const py::list& frame) const {
  for (const Step& step : steps) std::visit([&](const auto& kind) { run_step(kind, frame); }, step);
}

void add_steps(py::module_& module) {
  using Extents = std::vector<Py_ssize_t>;
  using OptionalSlot = std::optional<size_t>;
  using Body = StepList::Body;
  empty_function = py::eval("lambda: None", py::dict()).release().ptr();
  py::class_<StepArgument>(module, "StepArgument")
      .def(py::init(
          [](OptionalSlot slot, py::object object) { return StepArgument{slot, object, {}}; }))
      .def(py::init([](size_t slot, Extents shape, Extents strides, Py_ssize_t offset) {
        return StepArgument{slot, py::none(), StepArgument::SlotWindow{shape, strides, offset}};
      }));
  py::class_<StepList, Body> list(module, "StepList");
  static PyMethodDef run = {"run", run_entry, METH_O, nullptr};
  list.attr("run") = or_throw(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(list.ptr()), &run));
  list.def(py::init()).def("frozen_launches", &frozen_launches);
  def_append<std::shared_ptr<FrozenLaunch>, std::shared_ptr<FrozenLaunch>>(list, "add_frozen");
  def_append<StepList::CallStep, py::object, std::vector<StepArgument>, py::tuple, OptionalSlot,
             bool>(list, "add_call");
  def_append<StepList::ReleaseStep, size_t>(list, "add_release");
  def_append<StepList::ForStep, size_t, StepArgument, StepArgument, StepArgument, py::object, Body>(
      list, "add_for");
  def_append<StepList::WhileStep, Body, StepArgument, Body>(list, "add_while");
  def_append<StepList::BranchStep, StepArgument, Body, Body>(list, "add_branch");
}

}  // namespace pkport
