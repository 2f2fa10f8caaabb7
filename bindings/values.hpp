// Numbers and arrays as a kernel sees them: what kind a Python object is, and its raw form.
#pragma once

#include <pybind11/numpy.h>

#include "abi.hpp"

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

using Array = py::detail::PyArray_Proxy;

void init_values();

// log2 of an element's size in bytes.
int size_shift(Kind kind);

// The kind of a Python or NumPy scalar, whose bytes go to `words`.
Kind read_scalar(PyObject* object, Word words[2]);

// The ndarray of an exact ndarray or of a View, else null. Borrowed.
const Array* find_array(PyObject* object);

// The kind of the elements, if they are aligned and in this machine's byte order.
Kind element_kind(const Array& array);

// Whether neighbours along `axis` are neighbours in memory, or there are no neighbours.
bool has_unit_stride(const Array& array, Kind kind, int axis);

// The last axis if it has unit stride, else the first if it has, else -1.
int unit_axis(const Array& array, Kind kind);

py::object to_python(const Accumulator& value, Kind stored, Kind result);

}  // namespace pkport
