// What the variants of all GPU back ends share: their launch shape, and finding their kernel.
#pragma once

#include "../dispatch/backend.hpp"

namespace pkport::gpu {

struct GpuVariant : Variant {
  using Variant::Variant;

  // Each device has its own copies of the code, loaded when first needed.
  struct Loaded {
    py::object kernel;  // a `LoadedKernel`
    bool prints, may_fault;
    Address function;  // its `function`, if that is a number
  };
  Loaded find_kernel(const Packed& packed, const Domain& domain);

  // Copies the host's arrays to the device, and puts the copies into `packed`. Returns the
  // `Staging`, or null if all the arrays were there. Refuses the arrays of another device.
  py::object stage(Packed& packed, const Domain& domain) const;

  // `shape` is described in pkport/backends/gpu/resolve_schedule.py.
  struct Shape {
    i64 threads, row_threads, blocks, alignment, rounds;
  };
  i64 of_shape(const char* name) const { return fields["shape"].attr(name).cast<i64>(); }
  Shape shape{of_shape("threads"), of_shape("row_threads"), of_shape("blocks"),
              of_shape("alignment"), field<i64>("rounds")};
  std::vector<int> binned = field<std::vector<int>>("binned");  // may have private bins
  bool has_lanes = field<bool>("has_lanes");
  bool gains_from_threads = field<bool>("gains_from_threads");

 private:
  std::vector<Loaded> loaded_;
};

// Whether every offset into an array, and the count of items, fits in 31 bits.
bool is_narrow(const Packed& packed, i64 items);

}  // namespace pkport::gpu
