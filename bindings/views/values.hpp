// Numbers and arrays as a kernel sees them: what kind a Python object is, and its raw form.
#pragma once

#include <pybind11/numpy.h>

#include <cstring>

#include "../abi.hpp"
#include "../python.hpp"

namespace pkport {

// Those before PythonBool follow pkport.dtypes.ALL.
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
  Float16,
  BFloat16,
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

// A device is known by `Device.code` of pkport/backends/interface.py. A code below the host's marks
// a traced array, which has no memory.
constexpr int on_host = -1;

using Address = std::uint64_t;
using StreamHandle = Address;
constexpr StreamHandle default_stream = 1;

// The base of a back end's class for device memory that pkport allocated.
struct DeviceMemory {
  bool is_managed;  // the host can address it too
  bool was_exported = false;
};

// Strided memory on a device: the counterpart of an ndarray, with no access to the elements.
struct DeviceArray {
  Address address;
  Kind kind;
  int rank;
  Py_ssize_t shape[max_rank];
  Py_ssize_t strides[max_rank];  // in bytes
  int device;
  bool writeable;
  py::object owner;  // a DeviceMemory, or whatever keeps another library's memory alive
  bool is_foreign;
  StreamHandle stream;  // on which that library is working with the memory, or 0
};

// An ndarray or a DeviceArray. All borrowed.
struct ArrayRef {
  PyObject* object;
  char* data;
  Kind kind;  // Unsupported unless the elements are aligned, and in this machine's byte order
  int rank;
  const Py_ssize_t* shape;
  const Py_ssize_t* strides;
  bool writeable;
  int device;
  const DeviceArray* foreign;      // set for another library's GPU memory
  bool is_atomic = false;          // a View with the Atomic trait
  Kind packed_kind = Unsupported;  // what `kind` would be, if only the elements were aligned
};

inline PyTypeObject *ndarray_type, *device_array_type;

inline bool is_ndarray(PyObject* object) {
  return py::detail::npy_api::get().PyArray_Check_(object);
}

void init_values();

// log2 of an element's size in bytes.
inline int size_shift(Kind kind) {
  static constexpr int shifts[] = {0, 0, 1, 2, 3, 0, 1, 2, 3, 1, 1, 2, 3, 3, 4, 0, 3, 3, 4, 3};
  return shifts[kind];
}

inline bool is_integer(Kind kind) { return (kind >= Int8 && kind <= UInt64) || kind == PythonInt; }

template <class T>
T read_as(const Word* words, int index = 0) {
  T result;
  std::memcpy(&result, reinterpret_cast<const char*>(words) + index * sizeof(T), sizeof(T));
  return result;
}

// The integer of this kind that the low bytes of `bits` hold.
inline i64 wrap_integer(std::uint64_t bits, Kind kind) {
  int unused = 64 - (8 << size_shift(kind));
  bits <<= unused;
  return kind >= UInt8 && kind <= UInt64 ? i64(bits >> unused) : i64(bits) >> unused;
}

// The kind of a Python or NumPy scalar, whose bytes go to `words`.
Kind read_scalar(PyObject* object, Word words[2]);

py::object numpy_dtype(Kind kind);
Kind kind_of_dtype(PyObject* dtype);  // whatever its byte order

// Whether each stride that matters is a whole number of elements.
bool has_whole_strides(const Py_ssize_t* shape, const Py_ssize_t* strides, int rank, Kind kind);

[[gnu::always_inline]] inline ArrayRef of_ndarray(PyObject* object) {
  using Flags = py::detail::npy_api;
  const auto& fields = *py::detail::array_proxy(object);
  bool is_swapped = py::detail::array_descriptor_proxy(fields.descr)->byteorder == '>';
  Kind kind = is_swapped || fields.nd > max_rank ? Unsupported : kind_of_dtype(fields.descr);
  // Complex elements are aligned like their parts, so a stride may be no whole number of them.
  bool is_aligned =
      fields.flags & Flags::NPY_ARRAY_ALIGNED_ &&
      (kind < Complex64 || has_whole_strides(fields.dimensions, fields.strides, fields.nd, kind));
  bool writeable = fields.flags & Flags::NPY_ARRAY_WRITEABLE_;
  return {object,
          fields.data,
          is_aligned ? kind : Unsupported,
          fields.nd,
          fields.dimensions,
          fields.strides,
          writeable,
          on_host,
          nullptr,
          false,
          is_aligned ? Unsupported : kind};
}

ArrayRef of_device_array(PyObject* object, const DeviceArray& fields);

// Rises with every use of an array that may write to it.
inline i64 array_uses = 0;

// Describes an exact ndarray, a DeviceArray or a View. It first finishes the pending work that
// writes the elements or, if the caller `writes`, reads them. That may throw.
std::optional<ArrayRef> find_array(PyObject* object, bool writes = true);

// `find_array` without the wait, for a caller that leaves the elements alone. `object` is the View
// itself if that is deferred.
std::optional<ArrayRef> peek_array(PyObject* object);

inline i64 size_of(const ArrayRef& array) {
  std::uint64_t size = 1;  // the extents of an empty array may overflow
  for (int axis = 0; axis < array.rank; ++axis) size *= array.shape[axis];
  return size;
}

// Whether neighbours along `axis` are neighbours in memory, or there are no neighbours.
bool has_unit_stride(const ArrayRef& array, int axis);

// The last axis if it has unit stride, else the first if it has, else -1.
int unit_axis(const ArrayRef& array);

// An ndarray of the same memory, which starts `offset` bytes later. Nothing is checked.
py::array restrided(const py::array& array, const std::vector<Py_ssize_t>& shape,
                    const std::vector<Py_ssize_t>& strides, Py_ssize_t offset);

// A template, since i64 and Py_ssize_t are distinct types on macOS.
template <class Integer>
py::tuple as_tuple(const Integer* values, int count) {
  py::tuple result(count);
  for (int k = 0; k < count; ++k) {
    PyTuple_SET_ITEM(result.ptr(), k, py::int_(values[k]).release().ptr());
  }
  return result;
}

py::object to_python(const Word* value, Kind stored, Kind result);

}  // namespace pkport
