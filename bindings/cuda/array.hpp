// Strided memory on a GPU: the counterpart of an ndarray, with no access to the elements.
#pragma once

#include "../views/values.hpp"
#include "driver.hpp"

namespace pkport::cuda {

struct DeviceArray {
  Address address;
  Kind kind;
  int rank;
  Py_ssize_t shape[max_rank];
  Py_ssize_t strides[max_rank];  // in bytes
  int device;
  bool writeable;
  py::object owner;  // an Allocation, or whatever keeps another library's memory alive
  bool is_foreign;
  Handle stream;  // on which that library is working with it, or null
};

// The DLPack protocol, for both of its capsule formats.
py::capsule to_dlpack(const DeviceArray& array, bool is_versioned, bool is_copy);
DeviceArray from_dlpack(py::handle capsule);

}  // namespace pkport::cuda
