#include "values.hpp"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "view.hpp"

namespace pkport {
namespace {

PyTypeObject* ndarray_type;
std::vector<std::pair<PyTypeObject*, Kind>> scalar_types;
std::vector<Kind> kind_of_type_number;

template <class T>
T element(const Accumulator& value, int index = 0) {
  T result;
  std::memcpy(&result, reinterpret_cast<const char*>(&value) + index * sizeof(T), sizeof(T));
  return result;
}

Kind read_int(PyObject* object, Word& word) {
  int overflow;
  word = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (!overflow) return PythonInt;
  word = static_cast<Word>(PyLong_AsUnsignedLongLong(object));
  if (!PyErr_Occurred()) return PythonUnsigned;
  PyErr_Clear();
  return Unsupported;
}

}  // namespace

void init_values() {
  py::module_ numpy = py::module_::import("numpy");
  ndarray_type = reinterpret_cast<PyTypeObject*>(numpy.attr("ndarray").ptr());
  const std::pair<const char*, Kind> names[] = {
      {"float64", Float64},  {"int64", Int64},         {"float32", Float32},
      {"int32", Int32},      {"bool", Bool},           {"int8", Int8},
      {"int16", Int16},      {"uint8", UInt8},         {"uint16", UInt16},
      {"uint32", UInt32},    {"uint64", UInt64},       {"longlong", Int64},
      {"ulonglong", UInt64}, {"complex64", Complex64}, {"complex128", Complex128}};
  for (auto [name, kind] : names) {
    scalar_types.emplace_back(reinterpret_cast<PyTypeObject*>(numpy.attr(name).ptr()), kind);
    size_t number = py::dtype(name).num();
    kind_of_type_number.resize(std::max(kind_of_type_number.size(), number + 1), Unsupported);
    kind_of_type_number[number] = kind;
  }
}

int size_shift(Kind kind) {
  static constexpr int shifts[] = {0, 0, 1, 2, 3, 0, 1, 2, 3, 2, 3, 3, 4, 0, 3, 3, 4, 3};
  return shifts[kind];
}

Kind read_scalar(PyObject* object, Word words[2]) {
  words[0] = words[1] = 0;
  PyTypeObject* type = Py_TYPE(object);
  if (type == &PyFloat_Type) {
    std::memcpy(words, &reinterpret_cast<PyFloatObject*>(object)->ob_fval, 8);
    return PythonFloat;
  }
  if (type == &PyLong_Type) return read_int(object, words[0]);
  if (type == &PyBool_Type) {
    words[0] = object == Py_True;
    return PythonBool;
  }
  if (type == &PyComplex_Type) {
    std::memcpy(words, &reinterpret_cast<PyComplexObject*>(object)->cval, 16);
    return PythonComplex;
  }
  for (auto [candidate, kind] : scalar_types) {
    if (type != candidate) continue;
    // NumPy's scalars keep their value right behind the object header.
    std::memcpy(words, object + 1, size_t{1} << size_shift(kind));
    if (kind >= Int8 && kind < Int64) {
      // Guards read an integer of any width as a whole word.
      Word sign = Word{1} << ((8 << size_shift(kind)) - 1);
      words[0] = (words[0] ^ sign) - sign;
    }
    return kind;
  }
  return Unsupported;
}

const Array* find_array(PyObject* object) {
  if (Py_TYPE(object) != ndarray_type) {
    if (!PyObject_TypeCheck(object, view_type)) return nullptr;
    object = reinterpret_cast<ViewBase*>(object)->array;
    if (!object || Py_TYPE(object) != ndarray_type) return nullptr;
  }
  return py::detail::array_proxy(object);
}

Kind element_kind(const Array& array) {
  const auto* descriptor = py::detail::array_descriptor_proxy(array.descr);
  size_t number = descriptor->type_num;
  if (number >= kind_of_type_number.size() || descriptor->byteorder == '>') return Unsupported;
  if (!(array.flags & py::detail::npy_api::NPY_ARRAY_ALIGNED_)) return Unsupported;
  if (array.nd > max_rank) return Unsupported;
  Kind kind = kind_of_type_number[number];
  // Complex elements are aligned like their parts, so a stride may be no whole number of them.
  if (kind == Complex64 || kind == Complex128) {
    for (int axis = 0; axis < array.nd; ++axis) {
      if (array.dimensions[axis] > 1 && array.strides[axis] % (1 << size_shift(kind))) {
        return Unsupported;
      }
    }
  }
  return kind;
}

bool has_unit_stride(const Array& array, Kind kind, int axis) {
  return array.strides[axis] == 1 << size_shift(kind) || array.dimensions[axis] == 1 ||
         std::count(array.dimensions, array.dimensions + array.nd, 0);
}

int unit_axis(const Array& array, Kind kind) {
  if (array.nd == 0 || has_unit_stride(array, kind, array.nd - 1)) return array.nd - 1;
  return has_unit_stride(array, kind, 0) ? 0 : -1;
}

py::object to_python(const Accumulator& value, Kind stored, Kind result) {
  auto part = [&](int index) -> double {
    if (stored == Float32 || stored == Complex64) return element<float>(value, index);
    double wide = element<double>(value, index);
    return stored == result ? wide : static_cast<float>(wide);
  };
  int unused_bits = 64 - (8 << size_shift(stored));
  auto bits = element<std::uint64_t>(value);
  if (stored == Bool) return py::bool_(element<char>(value) != 0);
  if (stored <= Int64) return py::int_(static_cast<i64>(bits << unused_bits) >> unused_bits);
  if (stored <= UInt64) return py::int_(bits << unused_bits >> unused_bits);
  if (stored <= Float64) return py::float_(part(0));
  return py::reinterpret_steal<py::object>(PyComplex_FromDoubles(part(0), part(1)));
}

}  // namespace pkport
