#include "call_key.hpp"

#include "../dispatch/dispatch.hpp"
#include "../views/view.hpp"

namespace pkport {
namespace {

constexpr size_t longest_key = 1024;

// Each argument is a tag, followed by the words that describe it.
enum Tag : i64 { ArrayTag, NumberTag, ConstantTag, ObjectTag, TupleTag, ListTag };

}  // namespace

CallKey::CallKey(i64 form, PyObject* function) {
  words.reserve(48);
  objects.reserve(4);
  arrays.reserve(4);
  words = {form, default_space(), chosen_devices[CudaKind], chosen_devices[OpenCLKind]};
  add_object(function);
}

void CallKey::add_object(PyObject* object) {
  words.insert(words.end(), {ObjectTag, reinterpret_cast<i64>(object)});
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
  words.insert(words.end(),
               {ArrayTag, array->kind, array->device, array->writeable, flags, array->rank});
  words.insert(words.end(), array->shape, array->shape + array->rank);
  words.insert(words.end(), array->strides, array->strides + array->rank);
  arrays.push_back(object);
  return true;
}

bool CallKey::add_number(PyObject* object) {
  Word unused[2];
  Kind kind = read_scalar(object, unused);
  if (kind == Unsupported || kind == PythonUnsigned) return false;
  words.insert(words.end(), {NumberTag, kind});
  numbers.push_back(borrow(object));
  return true;
}

bool CallKey::add_argument(PyObject* object) {
  if (words.size() > longest_key) return false;
  Word value[2] = {};
  if (Kind kind = read_scalar(object, value); kind != Unsupported) {
    words.insert(words.end(), {ConstantTag, kind, value[0], value[1]});
  } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    words.insert(words.end(), {PyList_Check(object) ? ListTag : TupleTag, Py_SIZE(object)});
    PyObject** items = PySequence_Fast_ITEMS(object);
    return std::all_of(items, items + Py_SIZE(object),
                       [&](PyObject* item) { return add_argument(item); });
  } else if (PyUnicode_CheckExact(object)) {
    add_text(object);
  } else if (!add_array(object)) {
    if (object != Py_None && PyObject_IsInstance(object, constant_types) != 1) return false;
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
