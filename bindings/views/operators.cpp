// A View's operators. The core takes elements and small host arrays, and leaves the rest to
// pkport/array/methods.py.

#include "elements.hpp"
#include "small.hpp"

namespace pkport {
namespace {

template <unaryfunc function>
PyObject* of_first(PyObject* operand, PyObject*) {
  return function(operand);
}

template <int comparison>
PyObject* compare_numbers(PyObject* left, PyObject* right) {
  return PyObject_RichCompare(left, right, comparison);
}

// Other powers may round differently from NumPy's.
PyObject* square_number(PyObject* base, PyObject* exponent) {
  return PyFloat_AsDouble(exponent) == 2 ? PyNumber_Multiply(base, base) : nullptr;
}

struct ViewOperator {
  const char* name;       // of its array function
  binaryfunc on_numbers;  // Python's own operator, or null if its result could be huge
  int slot = 0, in_place_slot = 0;
};

constexpr ViewOperator view_operators[] = {
    // In the order of Py_LT to Py_GE.
    {"less", compare_numbers<Py_LT>},
    {"less_equal", compare_numbers<Py_LE>},
    {"equal", compare_numbers<Py_EQ>},
    {"not_equal", compare_numbers<Py_NE>},
    {"greater", compare_numbers<Py_GT>},
    {"greater_equal", compare_numbers<Py_GE>},
    {"pow", square_number},
    {"negative", of_first<PyNumber_Negative>, Py_nb_negative},
    {"positive", of_first<PyNumber_Positive>, Py_nb_positive},
    {"abs", of_first<PyNumber_Absolute>, Py_nb_absolute},
    {"bitwise_invert", of_first<PyNumber_Invert>, Py_nb_invert},
    {"add", PyNumber_Add, Py_nb_add, Py_nb_inplace_add},
    {"subtract", PyNumber_Subtract, Py_nb_subtract, Py_nb_inplace_subtract},
    {"multiply", PyNumber_Multiply, Py_nb_multiply, Py_nb_inplace_multiply},
    {"divide", PyNumber_TrueDivide, Py_nb_true_divide, Py_nb_inplace_true_divide},
    {"floor_divide", PyNumber_FloorDivide, Py_nb_floor_divide, Py_nb_inplace_floor_divide},
    {"remainder", PyNumber_Remainder, Py_nb_remainder, Py_nb_inplace_remainder},
    {"bitwise_and", PyNumber_And, Py_nb_and, Py_nb_inplace_and},
    {"bitwise_or", PyNumber_Or, Py_nb_or, Py_nb_inplace_or},
    {"bitwise_xor", PyNumber_Xor, Py_nb_xor, Py_nb_inplace_xor},
    {"bitwise_left_shift", nullptr, Py_nb_lshift, Py_nb_inplace_lshift},
    {"bitwise_right_shift", PyNumber_Rshift, Py_nb_rshift, Py_nb_inplace_rshift},
};
constexpr int operator_count = std::size(view_operators), power_operator = Py_GE + 1;

// The kinds in which Python's operator computes what the array function does, if there are any.
struct NumberSignature {
  bool is_known;
  signed char operand, result;
};

struct OperatorState {
  PyObject *name, *table;  // the table is for `call_small`
  NumberSignature signatures[PythonUnsigned + 1][PythonUnsigned + 1];
} operator_states[operator_count];

PyObject *operate_in_python, *update_in_python, *find_number_signature;

NumberSignature number_signature(int which, const Kind* kinds, int count) {
  NumberSignature& signature = operator_states[which].signatures[kinds[0]][kinds[1]];
  if (signature.is_known) return signature;
  std::vector<int> listed(kinds, kinds + count);
  py::object found = py::handle(find_number_signature)(view_operators[which].name, listed);
  auto [operand, result] = found.cast<std::pair<signed char, signed char>>();
  return signature = {true, operand, result};
}

// Applies Python's own operator to elements and numbers. Where that raises, or an operand or the
// result does not fit its kind, it gives a null object, and NumPy is left to decide.
py::object operate_on_elements(int which, PyObject* const* operands, int count) {
  binaryfunc on_numbers = view_operators[which].on_numbers;
  Word words[2][2];
  Kind kinds[2] = {};
  for (int k = 0; k < count; ++k) {
    if ((kinds[k] = read_number(operands[k], words[k])) == Unsupported) return {};
  }
  if (!on_numbers || recorder) return {};
  NumberSignature signature = number_signature(which, kinds, count);
  auto operand_kind = Kind(signature.operand), result_kind = Kind(signature.result);
  if (result_kind == Unsupported) return {};
  py::object numbers[2];
  Word converted[2] = {};
  for (int k = 0; k < count; ++k) {
    if (!convert_number(words[k], kinds[k], operand_kind, converted)) return {};
    numbers[k] = to_python(converted, operand_kind, operand_kind);
  }
  auto result = py::reinterpret_steal<py::object>(on_numbers(numbers[0].ptr(), numbers[1].ptr()));
  if (!result) return PyErr_Clear(), result;
  Kind kind = read_scalar(result.ptr(), words[0]);
  if (!convert_number(words[0], kind, result_kind, converted)) return {};
  py::object element = element_view(result_kind, converted);
  reinterpret_cast<ViewBase*>(element.ptr())->is_owner = true;
  return element;
}

// `right` is null for a unary operator.
PyObject* operate(int which, PyObject* left, PyObject* right) {
  return raising_in_python([&] {
    const OperatorState& state = operator_states[which];
    PyObject* args[] = {state.name, left, right};
    int count = right ? 2 : 1;
    py::object result = operate_on_elements(which, args + 1, count);
    if (!result) result = call_small(state.table, args + 1, count);
    return result ? result : or_throw(PyObject_Vectorcall(operate_in_python, args, 1 + count, {}));
  });
}

PyObject* operate_in_place(int which, PyObject* target, PyObject* operand) {
  if (as_view(target)->is_element && !recorder) return operate(which, target, operand);
  return raising_in_python([&] {
    const OperatorState& state = operator_states[which];
    PyObject* args[] = {state.name, target, operand};
    bool is_done = update_small(state.table, args + 1);
    return is_done ? borrow(target) : or_throw(PyObject_Vectorcall(update_in_python, args, 3, {}));
  });
}

PyObject* raise_to_power(PyObject* base, PyObject* exponent, PyObject* modulus) {
  if (modulus == Py_None) return operate(power_operator, base, exponent);
  return raising_in_python([&] {
    auto whole = [](PyObject* number) { return or_throw(PyNumber_Index(number)); };
    return or_throw(PyNumber_Power(whole(base).ptr(), whole(exponent).ptr(), whole(modulus).ptr()));
  });
}

template <int which>
void add_slots_from(std::vector<PyType_Slot>& slots) {
  unaryfunc unary = [](PyObject* x) { return operate(which, x, nullptr); };
  binaryfunc binary = [](PyObject* x, PyObject* y) { return operate(which, x, y); };
  binaryfunc in_place = [](PyObject* x, PyObject* y) { return operate_in_place(which, x, y); };
  constexpr ViewOperator row = view_operators[which];
  slots.push_back(row.in_place_slot ? type_slot(row.slot, binary) : type_slot(row.slot, unary));
  if (row.in_place_slot) slots.push_back(type_slot(row.in_place_slot, in_place));
  if constexpr (which + 1 < operator_count) add_slots_from<which + 1>(slots);
}

}  // namespace

std::vector<PyType_Slot> operator_slots() {
  richcmpfunc compare = [](PyObject* x, PyObject* y, int which) { return operate(which, x, y); };
  ternaryfunc power_in_place = [](PyObject* target, PyObject* exponent, PyObject*) {
    return operate_in_place(power_operator, target, exponent);
  };
  std::vector slots = {type_slot(Py_tp_richcompare, compare),
                       type_slot(Py_nb_power, raise_to_power),
                       type_slot(Py_nb_inplace_power, power_in_place)};
  add_slots_from<power_operator + 1>(slots);
  return slots;
}

void add_operators(py::module_& module) {
  module.def("set_operators", [](const py::dict& tables, py::object operate, py::object update,
                                 py::object number_signature) {
    for (int which = 0; which < operator_count; ++which) {
      const char* name = view_operators[which].name;
      operator_states[which].name = intern(name);
      operator_states[which].table = py::object(tables[name]).release().ptr();
    }
    operate_in_python = operate.release().ptr();
    update_in_python = update.release().ptr();
    find_number_signature = number_signature.release().ptr();
  });
}

}  // namespace pkport
