// What Tensors do for every call: record it, find its gradients, and queue it. The classes are
// those of pkport/tensors, where the meaning of each field is given.
#pragma once

#include <pybind11/pybind11.h>

namespace pkport {

void add_tensors(pybind11::module_& module);

}  // namespace pkport
