#include "small.hpp"

#include "../recording/plans.hpp"
#include "../recording/record.hpp"
#include "values.hpp"
#include "view.hpp"
#include "writes.hpp"

namespace pkport {

void refuse_traced() {
  raise_error("TracingError",
              "this View was recorded, and has no elements: launch its graph first");
}

namespace {

constexpr int most_operands = 3;
PyObject* quiet_context = nullptr;
PyObject* spare_context = nullptr;  // a copy that no call is using
PyObject* ufunc_type;

// `extents` runs from the last axis to the first.
bool broadcast_into(i64* extents, const ArrayRef& array) {
  for (int axis = 0; axis < array.rank; ++axis) {
    i64 extent = array.shape[array.rank - 1 - axis];
    if (extents[axis] == 1) extents[axis] = extent;
    if (extent != 1 && extent != extents[axis]) return false;
  }
  return true;
}

// The operands of an elementwise call, as NumPy takes them.
class HostOperands {
 public:
  HostOperands(PyObject* const* args, int count) {
    i64 extents[max_rank];
    int rank = 0;  // the greatest of the arrays'
    bool has_array = false;
    for (int k = 0; k < count; ++k) {
      Word unused[2];
      std::optional<ArrayRef> array = find_array(args[k], false);
      Kind kind = array ? array->kind : read_scalar(args[k], unused);
      if (kind == Unsupported || kind == PythonUnsigned) return;
      while (array && rank < array->rank) extents[rank++] = 1;
      if (array && (array->device != on_host || !broadcast_into(extents, *array))) return;
      has_array |= array.has_value();
      held_[k] = borrow(values[k] = array ? array->object : args[k]);
      key_ = key_ << 8 | (kind + 1);
    }
    size = has_array;
    for (int axis = 0; axis < rank; ++axis) size *= extents[axis];
  }

  // Borrowed, since tables and their entries last as long as the process.
  PyObject* function_in(PyObject* table) const {
    static struct {
      PyObject *table, *function;
      long key;
    } latest[64];
    auto& entry =
        latest[(reinterpret_cast<std::uintptr_t>(table) + key_) * 0x9e3779b97f4a7c15 >> 58];
    if (entry.table != table || entry.key != key_) {
      entry = {table, or_throw(PyObject_GetItem(table, py::int_(key_).ptr())).ptr(), key_};
    }
    return entry.function;
  }

  PyObject* values[most_operands];
  double size = 0;  // of the result; 0 unless they are host arrays and numbers that broadcast

 private:
  py::object held_[most_operands];
  long key_ = 0;  // a byte for each operand's kind
};

// call_small(table, *operands) gives None where the C++ function gives a null object.
py::object call_small_from_python(PyObject* const* args, Py_ssize_t count) {
  py::object result = count ? call_small(args[0], args + 1, count - 1) : py::object();
  return result ? result : py::none();
}

py::object call_numpy_from_python(PyObject* const* args, Py_ssize_t count) {
  if (!count) throw py::type_error("call_numpy takes a function");
  return call_numpy(args[0], args + 1, count - 1);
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

QuietScope::QuietScope() : context_(std::exchange(spare_context, nullptr)) {
  if (!context_) context_ = or_throw(PyContext_Copy(quiet_context)).release().ptr();
  if (PyContext_Enter(context_)) throw py::error_already_set();
}

QuietScope::~QuietScope() {
  PyContext_Exit(context_);
  Py_XSETREF(spare_context, context_);
}

py::object call_numpy(PyObject* function, PyObject* const* args, size_t count) {
  QuietScope quiet;
  py::object result = or_throw(PyObject_Vectorcall(function, args, count, nullptr));
  if (!PyTuple_Check(result.ptr())) return result.is_none() ? result : view_of_result(result);
  py::tuple views(PyTuple_GET_SIZE(result.ptr()));
  for (size_t k = 0; k < views.size(); ++k) {
    views[k] = view_of_result(PyTuple_GET_ITEM(result.ptr(), k));
  }
  return std::move(views);
}

py::object call_small(PyObject* table, PyObject* const* args, int count) {
  if (count < 1 || count > most_operands || recorder) return {};
  if (pending_work && current_queue) {
    if (py::object result = record(Form::Elementwise, table, args, count)) return result;
  }
  HostOperands operands(args, count);
  if (!operands.size) return {};
  if (operands.size >= costly_limit) {
    PlannedCall call = call_by_plan(Form::Elementwise, table, args, count);
    if (!call.is_for_numpy) return call.result;
  }
  return call_numpy(operands.function_in(table), operands.values, count);
}

bool update_small(PyObject* table, PyObject* const* args) {
  if (is_queueing()) return bool(record(Form::InPlace, table, args, 2));
  if (pending_work || recorder) return false;
  if (may_need_kernels(args, 1)) {
    PlannedCall call = call_by_plan(Form::InPlace, table, args, 2);
    if (!call.is_for_numpy) return bool(call.result);
  }
  HostOperands operands(args, 2);
  if (!operands.size) return false;
  PyObject* function = operands.function_in(table);
  PyObject* target = operands.values[2] = operands.values[0];
  if (reinterpret_cast<PyObject*>(Py_TYPE(function)) != ufunc_type) return false;
  if (!is_plain_target(of_ndarray(target))) return false;
  QuietScope quiet;
  PyObject* result = PyObject_Vectorcall(function, operands.values, 3, nullptr);
  if (result) return Py_DECREF(result), true;
  // NumPy refuses a shape or a dtype before it writes, and pkport has its own words for that.
  if (!PyErr_ExceptionMatches(PyExc_TypeError) && !PyErr_ExceptionMatches(PyExc_ValueError)) {
    throw py::error_already_set();
  }
  return PyErr_Clear(), false;
}

void add_small_functions(py::module_& module) {
  ufunc_type = py::object(py::module_::import("numpy").attr("ufunc")).release().ptr();
  add_functions(module,
                {fast_function<call_small_from_python>("call_small"),
                 fast_function<call_numpy_from_python>("call_numpy"),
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
  module.def("array_uses", [] { return array_uses; });
  module.def("describe", &describe);
  module.def("describe_packed", &describe_packed);
  module.def("refuse_traced", &refuse_traced);
  module.def("restrided", &restrided);
  module.def("address",
             [](const py::array& array) { return reinterpret_cast<std::uintptr_t>(array.data()); });
}

}  // namespace pkport
