#include "variant.hpp"

#include "geometry.hpp"

namespace pkport::cuda {

Totals CudaVariant::launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) {
  Gpu& device = Gpu::get(domain.device);
  const Box& box = domain.box;
  bool accumulates = pattern != Pattern::For;
  py::object staging = stage(packed, domain);
  Loaded kernel = find_kernel(packed, domain);
  Geometry geometry = settle_geometry(*this, packed, domain);
  std::optional<Allocation> level_1;
  if (geometry.scratch[1]) level_1.emplace(device, geometry.grid_x * geometry.scratch[1]);

  Current current(device.context);
  if (kernel.prints) device.enable_prints();
  if (timing) device.wait();
  std::optional<Stopwatch> stopwatch(std::in_place, timing);
  std::optional<Workspace> workspace;
  if (accumulates) {
    workspace = device.take_workspace(workspace_bytes(*this, geometry));
    if (size_t bytes = zeroed_bytes(*this, geometry)) device.zero(workspace->memory, bytes);
  }
  append_launch_words(
      packed.words, *this, box, geometry,
      {device.status, device.site(kernel.kernel, label), workspace ? workspace->memory : 0,
       workspace ? workspace->result_on_device : 0, level_1 ? level_1->address : 0});

  device.before_work(domain.stream);
  for (const Packed::Span& span : packed.spans) {
    if (span.foreign && span.foreign->stream) device.order(span.foreign->stream, domain.stream);
  }
  size_t size = packed.words.size() * sizeof(Word);
  void* arguments[] = {reinterpret_cast<void*>(1), packed.words.data(), reinterpret_cast<void*>(2),
                       &size, nullptr};
  check(driver().cuLaunchKernel(kernel.function, geometry.grid_x, geometry.grid_y, 1,
                                geometry.block_x, geometry.block_y, 1, geometry.scratch[0],
                                domain.stream, nullptr, arguments),
        "launch a kernel");
  device.after_work(domain.stream);
  for (const Packed::Span& span : packed.spans) {
    if (!span.foreign) continue;
    if (span.foreign->stream) device.order(domain.stream, span.foreign->stream);
    device.hold(span.foreign->owner, span.bytes);
  }

  bool waits = timing || (accumulates && returns);
  try {
    if (waits) device.wait(domain.stream);
  } catch (const py::error_already_set&) {
    if (workspace) device.give_back(*workspace, false);
    throw;
  }
  Totals total = workspace && waits ? *workspace->result : Totals{};
  if (workspace) device.give_back(*workspace, waits);
  stopwatch.reset();
  if (staging) staging.attr("copy_back")();
  return total;
}

}  // namespace pkport::cuda
