#include "small.hpp"

#include "../recording/plans.hpp"
#include "../recording/record.hpp"
#include "values.hpp"
#include "view.hpp"

namespace pkport {

void refuse_traced() {
  raise_error("TracingError",
              "this View was recorded, and has no elements: launch its graph first");
}

namespace {

constexpr int most_operands = 3;
PyObject* quiet_context = nullptr;  // in which NumPy neither warns nor raises for IEEE's results

// `extents` runs from the last axis to the first.
bool broadcast_into(i64* extents, const ArrayRef& array) {
  for (int axis = 0; axis < array.rank; ++axis) {
    i64 extent = array.shape[array.rank - 1 - axis];
    if (extents[axis] == 1) extents[axis] = extent;
    if (extent != 1 && extent != extents[axis]) return false;
  }
  return true;
}

// call_small(table, *operands) is table[their kinds](*operands) as a View. It is None unless they
// are host arrays and numbers that broadcast to a small shape, and the table has a function.
// A larger call may have a plan. A fused function records the call instead, whatever the size.
py::object call_small(PyObject* const* args, Py_ssize_t count) {
  if (recorder || count < 2 || count > 1 + most_operands) return py::none();
  if (pending_work && current_queue) {
    if (py::object result = record(Form::Elementwise, args[0], args + 1, count - 1)) return result;
  }
  py::object held[most_operands];
  PyObject* operands[most_operands];
  i64 extents[max_rank];
  std::fill_n(extents, max_rank, 1);
  long key = 0;
  int rank = -1;  // the greatest of the arrays'
  for (int k = 0; k < count - 1; ++k) {
    Word unused[2];
    std::optional<ArrayRef> array = find_array(args[k + 1], false);
    Kind kind = array ? array->kind : read_scalar(args[k + 1], unused);
    if (kind == Unsupported || kind == PythonUnsigned) return py::none();
    if (array && (array->device != on_host || !broadcast_into(extents, *array))) return py::none();
    if (array) rank = std::max(rank, array->rank);
    held[k] = borrow(array ? array->object : args[k + 1]);
    operands[k] = held[k].ptr();
    key = key << 8 | (kind + 1);
  }
  double size = 1;
  for (int axis = 0; axis < rank; ++axis) size *= extents[axis];
  if (rank < 0 || size == 0) return py::none();
  if (size >= costly_limit) {
    PlannedCall call = call_by_plan(Form::Elementwise, args[0], args + 1, count - 1);
    if (!call.is_for_numpy) return call.result ? call.result : py::none();
  }

  py::object function = or_throw(PyObject_GetItem(args[0], py::int_(key).ptr()));
  if (function.is_none()) return function;
  // A context serves one thread at a time.
  py::object context = or_throw(PyContext_Copy(quiet_context));
  if (PyContext_Enter(context.ptr())) throw py::error_already_set();
  PyObject* result = PyObject_Vectorcall(function.ptr(), operands, count - 1, nullptr);
  PyContext_Exit(context.ptr());
  return view_of_result(or_throw(result));
}

py::object describe(py::handle value) {
  if (std::optional<ArrayRef> array = peek_array(value.ptr())) {
    if (array->kind == Unsupported) return py::none();
    return py::make_tuple(static_cast<int>(array->kind), unit_axis(*array));
  }
  Word words[2];
  Kind kind = read_scalar(value.ptr(), words);
  if (kind == Unsupported) return py::none();
  return py::make_tuple(static_cast<int>(kind), -1);
}

py::object describe_packed(py::handle value) {
  std::optional<ArrayRef> array = peek_array(value.ptr());
  if (!array || array->packed_kind == Unsupported) return py::none();
  array->kind = array->packed_kind;
  return py::make_tuple(static_cast<int>(array->kind), unit_axis(*array));
}

}  // namespace

void add_small_functions(py::module_& module) {
  add_functions(module,
                {fast_function<call_small>("call_small"),
                 {"get_recorder",
                  [](PyObject*, PyObject*) { return Py_NewRef(recorder ? recorder : Py_None); },
                  METH_NOARGS, nullptr},
                 unary_function<view_of_result>("as_result")});
  module.def("set_small", [](i64 limit, i64 for_costly_calls, py::object context) {
    small_limit = limit;
    costly_limit = for_costly_calls;
    forget_plans();
    Py_XSETREF(quiet_context, context.release().ptr());
  });
  module.def("set_recorder", [](py::object object) {
    Py_XSETREF(recorder, object.is_none() ? nullptr : object.release().ptr());
  });
  module.def("describe", &describe);
  module.def("describe_packed", &describe_packed);
  module.def("refuse_traced", &refuse_traced);
  module.def("restrided", &restrided);
  module.def("address",
             [](const py::array& array) { return reinterpret_cast<std::uintptr_t>(array.data()); });
}

}  // namespace pkport
