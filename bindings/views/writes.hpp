// What every write to an array must see to: that the elements are distinct, and that PyTorch hears
// of it.
#pragma once

#include "values.hpp"

namespace pkport {

// False if two indexes reach the same byte, as with a zero stride or a sliding window.
bool has_distinct_elements(const Array& array);

// The PyTorch tensor whose memory an ndarray or a DeviceArray has, or null. Borrowed.
PyObject* tensor_behind(PyObject* array);

// Whether a write to any part of it needs no further check, and nobody need hear of it.
bool is_plain_target(const Array& array) noexcept;

// Autograd then refuses to use a value of `tensor` that it saved earlier.
void raise_version(PyObject* tensor);

}  // namespace pkport
