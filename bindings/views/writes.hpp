// Before any write to an array: checking that its elements are distinct, and telling PyTorch.
#pragma once

#include "values.hpp"

namespace pkport {

// False if two indexes reach the same byte, as with a zero stride or a sliding window.
bool has_distinct_elements(const ArrayRef& array);

// The PyTorch tensor whose memory an ndarray or a DeviceArray has, or null. Borrowed.
PyObject* tensor_behind(PyObject* array);

// Whether a write to any part of the array needs no further check, and no tensor need be told.
bool is_plain_target(const ArrayRef& array) noexcept;

// Raises a tensor's version, so that autograd refuses a value of it that was saved earlier.
void raise_version(PyObject* tensor);

}  // namespace pkport
