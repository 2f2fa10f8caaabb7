// A variant that runs on NVIDIA's GPUs.
#pragma once

#include "../dispatch/backend.hpp"
#include "device.hpp"

namespace pkport::cuda {

struct CudaVariant final : Variant {
  explicit CudaVariant(const py::kwargs& fields);

  // Queues the kernel, and waits only for a result or a timing.
  Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) override;

  // Each GPU has its own copies of the code, loaded when first needed.
  struct OnDevice {
    Handle function = nullptr;
    bool prints;
    py::object reporter;
  };
  std::vector<OnDevice> on_devices;

  struct Shape {
    i64 threads, row_threads, blocks, alignment;  // as in pkport/backends/gpu/launch_shape.py
    i64 rounds;
  } shape;
  std::vector<int> binned;  // the arrays that may have private bins
  bool has_lanes;
  bool gains_from_threads;
};

const Backend& backend();

}  // namespace pkport::cuda
