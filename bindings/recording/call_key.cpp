#include "call_key.hpp"

#include "../dispatch/dispatch.hpp"
#include "../views/view.hpp"

namespace pkport {
namespace {

constexpr size_t longest_key = 1024;

// Each argument is a tag, followed by the words that describe it.
enum Tag : i64 { ArrayTag, NumberTag, ConstantTag, ObjectTag, TupleTag, ListTag };

// The last key's vectors, emptied. Allocating them would take as long as a small call does.
auto& spare_parts = *new CallKeyParts;

bool is_constant(PyObject* object) {
  return object == Py_None ||
         std::any_of(constant_types.begin(), constant_types.end(),
                     [&](PyTypeObject* type) { return PyObject_TypeCheck(object, type); });
}

}  // namespace

CallKey::CallKey(i64 form, PyObject* function) : CallKeyParts(std::move(spare_parts)) {
  words = {form, default_space(), chosen_devices[CudaKind], chosen_devices[OpenCLKind]};
  add_object(function);
}

CallKey::~CallKey() {
  if (!words.capacity()) return;  // it was moved
  objects.clear();
  arrays.clear();
  numbers.clear();
  spare_parts = std::move(*this);
}

void CallKey::add_object(PyObject* object) {
  add_words({ObjectTag, reinterpret_cast<i64>(object)});
  objects.push_back(borrow(object));
}

void CallKey::add_text(PyObject* text) {
  Py_INCREF(text);
  PyUnicode_InternInPlace(&text);
  add_object(or_throw(text).ptr());
}

bool CallKey::add_array(PyObject* object) {
  std::optional<ArrayRef> array = peek_array(object);
  if (!array || array->kind == Unsupported || array->device < on_host) return false;
  ViewBase* view = as_view(object);
  i64 flags = view ? 1 | view->is_element << 1 | view->is_atomic << 2 : 0;
  add_words({ArrayTag, array->kind, array->device, array->writeable, flags, array->rank});
  for (int axis = 0; axis < array->rank; ++axis) {
    add_words({array->shape[axis], array->strides[axis]});
  }
  arrays.push_back(object);
  return true;
}

bool CallKey::add_number(PyObject* object) {
  Word unused[2];
  Kind kind = read_scalar(object, unused);
  if (kind == Unsupported || kind == PythonUnsigned) return false;
  add_words({NumberTag, kind});
  numbers.push_back(borrow(object));
  return true;
}

bool CallKey::add_argument(PyObject* object) {
  if (words.size() > longest_key) return false;
  Word value[2] = {};
  if (Py_TYPE(object) == slice_type) return add_array(object);
  if (Kind kind = read_scalar(object, value); kind != Unsupported) {
    add_words({ConstantTag, kind, value[0], value[1]});
  } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    add_words({PyList_Check(object) ? ListTag : TupleTag, Py_SIZE(object)});
    PyObject** items = PySequence_Fast_ITEMS(object);
    return std::all_of(items, items + Py_SIZE(object),
                       [&](PyObject* item) { return add_argument(item); });
  } else if (PyUnicode_CheckExact(object)) {
    add_text(object);
  } else if (!add_array(object)) {
    if (!is_constant(object)) return false;
    add_object(object);
  }
  return true;
}

bool CallKey::add_call(Form form, PyObject* const* args, size_t count, PyObject* names,
                       bool fixes_exponent) {
  size_t total = count + (names ? PyTuple_GET_SIZE(names) : 0);
  for (size_t k = 0; k < total; ++k) {
    if (k >= count) add_text(PyTuple_GET_ITEM(names, k - count));
    bool is_setting = form == Form::Function || (fixes_exponent && k == 1);
    if (is_setting ? !add_argument(args[k]) : !add_array(args[k]) && !add_number(args[k])) {
      return false;
    }
  }
  return true;
}

py::list CallKey::layouts() const {
  py::list traced;
  for (PyObject* array : arrays) traced.append(ArrayLayout(*peek_array(array)).traced(nullptr));
  return traced;
}

bool CallKey::convert_numbers(const std::vector<py::object>& converters) {
  for (size_t k = 0; k < converters.size(); ++k) {
    if (converters[k].is_none()) continue;
    numbers[k] = or_throw(PyObject_CallOneArg(converters[k].ptr(), numbers[k].ptr()));
    if (numbers[k].is_none()) return false;
  }
  return true;
}

}  // namespace pkport
