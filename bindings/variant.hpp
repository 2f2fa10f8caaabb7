// One compiled specialisation of a workunit, with all that the core needs to launch it.
#pragma once

#include <vector>

#include "abi.hpp"
#include "guard.hpp"
#include "reads.hpp"

namespace pkport {

enum class Pattern { For, Reduce, Scan };

// A CPU has code of its own for teams of one thread.
enum class TeamKind { None, Solo, Many };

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

  // Its code. `checked` is compiled when the guard first fails.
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
  std::vector<i64> tile;   // least extent along each axis
  int width;               // items in a vector
  double item_cost;        // rough nanoseconds; infinite with a loop of unknown length

  // On a GPU.
  int scan_rounds = 1;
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
