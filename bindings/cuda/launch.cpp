#include "launch.hpp"

#include <algorithm>

#include "array.hpp"
#include "parameters.hpp"

namespace pkport::cuda {
namespace {

// Python copies the host arrays in, refuses those of another GPU, and says how to finish.
py::object stage(const Variant& variant, Packed& packed, const Box& box, Device& device) {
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

const Variant::OnDevice& find_kernel(Variant& variant, const Packed& packed, const Box& box,
                                     i64 items, int device) {
  bool is_guarded = !items || guard_holds(variant.guard, packed.words.data(), box);
  bool is_narrow = cuda::is_narrow(packed, items);
  size_t place = 4 * device + 2 * is_guarded + is_narrow;
  if (variant.on_devices.size() <= place) variant.on_devices.resize(place + 1);
  if (!variant.on_devices[place].function) {
    py::object kernel = variant.owner.attr("load")(device, is_guarded, is_narrow);
    variant.on_devices[place] = {reinterpret_cast<Handle>(kernel.attr("function").cast<Address>()),
                                 kernel.attr("prints").cast<bool>(), kernel};
  }
  return variant.on_devices[place];
}

}  // namespace

Accumulator launch(Variant& variant, Packed& packed, const Box& box, i64 items,
                   const TeamShape& team, Queue queue, py::handle label, Timing* timing) {
  Device& device = queue.device;
  bool accumulates = variant.pattern != Pattern::For;
  py::object staging;
  if (!packed.is_all_on(device.number)) staging = stage(variant, packed, box, device);
  Variant::OnDevice kernel = find_kernel(variant, packed, box, items, device.number);
  Geometry shape = settle_geometry(variant, packed, box, items, team);
  std::optional<Allocation> level_1;
  if (shape.scratch[1]) level_1.emplace(device, shape.grid_x * shape.scratch[1]);

  Current current(device.context);
  if (kernel.prints) device.enable_prints();
  if (timing) device.wait();
  std::optional<Stopwatch> stopwatch(std::in_place, timing);
  std::unique_ptr<Workspace> workspace;
  if (accumulates) {
    workspace = device.take_workspace(workspace_bytes(variant, shape));
    if (size_t bytes = zeroed_bytes(variant, shape)) device.zero(workspace->memory, bytes);
  }
  std::vector<Word>& words = packed.words;
  append_own_words(
      words, variant, box, shape,
      {device.status, device.site(kernel.reporter, label), workspace ? workspace->memory : 0,
       workspace ? workspace->result_on_device : 0, level_1 ? level_1->address : 0});

  device.before_work(queue.stream);
  for (const Packed::Span& span : packed.spans) {
    if (span.foreign && span.foreign->stream) device.order(span.foreign->stream, queue.stream);
  }
  size_t size = words.size() * sizeof(Word);
  void* arguments[] = {reinterpret_cast<void*>(1), words.data(), reinterpret_cast<void*>(2), &size,
                       nullptr};
  check(
      driver().cuLaunchKernel(kernel.function, shape.grid_x, shape.grid_y, 1, shape.block_x,
                              shape.block_y, 1, shape.scratch[0], queue.stream, nullptr, arguments),
      "launch a kernel");
  device.after_work(queue.stream);
  for (const Packed::Span& span : packed.spans) {
    if (!span.foreign) continue;
    if (span.foreign->stream) device.order(queue.stream, span.foreign->stream);
    device.hold(span.foreign->owner, span.bytes);
  }

  Accumulator total{};
  if (accumulates && !variant.returns && !timing) {
    // Nobody waits, so the workspace's next user must be queued behind this launch.
    device.before_work(legacy_stream);
    device.give_back(std::move(workspace));
  } else if (accumulates) {
    try {
      device.wait(queue.stream);
    } catch (const py::error_already_set&) {
      // The launch may still be running: queue the workspace's next user behind it.
      device.before_work(legacy_stream);
      device.give_back(std::move(workspace));
      throw;
    }
    total = *workspace->result;
    device.give_back(std::move(workspace));
  } else if (timing) {
    device.wait(queue.stream);
  }
  stopwatch.reset();
  if (staging) staging.attr("copy_back")();
  return total;
}

}  // namespace pkport::cuda
