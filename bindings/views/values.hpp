// Numbers and arrays as a kernel sees them: what kind a Python object is, and its raw form.
#pragma once

#include <pybind11/numpy.h>

#include <optional>

#include "../abi.hpp"

namespace pkport {

namespace py = pybind11;

// The first thirteen follow pkport.dtypes.ALL.
enum Kind : int {
  Unsupported = -1,
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float32,
  Float64,
  Complex64,
  Complex128,
  PythonBool,
  PythonInt,
  PythonFloat,
  PythonComplex,
  PythonUnsigned,  // an int from 2**63 to 2**64 - 1
};

namespace cuda {
struct DeviceArray;
}

constexpr int on_host = -1;  // and a traced array is on a device below this: see pkport/strided.py

// An ndarray or a DeviceArray. All borrowed.
struct Array {
  PyObject* object;
  char* data;
  Kind kind;  // Unsupported unless the elements are aligned, and in this machine's byte order
  int rank;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  bool writeable;
  int device;
  const cuda::DeviceArray* foreign;  // set for another library's GPU memory
  bool is_atomic = false;            // a View with the Atomic trait
};

extern PyTypeObject* ndarray_type;
extern PyTypeObject* device_array_type;

void init_values();

// log2 of an element's size in bytes.
int size_shift(Kind kind);

// The kind of a Python or NumPy scalar, whose bytes go to `words`.
Kind read_scalar(PyObject* object, Word words[2]);

py::object numpy_dtype(Kind kind);

Array of_device_array(PyObject* object, const cuda::DeviceArray& fields);

// For an exact ndarray, a DeviceArray or a View. It first finishes the pending work that writes the
// elements or, if the caller `writes`, reads them. That may throw.
std::optional<Array> find_array(PyObject* object, bool writes = true);

// The same without waiting, for a caller that leaves the elements alone. `object` is the View
// itself if that is deferred.
std::optional<Array> peek_array(PyObject* object);

// Whether neighbours along `axis` are neighbours in memory, or there are no neighbours.
bool has_unit_stride(const Array& array, int axis);

// The last axis if it has unit stride, else the first if it has, else -1.
int unit_axis(const Array& array);

py::object to_python(const Word* value, Kind stored, Kind result);

// Takes over the result of a call of Python's C API, and throws if that failed.
inline py::object checked(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// The other way: the object that `act` returns, or null with Python's error set if it throws.
template <class Act>
PyObject* raising_in_python(Act act) noexcept {
  try {
    return act().release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

}  // namespace pkport
