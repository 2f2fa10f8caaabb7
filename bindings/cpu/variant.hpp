// A variant that runs on the host's threads.
#pragma once

#include <atomic>

#include "../dispatch/backend.hpp"

namespace pkport::cpu {

enum class Merge { Add, Multiply, Min, Max, And, Or, Xor };

// An array whose atomics a thread may make as plain updates: in a private copy, or where no other
// thread touches the same elements.
struct Bins {
  int word;
  int rank;
  int unit_axis;
  Kind kind;
  bool is_implied;          // they were not written as atomics, so other launches do not count
  double slowdown;          // what real atomics add to an item's time, as a multiple of it
  double updates_an_item;   // a guess
  std::optional<Merge> op;  // if it may be copied
  char identity[16];

  // Every write is at `indexes[i]` along one axis, for the range's index `i` along `item_axis`.
  struct Scatter {
    int indexes_word;
    Kind kind;
    int item_axis;
    int extent_word;
  };
  std::optional<Scatter> scatter;
};

struct CpuVariant;

// The tests for races that depend on what the arrays hold.
struct DataRaces {
  bool tests_rows = false;
  std::atomic<i64> watched_items{INT64_MAX};  // a larger launch gets a dry run
  double seconds_watched = 0;

  // The rest is made when it is first needed. The variant's owner keeps the versions alive.
  std::vector<GuardInstruction> row_guard;
  std::atomic<BlockFunction> row_test{nullptr};
  std::atomic<CpuVariant*> for_overlapping_rows{nullptr}, in_order{nullptr};
};

struct CpuVariant final : Variant {
  explicit CpuVariant(const py::kwargs& fields);

  // Releases the GIL unless the launch is cheap.
  Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) override;
  void load(bool guard_held) override;
  bool depends_on_data(i64 items) const override {
    return races.tests_rows || items > races.watched_items || races.in_order;
  }
  Variant& likely_version(const Domain& domain, const Packed& packed) override;

  Entries fast, checked;  // each compiled when first needed: `checked` is for when the guard fails
  DataRaces races;

  unsigned threaded = 0;  // a bit for each axis whose tiles are shared among threads
  std::vector<i64> tile = field<std::vector<i64>>("tile");    // by axis; 0 to follow the range
  std::vector<i64> group = field<std::vector<i64>>("group");  // by axis: items that run together
  double large_items = field<double>("large_items");          // too many to fit in the cache
  // A tile's rows gain from each other's loads, so it should be large and square.
  bool shares_rows = field<bool>("shares_rows");

  std::vector<Bins> bins;
  bool always_bins = field<bool>("always_bins");
  bool has_explicit_atomics = field<bool>("has_explicit_atomics");
  bool may_wait = field<bool>("may_wait");  // for what another thread stores
};

// The version that is right for what the arrays hold now. Without the GIL it may give null, and
// must then be called again with the GIL.
CpuVariant* version_for_data(CpuVariant& variant, const Word* arguments, const Box& box, i64 items,
                             int threads, bool has_gil);

// Makes a dry run of the launch, and sets `races.in_order` if that shows a race.
void watch_launch(CpuVariant& variant, const Word* arguments, const Box& box, i64 items);

inline CpuVariant* as_version(const py::object& version) {
  return static_cast<CpuVariant*>(version.cast<Variant*>());
}

const Backend& backend();

}  // namespace pkport::cpu
