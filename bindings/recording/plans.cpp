#include "plans.hpp"

#include "../dispatch/dispatch.hpp"
#include "../steps/steps.hpp"
#include "../views/small.hpp"

namespace pkport {
namespace {

// Planning costs as much as twenty calls' Python, so a layout that comes only once or twice has
// none.
constexpr int calls_before_planning = 2;
constexpr size_t most_call_plans = 1 << 12;

// The fields after `objects` are those of a `Plan` in pkport/graph/plans.py.
struct CallPlan {
  int calls = 0;
  std::vector<py::object> objects;  // keeps alive those whose addresses are in its key
  bool is_for_numpy = false;
  std::shared_ptr<StepList> steps;
  size_t slots = 0;
  std::vector<py::object> converters;
};

auto& call_plans = *new std::unordered_map<Key, std::shared_ptr<CallPlan>, KeyHash>;
PyObject *call_and_plan = nullptr, *powers = nullptr;

double elements_in(PyObject* argument) {
  if (std::optional<ArrayRef> array = peek_array(argument)) {
    double size = 1;
    for (int axis = 0; axis < array->rank; ++axis) size *= array->shape[axis];
    return size;
  }
  if (Word value[2]; read_scalar(argument, value) == PythonInt) return value[0];
  if (!PyTuple_CheckExact(argument) && !PyList_CheckExact(argument)) return 0;
  // The extents of a shape multiply, and the first of several arrays stands for each.
  PyObject** items = PySequence_Fast_ITEMS(argument);
  Py_ssize_t count = Py_SIZE(argument);
  if (count && peek_array(items[0])) return count * elements_in(items[0]);
  double size = count <= max_rank;
  for (Py_ssize_t k = 0; size && k < count; ++k) {
    size *= PyLong_CheckExact(items[k]) ? elements_in(items[k]) : 0;
  }
  return size;
}

// A plan is made for arrays that are apart.
bool overlaps_target(const CallKey& key) {
  return key.arrays.size() > 1 &&
         extent_of(*peek_array(key.arrays[0])).overlaps(extent_of(*peek_array(key.arrays[1])));
}

std::shared_ptr<CallPlan> find_plan(CallKey& key) {
  if (auto found = call_plans.find(key.words); found != call_plans.end()) return found->second;
  if (call_plans.size() >= most_call_plans) forget_plans();
  auto plan = std::make_shared<CallPlan>();
  plan->objects = std::move(key.objects);
  return call_plans.emplace(key.words, plan).first->second;
}

void read_plan(CallPlan& plan, py::handle fields) {
  plan.is_for_numpy = fields.attr("is_for_numpy").cast<bool>();
  plan.slots = fields.attr("slots").cast<size_t>();
  plan.converters = fields.attr("converters").cast<std::vector<py::object>>();
  plan.steps = fields.attr("steps").cast<std::shared_ptr<StepList>>();
}

// The frame holds the arrays, the numbers and then the steps' own slots. The last gets the result.
py::object run_plan(const CallPlan& plan, CallKey& key) {
  py::list frame(plan.slots);
  size_t slot = 0;
  for (size_t k = 0; k < plan.slots; ++k) PyList_SET_ITEM(frame.ptr(), k, Py_NewRef(Py_None));
  // Converters run Python, during which another thread could resize a View.
  for (PyObject* array : key.arrays) frame[slot++] = py::handle(find_array(array, false)->object);
  if (!key.convert_numbers(plan.converters)) return {};
  for (const py::object& number : key.numbers) frame[slot++] = number;
  plan.steps->run(frame);
  return borrow(PyList_GET_ITEM(frame.ptr(), plan.slots - 1));
}

}  // namespace

bool may_need_kernels(PyObject* const* args, size_t count) {
  return std::any_of(args, args + count,
                     [](PyObject* x) { return elements_in(x) >= costly_limit; });
}

void forget_plans() { std::exchange(call_plans, {}); }

PlannedCall call_by_plan(Form form, PyObject* function, PyObject* const* args, size_t count,
                         PyObject* names) {
  if (recorder || pending_work || !call_and_plan) return {};
  CallKey key(static_cast<i64>(form), function);
  key.add_word(dispatcher.threads);
  bool fixes_exponent = function == powers && count == 2 && !peek_array(args[1]);
  if (!key.add_call(form, args, count, names, fixes_exponent)) return {};
  if (form == Form::InPlace && overlaps_target(key)) return {};
  std::shared_ptr<CallPlan> plan = find_plan(key);
  if (plan->steps) return {run_plan(*plan, key)};
  if (plan->calls > calls_before_planning || plan->calls++ < calls_before_planning) {
    return {{}, plan->is_for_numpy};
  }
  py::tuple values(count + (names ? PyTuple_GET_SIZE(names) : 0));
  for (size_t k = 0; k < values.size(); ++k) values[k] = py::handle(args[k]);
  py::tuple answer = py::handle(call_and_plan)(static_cast<int>(form), py::handle(function), values,
                                               names ? py::handle(names) : py::tuple(),
                                               key.layouts(), fixes_exponent);
  read_plan(*plan, answer[1]);
  return {answer[0]};
}

void add_plans(py::module_& module) {
  module.def("set_call_planner", [](py::object planner, py::object table_of_powers) {
    call_and_plan = planner.release().ptr();
    powers = table_of_powers.release().ptr();
  });
  module.def("launches_so_far", [] { return launches_so_far; });
}

}  // namespace pkport
