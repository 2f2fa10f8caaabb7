#include "job.hpp"

#include <tuple>

namespace pkport::cpu {
namespace {

// Below this many nanoseconds, waking other threads costs more than it saves.
constexpr double cheap_launch = 4000;
constexpr i64 most_partial_results = 1024;

}  // namespace

Job::Job(const CpuVariant& variant, const Packed& packed, const Box& box, i64 items,
         bool guard_held, int threads)
    : variant_(variant),
      arguments_(packed.words.data()),
      box_(box),
      guard_held_(guard_held),
      is_cheap_(!items || items * variant.item_cost < cheap_launch),
      sole_use_(packed) {
  if (!items) return;
  if (is_cheap_ || !variant.threaded) threads = 1;
  const Tiling& tiles = tiles_.emplace(variant, box, items, threads);
  i64 runs = tiles.size() / tiles.run_length();
  threads_ = static_cast<int>(std::min<i64>(threads, runs));
  // Streaming moves a tile's ends, so the guard must hold beyond them.
  is_large_ = guard_held && items >= variant.large_items;
  row_ = {box.begin[variant.order.back()], box.end[variant.order.back()]};
  bin_choice_ = choose_bins(variant, packed, items, threads_);
  if (!guard_held && variant.pattern == Pattern::For && !variant.ordered) {
    inside_ = guarded_inside(variant.guard, arguments_, box);
  }
  if (variant.ordered || tiles.size() == 1 || (threads_ == 1 && variant.is_exact)) {
    strategy_ = Strategy::InOrder;
    threads_ = 1;
  } else if (variant.pattern == Pattern::For) {
    strategy_ = Strategy::Shared;
    task_length_ = tiles.run_length();
    divide(runs);
  } else if (variant.pattern == Pattern::Reduce) {
    strategy_ = Strategy::Reduce;
    task_length_ = ((runs - 1) / most_partial_results + 1) * tiles.run_length();
    divide((tiles.size() - 1) / task_length_ + 1);
    partial_.resize(tasks_ * variant.accumulator_words);
  } else {
    strategy_ = Strategy::Scan;
  }
}

void Job::divide(i64 tasks) {
  tasks_ = tasks;
  ranges_.reset(new TaskRange[threads_]);
  for (int k = 0; k < threads_; ++k) {
    ranges_[k].first = tasks / threads_ * k + std::min<i64>(k, tasks % threads_);
    ranges_[k].end = ranges_[k].first + tasks / threads_ + (k < tasks % threads_);
  }
}

void Job::avoid_atomics(Worker& worker) {
  unsigned in_place = (bin_choice_.implied | bin_choice_.in_process) & ~bin_choice_.copied;
  unshared_bins_ = distinct_bins(variant_, arguments_, box_, bin_choice_.tested);
  auto pays_alone = [&] { return threads_ < slowdown(variant_, in_place & ~unshared_bins_); };
  if (variant_.has_explicit_atomics) {
    sole_use_.enter(worker, (in_place & bin_choice_.in_process) && (threads_ == 1 || pays_alone()));
  }
  sole_bins_ = sole_use_.keep() ? in_place & bin_choice_.in_process : 0;
  in_place = (in_place & bin_choice_.implied) | sole_bins_;
  is_alone_ = sole_bins_ || pays_alone();
  if (is_alone_ || threads_ == 1) unshared_bins_ |= in_place;
}

bool Job::begin(Worker& worker) {
  if (bin_choice_.implied || variant_.has_explicit_atomics) avoid_atomics(worker);
  if (variant_.pattern != Pattern::For) total_ = variant_.identity;
  for (int k = 0; ranges_ && k < threads_; ++k) {
    ranges_[k].next.store(ranges_[k].first, std::memory_order_relaxed);
  }
  if (strategy_ == Strategy::Scan) {
    next_tile_.store(0, std::memory_order_relaxed);
    turn_.store(0, std::memory_order_relaxed);
  }
  if (variant_.fast.start) variant_.fast.start(arguments_, &total_, &worker);
  if (!worker.is_stopped()) return true;
  sole_use_.leave();
  return false;
}

void Job::take_part(Worker& worker, int thread, PrivateBins& bins) {
  if (strategy_ == Strategy::Nothing || (is_alone_ && thread)) return;
  if (bins.owned()) bins.clear(unshared_bins_);
  worker.publish_now_and_then(bins.owned() ? &bins : nullptr);
  worker.own_bins = bins.owned() | unshared_bins_;
  worker.is_large = is_large_;
  std::tie(worker.row_begin, worker.row_end) = row_;
  worker.next_turn = tiles_->extent(variant_.order.back()) * threads_;
  Thread part{worker, bins.arguments()};
  if (strategy_ == Strategy::InOrder) {
    call_each(part, 0, tiles_->size(), total_);
  } else if (strategy_ == Strategy::Scan) {
    scan(part);
  } else {
    run_tasks(part, thread);
  }
  // Make all that the thread wrote visible to the others.
  worker.publish_now_and_then(nullptr);
  if (bins.owned()) bins.merge();
#ifdef __x86_64__
  if (is_large_) __builtin_ia32_sfence();
#endif
}

void Job::end(Worker& worker) {
  sole_use_.leave();
  if (strategy_ == Strategy::Reduce) join_partial_results(worker);
  if (variant_.fast.finish && !worker.is_stopped()) {
    variant_.fast.finish(arguments_, &total_, &worker);
  }
}

// Returns false if the kernel stopped early. Where the guard failed for the whole box, the tiles
// for which it holds still take the fast code.
bool Job::call(Thread part, i64 number, Totals& accumulator, BlockFunction Entries::* entry) {
  if (sole_bins_ && !sole_use_.keep()) part.worker.own_bins &= ~sole_bins_;
  Box tile = (*tiles_)[number];
  if (inside_ && !run_edges(part, tile, accumulator)) return !part.worker.is_stopped();
  bool is_fast = guard_held_ || inside_ || guard_holds(variant_.guard, arguments_, tile);
  BlockFunction function = (is_fast ? variant_.fast : variant_.checked).*entry;
  return !function(part.arguments, tile.begin, tile.end, &accumulator, &part.worker);
}

void Job::call_each(Thread part, i64 tile, i64 end, Totals& accumulator) {
  while (call(part, tile, accumulator) && ++tile < end && !part.worker.must_stop()) {
  }
}

// Runs what lies outside `inside_` with checks, and cuts `tile` down to the rest, if there is any.
bool Job::run_edges(Thread part, Box& tile, Totals& unused) {
  for (int axis = 0; axis < tile.rank; ++axis) {
    i64 low = std::clamp(inside_->begin[axis], tile.begin[axis], tile.end[axis]);
    i64 high = std::clamp(inside_->end[axis], low, tile.end[axis]);
    for (auto [begin, end] : {std::pair(tile.begin[axis], low), std::pair(high, tile.end[axis])}) {
      Box edge = tile;
      edge.begin[axis] = begin;
      edge.end[axis] = end;
      if (begin < end &&
          variant_.checked.run(part.arguments, edge.begin, edge.end, &unused, &part.worker)) {
        return false;
      }
    }
    if (low == high) return false;
    tile.begin[axis] = low;
    tile.end[axis] = high;
  }
  return true;
}

// Each thread starts on its own contiguous share of the tasks, then helps with the others'.
void Job::run_tasks(Thread part, int thread) {
  for (int k = 0; k < threads_; ++k) {
    TaskRange& range = ranges_[(thread + k) % threads_];
    while (range.next.load(std::memory_order_relaxed) < range.end && !part.worker.must_stop()) {
      i64 number = range.next.fetch_add(1, std::memory_order_relaxed);
      if (number < range.end) run_task(part, number);
    }
  }
}

void Job::run_task(Thread part, i64 number) {
  i64 tile = number * task_length_, end = std::min(tile + task_length_, tiles_->size());
  if (strategy_ == Strategy::Shared) return call_each(part, tile, end, total_);
  Totals sum = variant_.identity;
  call_each(part, tile, end, sum);
  int words = variant_.accumulator_words;
  std::copy_n(sum.words, words, &partial_[number * words]);
}

void Job::join_partial_results(Worker& worker) {
  int words = variant_.accumulator_words;
  for (i64 gap = 1; gap < tasks_ && !worker.is_stopped(); gap *= 2) {
    for (i64 k = 0; k + gap < tasks_; k += 2 * gap) {
      variant_.fast.join(arguments_, &partial_[k * words], &partial_[(k + gap) * words], &worker);
    }
  }
  variant_.fast.join(arguments_, total_.words, partial_.data(), &worker);
}

// Tiles are taken in order. Each is summed, waits for the total of those before it, hands that on,
// and then runs its items while their data is still in the cache.
void Job::scan(Thread part) {
  Worker& worker = part.worker;
  for (i64 tile; !worker.must_stop() && (tile = next_tile_++) < tiles_->size();) {
    Totals sum = variant_.identity;
    worker.quiet = true;
    bool is_summed = tile + 1 < tiles_->size() && call(part, tile, sum, &Entries::sum);
    worker.quiet = false;
    worker.wait_until([&] { return turn_.load() == tile || worker.is_stopped(); });
    if (worker.is_stopped()) return;
    if (is_summed) {
      Totals before = total_;
      variant_.fast.join(arguments_, total_.words, sum.words, &worker);
      turn_ = tile + 1;
      call(part, tile, before);
    } else {
      // The last tile, or one with a fault, which its items now raise in their own order.
      call(part, tile, total_);
      turn_ = tile + 1;
    }
  }
}

}  // namespace pkport::cpu
