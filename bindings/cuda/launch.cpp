#include "launch.hpp"

#include <algorithm>
#include <cmath>

#include "../stopwatch.hpp"
#include "array.hpp"

namespace pkport::cuda {
namespace {

// The skeletons in codegen/templates/cuda.cu.jinja count on these.
constexpr i64 most_threads = 256, warp = 32, most_reduction_blocks = 1024;
constexpr i64 workspace_header = 16;
constexpr i64 narrow_limit = i64{1} << 31;

struct Geometry {
  i64 grid_x = 1, grid_y = 1, block_x = 1, block_y = 1;
  i64 scratch[2] = {};  // bytes for each block
};

i64 pieces(i64 total, i64 size) { return std::max<i64>(total / size + (total % size != 0), 1); }

i64 power_of_two_from(i64 count, i64 least, i64 most) {
  while (least < std::min(count, most)) least *= 2;
  return least;
}

i64 scratch_bytes(const TeamShape& team, int level, i64 size) {
  return ((team.scratch[level][0] + 15) & -16) + size * ((team.scratch[level][1] + 15) & -16);
}

// x runs along a thread's lanes, and y along the team's threads.
Geometry arrange_teams(const Variant& variant, const TeamShape& team, i64 league) {
  constexpr i64 largest_block = 1024, shared_bytes = 47 * 1024, level_1_bytes = i64{1} << 30;
  Geometry shape;
  if (variant.has_lanes)
    shape.block_x = power_of_two_from(team.vector_length ? team.vector_length : warp, 1, warp);
  shape.block_y = team.size ? team.size : variant.gains_from_threads ? 128 / shape.block_x : 1;
  while (!team.size && shape.block_y > 1 && scratch_bytes(team, 0, shape.block_y) > shared_bytes) {
    shape.block_y /= 2;
  }
  while (shape.block_x * shape.block_y > largest_block) shape.block_x /= 2;
  for (int level : {0, 1}) shape.scratch[level] = scratch_bytes(team, level, shape.block_y);
  if (shape.scratch[0] > shared_bytes) {
    throw py::value_error("a team on a GPU has at most " + std::to_string(shared_bytes) +
                          " bytes of scratch at level 0, and this one asks for more; use level 1");
  }
  bool has_level_1 = team.scratch[1][0] || team.scratch[1][1];
  if (!has_level_1) shape.scratch[1] = 0;
  bool is_capped = has_level_1 || variant.pattern == Pattern::Reduce;
  i64 most = std::min(is_capped ? most_reduction_blocks : i64{1} << 21,
                      level_1_bytes / (shape.scratch[1] + 1));
  shape.grid_x = std::max<i64>(std::min(league, most), 1);
  return shape;
}

// Depends on the kernel and its range alone, so that a reduction rounds alike on every card.
Geometry arrange(const Variant& variant, const Box& box, i64 items) {
  Geometry shape;
  if (variant.ordered) return shape;
  if (variant.pattern == Pattern::Scan) {
    shape.block_x =
        power_of_two_from(pieces(items, variant.scan_rounds * variant.width), warp, most_threads);
    shape.grid_x = pieces(items, shape.block_x * variant.scan_rounds * variant.width);
    return shape;
  }
  if (variant.keeps_order) {
    shape.block_x = power_of_two_from(items, warp, most_threads);
    shape.grid_x = std::min(pieces(items, shape.block_x), most_reduction_blocks);
    return shape;
  }
  // x runs along the innermost axis, and y along all the others.
  int inner = variant.order.back();
  i64 length = box.end[inner] - box.begin[inner], rows = items ? items / length : 1;
  i64 columns = pieces(items ? length : 0, variant.width);
  // Few heavy items reach more multiprocessors in small blocks.
  bool is_sparse = std::isinf(variant.item_cost) && items < 65536;
  i64 threads = power_of_two_from(columns * rows, warp, is_sparse ? 64 : most_threads);
  shape.block_x = power_of_two_from(columns, 1, variant.tile[inner] > 1 ? warp : threads);
  if (rows == 1) shape.block_x = threads;
  shape.block_y = threads / shape.block_x;
  bool reduces = variant.pattern == Pattern::Reduce;
  shape.grid_x = std::min(pieces(columns, shape.block_x * (reduces && !is_sparse ? 4 : 1)),
                          reduces ? most_reduction_blocks : i64{1} << 21);
  shape.grid_y =
      std::min(pieces(rows, shape.block_y), reduces ? most_reduction_blocks / shape.grid_x : 65535);
  return shape;
}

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
  bool is_narrow = items < narrow_limit / 2;
  for (const Packed::Span& span : packed.spans) {
    is_narrow &= (span.high - span.low) >> span.size_shift < narrow_limit;
  }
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
                   const TeamShape& team, Queue queue, py::handle label, double* seconds) {
  Device& device = queue.device;
  bool accumulates = variant.pattern != Pattern::For;
  py::object staging;
  if (!packed.is_all_on(device.number)) staging = stage(variant, packed, box, device);
  Variant::OnDevice kernel = find_kernel(variant, packed, box, items, device.number);
  bool has_teams = variant.team != TeamKind::None;
  Geometry shape = has_teams ? arrange_teams(variant, team, items) : arrange(variant, box, items);
  if (has_teams) packed.words[box.rank] = shape.block_y;
  std::optional<Allocation> level_1;
  if (shape.scratch[1]) level_1.emplace(device, shape.grid_x * shape.scratch[1]);

  Current current(device.context);
  if (kernel.prints) device.enable_prints();
  if (seconds) device.wait();
  std::optional<Stopwatch> stopwatch(std::in_place, seconds);
  std::unique_ptr<Workspace> workspace;
  if (accumulates) {
    // A counter, then for each block its state, its own total and, in a scan, the total so far.
    size_t each = (1 + 2 * variant.accumulator_words) * sizeof(Word);
    workspace = device.take_workspace(workspace_header +
                                      std::max(shape.grid_x, most_reduction_blocks) * each);
    if (variant.pattern == Pattern::Scan)
      device.zero(workspace->memory, workspace_header + shape.grid_x * each);
  }
  std::vector<Word>& words = packed.words;
  words.insert(words.end(), box.begin, box.begin + box.rank);
  words.push_back(device.status);
  words.push_back(device.site(kernel.reporter, label));
  if (accumulates) {
    words.push_back(workspace->memory);
    words.push_back(workspace->result_on_device);
  }
  if (has_teams) words.push_back(level_1 ? level_1->address : 0);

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
  if (accumulates && !variant.returns && !seconds) {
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
  } else if (seconds) {
    device.wait(queue.stream);
  }
  stopwatch.reset();
  if (staging) staging.attr("copy_back")();
  return total;
}

}  // namespace pkport::cuda
