// Queues a variant on a GPU. Reductions and scans then wait for their result.
#pragma once

#include "../dispatch/stopwatch.hpp"
#include "../dispatch/variant.hpp"
#include "device.hpp"

namespace pkport::cuda {

struct Queue {
  Device& device;
  Handle stream;
};

// Unless `timing` is null, it waits before and after, and writes the time between.
Accumulator launch(Variant& variant, Packed& packed, const Box& box, i64 items,
                   const TeamShape& team, Queue queue, py::handle label, Timing* timing);

void add_to_module(py::module_& module);

}  // namespace pkport::cuda
