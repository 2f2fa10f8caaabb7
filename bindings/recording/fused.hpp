// What a fused function does on every call: run its body into a queue, and run a plan's steps.
#pragma once

#include <pybind11/pybind11.h>

namespace pkport {

// Set during a step that is known to be too brief to share, although it may have inner loops.
extern thread_local bool step_is_brief;

void add_fused(pybind11::module_& module);

}  // namespace pkport
