// A variant that runs on NVIDIA's GPUs.
#pragma once

#include "../dispatch/backend.hpp"
#include "device.hpp"

namespace pkport::cuda {

struct CudaVariant final : Variant {
  using Variant::Variant;

  // Queues the kernel, and waits only for a result or a timing.
  Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) override;

  // Each GPU has its own copies of the code, loaded when first needed.
  struct OnDevice {
    Handle function = 0;
    bool prints;
    py::object reporter;
  };
  std::vector<OnDevice> on_devices;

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
};

const Backend& backend();

}  // namespace pkport::cuda
