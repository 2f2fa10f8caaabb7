// A variant that runs on NVIDIA's GPUs.
#pragma once

#include "../gpu/variant.hpp"
#include "device.hpp"

namespace pkport::cuda {

struct CudaVariant final : gpu::GpuVariant {
  using GpuVariant::GpuVariant;

  // Queues the kernel, and waits only for a result or a timing. If the stream is being captured,
  // the kernel joins its graph.
  Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) override;

 private:
  void capture(Gpu& device, const Domain& domain, Packed& packed, py::handle label);
};

const Backend& backend();

}  // namespace pkport::cuda
