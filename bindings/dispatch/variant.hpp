// One compiled specialisation of a workunit, with all that the core needs to launch it.
#pragma once

#include <memory>
#include <vector>

#include "../abi.hpp"
#include "guard.hpp"
#include "races.hpp"
#include "reads.hpp"

namespace pkport {

enum class Pattern { For, Reduce, Scan };

// A CPU has code of its own for teams of one thread.
enum class TeamKind { None, Solo, Many };

enum class Merge { Add, Multiply, Min, Max, And, Or, Xor };

struct Share;

struct Variant {
  // Which calls it serves.
  Pattern pattern;
  int space;
  int rank;
  size_t keywords;
  size_t extras;
  TeamKind team;
  bool overlap;
  std::vector<Read> reads;
  py::object schedule;  // the interned JSON that the call named, or None

  // What tuning has stored for it, as of one `Dispatcher::stored_version`.
  struct Stored {
    int size_class;
    int device;
    std::shared_ptr<Variant> variant;  // null for nothing
  };
  std::vector<Stored> stored;
  i64 stored_version = 0;

  // How its distributed launches have been split, the newest first.
  std::vector<std::shared_ptr<Share>> shares;

  Races races;

  // Its code, each compiled when first needed: `checked` is for when the guard fails.
  std::vector<GuardStep> guard;
  Entries fast;
  Entries checked;

  // Or its code on GPUs, each with its own copy, loaded when first needed.
  struct OnDevice {
    void* function = nullptr;
    bool prints;
    py::object reporter;
  };
  std::vector<OnDevice> on_devices;

  // How its items are spread.
  bool ordered;            // one after another, with one accumulator
  std::vector<int> order;  // the axes, outermost first
  unsigned threaded = 0;   // a bit for each axis whose tiles are shared among threads
  std::vector<i64> tile;   // extent along each axis; 0 to follow the range
  std::vector<i64> group;  // items along each axis that run together
  int width;               // items in a vector
  double item_cost;        // rough nanoseconds; infinite with a loop of unknown length

  double large_items;  // a launch of this many does not fit in the cache
  bool shares_rows;  // a tile's rows gain from each other's loads, so it should be large and square

  // Arrays whose atomics a thread may make as plain updates: in a private copy or, if they were not
  // written as atomics, where no other thread touches the same elements.
  struct Bins {
    int word;
    int rank;
    int unit_axis;
    Kind kind;
    bool is_implied;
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
  std::vector<Bins> bins;
  bool always_bins;
  double slowdown_by_atomics = 1;  // of an item, by the implied atomics on those arrays
  int words;                       // of all the arguments

  // On a GPU.
  struct Shape {
    i64 threads, row_threads, blocks, alignment;  // as in pkport/backends/gpu/launch_shape.py
    i64 rounds;
  } shape{};
  std::vector<int> binned;  // the arrays that may have private bins
  bool has_lanes = false;
  bool gains_from_threads = false;

  struct Part {
    int word;
    Kind stored;
    Kind result;
  };
  Accumulator identity;
  int accumulator_words;
  std::vector<Part> parts;
  bool is_exact;            // however the items are grouped
  bool keeps_order;         // its join may not be commutative
  bool returns;             // and does not only store into Views
  py::object shape_result;  // None for one number

  // A pkport.runtime.executable.Executable, for all that is too rare to be done here.
  py::object owner;
};

}  // namespace pkport
