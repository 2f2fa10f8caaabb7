#include "plans.hpp"

#include <bitset>

#include "../dispatch/dispatch.hpp"
#include "../steps/steps.hpp"
#include "../views/small.hpp"
#include "../views/view.hpp"

namespace pkport {
namespace {

// Planning costs as much as twenty calls' Python, so a layout that comes only once or twice has
// none.
constexpr int fewest_calls_before_planning = 2, calls_to_pay_back = 20;
constexpr int unpaid_plans_per_doubling = 16, most_doublings = 6;
constexpr size_t most_call_plans = 1 << 12, most_numpy_arguments = 256;

// The fields after `objects` are those of a `Plan` in pkport/graph/plans.py.
struct CallPlan {
  int calls = 1;  // the first is only noted in `seen_keys`
  bool is_made = false;
  int reuses = 0;                   // counted up to `calls_to_pay_back`
  std::vector<py::object> objects;  // keeps alive those whose addresses are in its key
  bool is_for_numpy = false, writes_first = false;
  std::shared_ptr<StepList> steps;
  size_t slots = 0;
  std::vector<py::object> converters;
  // From its `NumpyPlan`.
  py::object numpy_function, finish;
  std::vector<py::object> constants;
  std::optional<ArrayLayout> window;
  i64 offset = 0;
};

auto& call_plans = *new std::unordered_map<Key, std::shared_ptr<CallPlan>, KeyHash>;
// A bit for each hash, so that a key which never returns takes no memory. A collision only brings
// a plan forward by one call.
std::bitset<1 << 18> seen_keys;
size_t keys_since_clearing = 0;
// For each function, how many of its plans have not been reused enough to pay for their making.
auto& unpaid_plans = *new std::unordered_map<PyObject*, int>;
PyObject *call_and_plan = nullptr, *powers = nullptr;
thread_local bool is_planning = false;  // so the calls within this one take their plain paths

// A function whose layouts come a few times each and never again soon stops getting plans.
int calls_before_planning(PyObject* function) {
  int doublings = unpaid_plans[function] / unpaid_plans_per_doubling;
  return fewest_calls_before_planning << std::clamp(doublings, 0, most_doublings);
}

// A plan is made for arrays that are apart.
bool overlaps_target(const CallKey& key) {
  return key.arrays.size() > 1 &&
         extent_of(*peek_array(key.arrays[0])).overlaps(extent_of(*peek_array(key.arrays[1])));
}

// A result may take its `layout` from a View, whose strides do not always tell it.
void add_layout_labels(CallKey& key) {
  static PyObject* name = intern("_layout");
  for (PyObject* array : key.arrays) {
    if (!as_view(array)) continue;
    key.add_word(reinterpret_cast<i64>(or_throw(PyObject_GetAttr(array, name)).ptr()));
  }
}

// Calls whose settings keep changing, such as `full(n, time)`, must not push out the others' plans.
void make_room() {
  for (auto& [words, plan] : std::exchange(call_plans, {})) {
    bool is_kept = plan->is_made && call_plans.size() < most_call_plans / 2;
    if (is_kept) call_plans.emplace(words, plan);
  }
}

void forget_seen_keys() {
  seen_keys.reset();
  keys_since_clearing = 0;
}

// Null for a key that comes for the first time.
std::shared_ptr<CallPlan> find_plan(CallKey& key) {
  if (auto found = call_plans.find(key.words); found != call_plans.end()) return found->second;
  if (size_t bit = KeyHash()(key.words) % seen_keys.size(); !seen_keys[bit]) {
    if (++keys_since_clearing > most_call_plans) forget_seen_keys();
    seen_keys[bit] = true;
    return nullptr;
  }
  if (call_plans.size() >= most_call_plans) make_room();
  auto plan = std::make_shared<CallPlan>();
  plan->objects = std::move(key.objects);
  return call_plans.emplace(key.words, plan).first->second;
}

void read_plan(CallPlan& plan, py::handle fields) {
  plan.is_for_numpy = fields.attr("is_for_numpy").cast<bool>();
  plan.writes_first = fields.attr("writes_first").cast<bool>();
  plan.slots = fields.attr("slots").cast<size_t>();
  plan.converters = fields.attr("converters").cast<std::vector<py::object>>();
  plan.steps = fields.attr("steps").cast<std::shared_ptr<StepList>>();
  py::object in_numpy = fields.attr("in_numpy");
  if (in_numpy.is_none()) return;
  auto unless_none = [&](const char* name) {
    py::object field = in_numpy.attr(name);
    return field.is_none() ? py::object() : field;
  };
  plan.constants = in_numpy.attr("constants").cast<std::vector<py::object>>();
  plan.finish = unless_none("finish");
  plan.numpy_function = unless_none("function");
  plan.offset = in_numpy.attr("offset").cast<i64>();
  if (py::object window = unless_none("window")) plan.window.emplace(*peek_array(window.ptr()));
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

// A null object sends the call down its plain path, which also words any error.
py::object run_in_numpy(const CallPlan& plan, CallKey& key) {
  PyObject* args[most_numpy_arguments];
  size_t count = 0;
  if (key.arrays.size() + plan.constants.size() > most_numpy_arguments) return {};
  for (PyObject* array : key.arrays) {
    ViewBase* view = as_view(array);
    // NumPy may release the GIL, and another thread then resize the View.
    key.objects.push_back(borrow(args[count++] = view ? view->array : array));
  }
  for (const py::object& constant : plan.constants) args[count++] = constant.ptr();
  try {
    py::object result = call_numpy(plan.numpy_function.ptr(), args, count);
    if (result.is_none()) return {};
    return plan.finish ? plan.finish(result) : result;
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return {};
  }
}

py::object window_of(const CallPlan& plan, PyObject* whole) {
  ViewBase* view = as_view(whole);
  auto memory = borrow(view ? view->array : whole);
  if (view) count_reference(view);
  char* start = py::detail::array_proxy(memory.ptr())->data;
  return new_view(plan.window->within(memory, start + plan.offset));
}

}  // namespace

bool may_need_kernels(PyObject* const* args, size_t count) {
  return std::any_of(args, args + count, [](PyObject* object) {
    std::optional<ArrayRef> array = peek_array(object);
    double size = bool(array);
    for (int axis = 0; array && axis < array->rank; ++axis) size *= array->shape[axis];
    return size >= costly_limit;
  });
}

void forget_plans() {
  forget_seen_keys();
  unpaid_plans.clear();
  std::exchange(call_plans, {});
}

PlannedCall call_by_plan(Form form, PyObject* function, PyObject* const* args, size_t count,
                         PyObject* names) {
  if (recorder || pending_work || is_planning || !call_and_plan) return {};
  CallKey key(static_cast<i64>(form), function);
  key.add_word(dispatcher.threads);
  bool fixes_exponent = function == powers && count == 2 && !peek_array(args[1]);
  if (!key.add_call(form, args, count, names, fixes_exponent)) return {};
  if (form == Form::Function) add_layout_labels(key);
  std::shared_ptr<CallPlan> plan = find_plan(key);
  if (!plan) return {};
  if ((form == Form::InPlace || plan->writes_first) && overlaps_target(key)) return {};
  if (plan->is_made && plan->reuses < calls_to_pay_back && ++plan->reuses == calls_to_pay_back) {
    --unpaid_plans[function];
  }
  if (plan->numpy_function) return {run_in_numpy(*plan, key)};
  if (plan->window) return {window_of(*plan, key.arrays[0])};
  if (plan->steps) return {run_plan(*plan, key)};
  if (plan->is_made || plan->calls++ < calls_before_planning(function)) {
    return {{}, plan->is_for_numpy};
  }
  plan->is_made = true;
  ++unpaid_plans[function];
  py::tuple values(count + (names ? PyTuple_GET_SIZE(names) : 0));
  for (size_t k = 0; k < values.size(); ++k) values[k] = py::handle(args[k]);
  ScopedValue planning(is_planning, true);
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
  module.def("forget_plans", &forget_plans);
  module.def("launches_so_far", [] { return launches_so_far; });
}

}  // namespace pkport
