#include "variant.hpp"

#include "geometry.hpp"

namespace pkport::cuda {
namespace {

// Python copies the host arrays in, refuses those of another GPU, and says how to finish.
py::object stage(const CudaVariant& variant, Packed& packed, const Box& box, Gpu& device) {
  py::list ranges;
  for (int axis = 0; axis < box.rank; ++axis) {
    ranges.append(py::make_tuple(box.begin[axis], box.end[axis]));
  }
  py::object staging = variant.owner.attr("stage")(device.number, packed.arrays(), ranges);
  py::list staged = staging.attr("on_device");
  std::vector<Packed::Span> spans = std::exchange(packed.spans, {});
  for (size_t k = 0; k < spans.size(); ++k) {
    std::vector<Word> words = std::exchange(packed.words, {});
    packed.add(*find_array(staged[k].ptr()), spans[k].written);
    std::copy(packed.words.begin(), packed.words.end(), words.begin() + spans[k].word);
    packed.words = std::move(words);
  }
  return staging;
}

const CudaVariant::OnDevice& find_kernel(CudaVariant& variant, const Packed& packed, const Box& box,
                                         i64 items, int device) {
  bool is_guarded = !items || guard_holds(variant.guard, packed.words.data(), box);
  bool is_narrow = cuda::is_narrow(packed, items);
  size_t place = 4 * device + 2 * is_guarded + is_narrow;
  if (variant.on_devices.size() <= place) variant.on_devices.resize(place + 1);
  if (!variant.on_devices[place].function) {
    py::object kernel = variant.owner.attr("load_on_gpu")(device, is_guarded, is_narrow);
    variant.on_devices[place] = {kernel.attr("function").cast<Handle>(),
                                 kernel.attr("prints").cast<bool>(), kernel};
  }
  return variant.on_devices[place];
}

}  // namespace

Totals CudaVariant::launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) {
  Gpu& device = Gpu::get(domain.device);
  const Box& box = domain.box;
  bool accumulates = pattern != Pattern::For;
  py::object staging;
  if (!packed.is_all_on(device.number)) staging = stage(*this, packed, box, device);
  CudaVariant::OnDevice kernel = find_kernel(*this, packed, box, domain.items, device.number);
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
      {device.status, device.site(kernel.reporter, label), workspace ? workspace->memory : 0,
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
