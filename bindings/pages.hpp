// Large blocks of host memory.
#pragma once

#include <pybind11/pybind11.h>

namespace pkport {

void add_pages(pybind11::module_& module);

}  // namespace pkport
