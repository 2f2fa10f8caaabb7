#include "values.hpp"

#include <cstring>

#include "../recording/queue.hpp"
#include "elements.hpp"

namespace pkport {
namespace {

std::vector<std::pair<PyTypeObject*, Kind>> scalar_types;
std::vector<Kind> kind_of_type_number;
PyObject* numpy_dtypes[Complex128 + 1];

Kind read_int(PyObject* object, Word& word) {
  int overflow;
  word = PyLong_AsLongLongAndOverflow(object, &overflow);
  if (!overflow) return PythonInt;
  word = static_cast<Word>(PyLong_AsUnsignedLongLong(object));
  if (!PyErr_Occurred()) return PythonUnsigned;
  PyErr_Clear();
  return Unsupported;
}

// It is known by name, so that ml_dtypes need not be imported.
bool is_bfloat16(const PyTypeObject* type) {
  return !std::strcmp(type->tp_name, "ml_dtypes.bfloat16") ||
         !std::strcmp(type->tp_name, "bfloat16");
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
      {"ulonglong", UInt64}, {"complex64", Complex64}, {"complex128", Complex128},
      {"float16", Float16}};
  for (auto [name, kind] : names) {
    scalar_types.emplace_back(reinterpret_cast<PyTypeObject*>(numpy.attr(name).ptr()), kind);
    if (!numpy_dtypes[kind]) numpy_dtypes[kind] = py::dtype(name).release().ptr();
    size_t number = py::dtype(name).num();
    kind_of_type_number.resize(std::max(kind_of_type_number.size(), number + 1), Unsupported);
    kind_of_type_number[number] = kind;
  }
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
    // Guards read an integer of any width as a whole word.
    if (kind >= Int8 && kind < Int64) words[0] = wrap_integer(words[0], kind);
    return kind;
  }
  if (!is_bfloat16(type)) return Unsupported;
  std::memcpy(words, object + 1, 2);
  return BFloat16;
}

py::object numpy_dtype(Kind kind) {
  if (!numpy_dtypes[kind]) {
    py::object dtype = py::module_::import("pkport.dtypes").attr("bfloat16").attr("dtype");
    numpy_dtypes[kind] = dtype.release().ptr();
  }
  return borrow(numpy_dtypes[kind]);
}

Kind kind_of_dtype(PyObject* dtype) {
  const auto& descriptor = *py::detail::array_descriptor_proxy(dtype);
  size_t number = descriptor.type_num;
  if (number < kind_of_type_number.size()) return kind_of_type_number[number];
  return is_bfloat16(reinterpret_cast<PyTypeObject*>(descriptor.typeobj)) ? BFloat16 : Unsupported;
}

bool has_whole_strides(const Py_ssize_t* shape, const Py_ssize_t* strides, int rank, Kind kind) {
  for (int axis = 0; axis < rank; ++axis) {
    if (shape[axis] > 1 && strides[axis] & ((1 << size_shift(kind)) - 1)) return false;
  }
  return true;
}

ArrayRef of_device_array(PyObject* object, const DeviceArray& fields) {
  ArrayRef array{object,
                 reinterpret_cast<char*>(fields.address),
                 fields.kind,
                 fields.rank,
                 fields.shape,
                 fields.strides,
                 fields.writeable,
                 fields.device,
                 fields.is_foreign ? &fields : nullptr};
  int alignment = 1 << (size_shift(array.kind) - (array.kind >= Complex64));
  if (fields.address % alignment ||
      !has_whole_strides(fields.shape, fields.strides, fields.rank, fields.kind))
    array.kind = Unsupported;
  return array;
}

// These two build their result in place, since every call and launch runs them for each array.
std::optional<ArrayRef> find_array(PyObject* object, bool writes) {
  ++array_uses;
  std::optional<ArrayRef> array = peek_array(object);
  if (!array) return array;
  if (ViewBase* view =
          array->object == object && Py_TYPE(object) != ndarray_type ? as_view(object) : nullptr) {
    materialise(view);
    array = peek_array(object);
  }
  if (pending_work) {
    wait_for_array(*array, writes);
    array = peek_array(object);  // another thread may have resized it meanwhile
  }
  return array;
}

std::optional<ArrayRef> peek_array(PyObject* object) {
  std::optional<ArrayRef> array;
  ViewBase* view = Py_TYPE(object) != ndarray_type ? as_view(object) : nullptr;
  if (view && needs_array(view)) give_array(view);
  PyObject* memory = view ? view->array : object;
  if (view && view->deferred) {
    array = view->deferred->as_ref(object);
  } else if (memory && Py_TYPE(memory) == ndarray_type) {
    array = of_ndarray(memory);
  } else if (memory && Py_TYPE(memory) == device_array_type) {
    array = of_device_array(memory, py::handle(memory).cast<const DeviceArray&>());
  }
  if (array && view) array->is_atomic = view->is_atomic;
  return array;
}

bool has_unit_stride(const ArrayRef& array, int axis) {
  return array.strides[axis] == 1 << size_shift(array.kind) || array.shape[axis] == 1 ||
         std::count(array.shape, array.shape + array.rank, 0);
}

int unit_axis(const ArrayRef& array) {
  if (array.rank == 0 || has_unit_stride(array, array.rank - 1)) return array.rank - 1;
  return has_unit_stride(array, 0) ? 0 : -1;
}

py::array restrided(const py::array& array, const std::vector<Py_ssize_t>& shape,
                    const std::vector<Py_ssize_t>& strides, Py_ssize_t offset) {
  const char* start = static_cast<const char*>(array.data()) + offset;
  return py::array(array.dtype(), shape, strides, start, array);
}

py::object to_python(const Word* value, Kind stored, Kind result) {
  if (stored == Float16 || stored == BFloat16) {
    return py::array(numpy_dtype(stored), 1, value).attr("item")();
  }
  if (result == Float16 || result == BFloat16) {
    return numpy_dtype(result).attr("type")(to_python(value, stored, stored)).attr("item")();
  }
  auto part = [&](int index) -> double {
    if (stored == Float32 || stored == Complex64) return read_as<float>(value, index);
    double wide = read_as<double>(value, index);
    return stored == result ? wide : static_cast<float>(wide);
  };
  if (stored == Bool) return py::bool_(read_as<char>(value) != 0);
  if (stored == UInt64) return py::int_(read_as<std::uint64_t>(value));
  if (stored < UInt64) return py::int_(wrap_integer(value[0], stored));
  if (stored <= Float64) return py::float_(part(0));
  return py::reinterpret_steal<py::object>(PyComplex_FromDoubles(part(0), part(1)));
}

}  // namespace pkport
