#include "execute.hpp"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <memory>

#include "stopwatch.hpp"
#include "supervisor.hpp"
#include "tiling.hpp"

namespace pkport {
namespace {

// Below this many nanoseconds, waking other threads costs more than it saves.
constexpr double cheap_launch = 4000;
constexpr i64 most_partial_results = 1024;

class Launch {
 public:
  Launch(const Variant& variant, const Word* arguments, const Tiling& tiles, bool guard_held,
         Supervisor& supervisor, int threads)
      : variant_(variant),
        arguments_(arguments),
        tiles_(tiles),
        guard_held_(guard_held),
        supervisor_(supervisor),
        threads_(static_cast<int>(std::min<i64>(threads, tiles.size()))) {}

  void run(const Box& box, Accumulator& total) {
    if (!guard_held_ && variant_.pattern == Pattern::For && !variant_.ordered) {
      inside_ = guarded_inside(variant_.guard, arguments_, box);
    }
    if (variant_.ordered || tiles_.size() == 1 || (threads_ == 1 && variant_.is_exact)) {
      in_order(total);
    } else if (variant_.pattern == Pattern::For) {
      share_out(tiles_.size(), [&](Worker& worker, i64 tile) { call(worker, tile, total); });
    } else if (variant_.pattern == Pattern::Reduce) {
      reduce(total);
    } else {
      scan(total);
    }
  }

 private:
  // Returns false if the kernel stopped early. Where the guard failed for the whole box, the
  // tiles for which it holds still take the fast code.
  bool call(Worker& worker, i64 number, Accumulator& accumulator,
            BlockFunction Entries::* entry = &Entries::run) {
    Box tile = tiles_[number];
    if (inside_ && !run_edges(worker, tile, accumulator)) return !supervisor_.stopped();
    bool is_fast = guard_held_ || inside_ || guard_holds(variant_.guard, arguments_, tile);
    BlockFunction function = (is_fast ? variant_.fast : variant_.checked).*entry;
    return !function(arguments_, tile.begin, tile.end, &accumulator, &worker);
  }

  // Runs what lies outside `inside_` with checks, and cuts `tile` down to the rest, if there is
  // any.
  bool run_edges(Worker& worker, Box& tile, Accumulator& unused) {
    for (int axis = 0; axis < tile.rank; ++axis) {
      i64 low = std::clamp(inside_->begin[axis], tile.begin[axis], tile.end[axis]);
      i64 high = std::clamp(inside_->end[axis], low, tile.end[axis]);
      for (auto [begin, end] :
           {std::pair(tile.begin[axis], low), std::pair(high, tile.end[axis])}) {
        Box edge = tile;
        edge.begin[axis] = begin;
        edge.end[axis] = end;
        if (begin < end &&
            variant_.checked.run(arguments_, edge.begin, edge.end, &unused, &worker)) {
          return false;
        }
      }
      if (low == high) return false;
      tile.begin[axis] = low;
      tile.end[axis] = high;
    }
    return true;
  }

  void in_order(Accumulator& total) {
    Worker worker(supervisor_, true);
    for (i64 tile = 0; call(worker, tile, total) && ++tile < tiles_.size();) {
      if (worker.must_stop()) break;
    }
  }

  template <class Body>
  void on_each_thread(Body body) {
    if (threads_ == 1) {
      Worker worker(supervisor_, true);
      return body(worker, 0);
    }
    alignas(64) std::atomic<int> finished{0};
#pragma omp parallel num_threads(threads_)
    {
      int thread = omp_get_thread_num();
      Worker worker(supervisor_, thread == 0);
      body(worker, thread);
      // Only the caller can run signal handlers, so it must not sit in OpenMP's barrier.
      int others = omp_get_num_threads() - 1;
      if (thread) {
        finished.fetch_add(1, std::memory_order_release);
      } else {
        worker.wait_until([&] { return finished.load(std::memory_order_acquire) == others; });
      }
    }
  }

  // Each thread starts on its own contiguous share of the tasks, then helps with the others'.
  template <class Task>
  void share_out(i64 count, Task task) {
    struct alignas(64) Share {
      std::atomic<i64> next;
      i64 end;
    };
    std::unique_ptr<Share[]> shares(new Share[threads_]);
    for (int k = 0; k < threads_; ++k) {
      shares[k].next.store(count / threads_ * k + std::min<i64>(k, count % threads_),
                           std::memory_order_relaxed);
      shares[k].end = shares[k].next + count / threads_ + (k < count % threads_);
    }
    on_each_thread([&](Worker& worker, int thread) {
      for (int k = 0; k < threads_; ++k) {
        Share& share = shares[(thread + k) % threads_];
        while (share.next.load(std::memory_order_relaxed) < share.end && !worker.must_stop()) {
          i64 number = share.next.fetch_add(1, std::memory_order_relaxed);
          if (number < share.end) task(worker, number);
        }
      }
    });
  }

  void reduce(Accumulator& total) {
    i64 run_length = (tiles_.size() - 1) / most_partial_results + 1;
    i64 count = (tiles_.size() - 1) / run_length + 1;
    int words = variant_.accumulator_words;
    std::vector<Word> partial(count * words);
    share_out(count, [&](Worker& worker, i64 number) {
      Accumulator sum = variant_.identity;
      i64 tile = number * run_length, end = std::min(tile + run_length, tiles_.size());
      while (call(worker, tile, sum) && ++tile < end && !worker.must_stop()) {
      }
      std::copy_n(sum.words, words, &partial[number * words]);
    });
    Worker worker(supervisor_, true);
    for (i64 gap = 1; gap < count && !supervisor_.stopped(); gap *= 2) {
      for (i64 k = 0; k + gap < count; k += 2 * gap) {
        variant_.fast.join(arguments_, &partial[k * words], &partial[(k + gap) * words], &worker);
      }
    }
    variant_.fast.join(arguments_, total.words, partial.data(), &worker);
  }

  // Tiles are taken in order. Each is summed, waits for the total of those before it, hands that
  // on, and then runs its items while their data is still in the cache.
  void scan(Accumulator& total) {
    alignas(64) std::atomic<i64> next{0};
    alignas(64) std::atomic<i64> turn{0};
    on_each_thread([&](Worker& worker, int) {
      for (i64 tile; !worker.must_stop() && (tile = next++) < tiles_.size();) {
        Accumulator sum = variant_.identity;
        worker.quiet = true;
        bool is_summed = tile + 1 < tiles_.size() && call(worker, tile, sum, &Entries::sum);
        worker.quiet = false;
        worker.wait_until([&] { return turn.load() == tile || supervisor_.stopped(); });
        if (supervisor_.stopped()) return;
        if (is_summed) {
          Accumulator before = total;
          variant_.fast.join(arguments_, total.words, sum.words, &worker);
          turn = tile + 1;
          call(worker, tile, before);
        } else {
          // The last tile, or one with a fault, which its items now raise in their own order.
          call(worker, tile, total);
          turn = tile + 1;
        }
      }
    });
  }

  const Variant& variant_;
  const Word* arguments_;
  const Tiling& tiles_;
  bool guard_held_;
  std::optional<Box> inside_;
  Supervisor& supervisor_;
  int threads_;
};

}  // namespace

Accumulator execute(Variant& variant, const Word* arguments, const Box& box, i64 items, int threads,
                    double* seconds) {
  Supervisor supervisor(variant.owner);
  Accumulator total = variant.identity;
  auto once = [&](StartFunction function) {
    if (!function) return;
    Worker worker(supervisor, true);
    function(arguments, &total, &worker);
    supervisor.raise_if_stopped();
  };
  once(variant.fast.start);
  if (items == 0) {
    once(variant.fast.finish);
    return total;
  }

  bool guard_held = guard_holds(variant.guard, arguments, box);
  if (!guard_held && !variant.checked.run) {
    variant.checked = variant.owner.attr("load_checked")().cast<Entries>();
  }
  Stopwatch stopwatch(seconds);
  bool is_cheap = items * variant.item_cost < cheap_launch;
  if (is_cheap || variant.ordered) threads = 1;
  Tiling tiles(variant, box, items, threads);
  {
    std::optional<WithoutGil> released;
    if (!is_cheap) released.emplace();
    Launch(variant, arguments, tiles, guard_held, supervisor, threads).run(box, total);
  }
  supervisor.raise_if_stopped();
  once(variant.fast.finish);
  return total;
}

void release_threads_before_forks() {
  pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
}

}  // namespace pkport
