#include "elements.hpp"

#include <cmath>
#include <cstring>

#include "../recording/queue.hpp"
#include "aliases.hpp"
#include "small.hpp"

namespace pkport {
namespace {

// Each size is a constant, so that the copy is one move.
void copy_element(void* target, const void* source, Kind kind) {
  switch (size_shift(kind)) {
    case 0:
      return void(std::memcpy(target, source, 1));
    case 1:
      return void(std::memcpy(target, source, 2));
    case 2:
      return void(std::memcpy(target, source, 4));
    case 3:
      return void(std::memcpy(target, source, 8));
    default:
      return void(std::memcpy(target, source, 16));
  }
}

// A bool, or an integer that fits 64 signed bits.
std::optional<i64> as_integer(const Word* words, Kind kind) {
  if (kind == Bool || kind == PythonBool) return (words[0] & 0xff) != 0;
  if (!is_integer(kind) || (kind == UInt64 && words[0] < 0)) return {};
  return wrap_integer(words[0], kind);
}

std::optional<double> as_real(const Word* words, Kind kind) {
  if (kind == Float64 || kind == PythonFloat) return read_as<double>(words);
  if (kind == Float32) return read_as<float>(words);
  // A longer integer would be rounded twice on its way to a float32.
  constexpr i64 most_exact = i64{1} << 53;
  std::optional<i64> whole = as_integer(words, kind);
  if (!whole || *whole > most_exact || *whole < -most_exact) return {};
  return static_cast<double>(*whole);
}

// `convert(view.item())`
template <unaryfunc convert>
PyObject* convert_item(PyObject* view) {
  return raising_in_python([&] {
    Word words[2];
    Kind kind = read_number(view, words);
    py::object item =
        kind == Unsupported ? py::handle(view).attr("item")() : to_python(words, kind, kind);
    return or_throw(convert(item.ptr()));
  });
}

PyObject* view_as_index(PyObject* view) {
  if (std::optional<i64> index = read_index(view)) return PyLong_FromLongLong(*index);
  auto data = py::reinterpret_steal<py::object>(PyObject_GetAttrString(view, "data"));
  return data ? PyNumber_Index(data.ptr()) : nullptr;
}

int is_view_true(PyObject* view) {
  Word words[2];
  if (std::optional<double> value = as_real(words, read_number(view, words))) return *value != 0;
  auto data = py::reinterpret_steal<py::object>(PyObject_GetAttrString(view, "data"));
  return data ? PyObject_IsTrue(data.ptr()) : -1;
}

}  // namespace

py::object element_view(Kind kind, const void* address) {
  Word value[2] = {};
  copy_element(value, address, kind);  // first, since making a View can run Python
  py::object object = blank_view();
  auto* view = reinterpret_cast<ViewBase*>(object.ptr());
  view->value[0] = value[0];
  view->value[1] = value[1];
  view->kind = kind;
  view->holds_value = view->is_element = true;
  return object;
}

py::object row_view(const ArrayRef& matrix, PyObject* key) {
  ArrayRef column = matrix;
  column.rank = 1;
  char* data = find_element(column, key);
  if (!data) return {};
  decltype(ViewBase::row) row{data, matrix.shape[1], matrix.strides[1], matrix.writeable};
  py::object object = blank_view();
  auto* view = reinterpret_cast<ViewBase*>(object.ptr());
  view->row = row;
  view->kind = matrix.kind;
  aliases::hold(matrix.object);
  view->matrix = Py_NewRef(matrix.object);
  return object;
}

void give_array(ViewBase* view) {
  using Numpy = py::detail::npy_api;
  auto new_array = [&](auto... layout) {
    PyObject* dtype = numpy_dtype(view->kind).release().ptr();
    return or_throw(Numpy::get().PyArray_NewFromDescr_(ndarray_type, dtype, layout..., nullptr));
  };
  py::object array;
  if (const auto& row = view->row; view->matrix) {
    int flags = row.writeable ? Numpy::NPY_ARRAY_WRITEABLE_ : 0;
    array = new_array(1, &row.extent, &row.stride, row.data, flags);
    if (!view->matrix) return;  // another thread was quicker
    if (Numpy::get().PyArray_SetBaseObject_(array.ptr(), Py_NewRef(view->matrix))) {
      throw py::error_already_set();
    }
  } else {
    array = new_array(0, nullptr, nullptr, nullptr, 0);
    if (!view->holds_value) return;
    copy_element(py::detail::array_proxy(array.ptr())->data, view->value, view->kind);
  }
  set_array(view, array.release().ptr());
  count_reference(view);
}

Kind read_number(PyObject* object, Word words[2]) {
  bool is_python_number = PyFloat_CheckExact(object) || PyLong_CheckExact(object);
  ViewBase* view = is_python_number ? nullptr : as_view(object);
  if (!view) return read_scalar(object, words);
  words[0] = view->value[0];
  words[1] = view->value[1];
  if (view->holds_value) return view->kind;
  if (!view->array || Py_TYPE(view->array) != ndarray_type) return Unsupported;
  if (py::detail::array_proxy(view->array)->nd || pending_work || recorder) return Unsupported;
  ArrayRef array = of_ndarray(view->array);
  if (array.kind != Unsupported) copy_element(words, array.data, array.kind);
  return array.kind;
}

std::optional<i64> read_index(PyObject* object) {
  if (PySlice_Check(object)) return {};
  Word words[2];
  Kind kind = read_number(object, words);
  return is_integer(kind) ? as_integer(words, kind) : std::nullopt;
}

char* find_element(const ArrayRef& array, PyObject* key) {
  bool is_tuple = PyTuple_CheckExact(key);
  if (array.rank != (is_tuple ? PyTuple_GET_SIZE(key) : 1)) return nullptr;
  i64 offset = 0;
  for (int axis = 0; axis < array.rank; ++axis) {
    std::optional<i64> index = read_index(is_tuple ? PyTuple_GET_ITEM(key, axis) : key);
    i64 extent = array.shape[axis];
    if (!index || *index < -extent || *index >= extent) return nullptr;
    offset += (*index < 0 ? *index + extent : *index) * array.strides[axis];
  }
  return array.data + offset;
}

bool convert_number(const Word* words, Kind from, Kind to, void* address) {
  if (from == to || (from == PythonFloat && to == Float64)) {
    return copy_element(address, words, to), true;
  }
  Word converted[2] = {};
  if (to == Float32 || to == Float64) {
    std::optional<double> wide = as_real(words, from);
    if (!wide) return false;
    auto narrow = static_cast<float>(*wide);
    if (to == Float32 && std::isinf(narrow) && !std::isinf(*wide)) return false;
    to == Float32 ? std::memcpy(converted, &narrow, 4) : std::memcpy(converted, &*wide, 8);
  } else {
    std::optional<i64> whole = as_integer(words, from);
    if (!whole || to > UInt64 || (to == UInt64 && *whole < 0)) return false;
    converted[0] = to == Bool ? *whole != 0 : *whole;
    if (wrap_integer(converted[0], to) != converted[0]) return false;
  }
  return copy_element(address, converted, to), true;
}

std::vector<PyType_Slot> conversion_slots() {
  return {type_slot(Py_nb_bool, is_view_true), type_slot(Py_nb_index, view_as_index),
          type_slot(Py_nb_int, convert_item<PyNumber_Long>),
          type_slot(Py_nb_float, convert_item<PyNumber_Float>)};
}

}  // namespace pkport
