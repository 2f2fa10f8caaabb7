// One compiled specialisation of a workunit, with all that the core needs to launch it.
#pragma once

#include <vector>

#include "abi.hpp"
#include "guard.hpp"
#include "reads.hpp"

namespace pkport {

enum class Pattern { For, Reduce, Scan };

struct Variant {
  // Which calls it serves.
  Pattern pattern;
  int space;
  int rank;
  size_t keywords;
  bool overlap;
  std::vector<Read> reads;

  // Its code. `checked` is compiled when the guard first fails.
  std::vector<GuardStep> guard;
  Entries fast;
  Entries checked;

  // How its items are spread.
  bool ordered;            // one after another, with one accumulator
  std::vector<int> order;  // the axes, outermost first
  std::vector<i64> tile;   // least extent along each axis
  int width;               // items in a vector
  double item_cost;        // rough nanoseconds; infinite with a loop of unknown length

  Accumulator identity;
  Kind stored;
  Kind result;

  // A pkport.runtime.host.Executable: it words faults and prints, and compiles `checked`.
  py::object owner;
};

}  // namespace pkport
