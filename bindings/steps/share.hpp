// This rank's share of a distributed launch. pkport/distributed/shares.py plans it, and from then
// on it runs no Python: between two kernels the caches are cold, which triples the cost of any
// code.
#pragma once

#include "halo.hpp"

namespace pkport {

void add_shares(py::module_& module);

}  // namespace pkport
