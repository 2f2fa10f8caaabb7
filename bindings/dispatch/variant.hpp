// One compiled specialisation of a workunit, with all that the core needs to launch it.
#pragma once

#include "hazards.hpp"
#include "reads.hpp"
#include "stopwatch.hpp"

namespace pkport {

enum class Pattern { For, Reduce, Scan };

// A CPU has code of its own for teams of one thread.
enum class TeamKind { None, Solo, Many };

struct CachedShare;

// Where a launch runs, and over which items.
struct Domain {
  int device = on_host;
  StreamHandle stream = default_stream;
  Box box;
  i64 items = 1;
  TeamShape team;  // set only for a TeamPolicy
};

// Each back end derives a class that holds its loaded code and its schedule.
struct Variant {
  explicit Variant(const py::kwargs& fields);
  virtual ~Variant() = default;

  // Runs or queues the kernel, compiling it first if need be, and returns the accumulator if the
  // variant `returns`. `timing`, unless null, gets the kernel's time without compiles.
  virtual Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) = 0;

  // Compiles ahead of a launch, if the back end can do so without the launch's memory.
  virtual void load(bool /*guard_held*/) {}

  // Whether the contents of the arrays may call for another version, and then that version as far
  // as can be told without compiling.
  virtual bool depends_on_data(i64 /*items*/) const { return false; }
  virtual Variant& likely_version(const Domain&, const Packed&) { return *this; }

  // The calls that it serves.
  Pattern pattern;
  int space;
  int rank;
  size_t keywords;
  size_t extras;
  TeamKind team;
  bool overlap;
  std::vector<RecordedRead> reads;
  py::object schedule;  // the interned JSON that the call named, or None

  // The variants for the schedules that tuning had stored at `stored_version`.
  struct Stored {
    int size_class;
    int device;
    std::shared_ptr<Variant> variant;  // null if none is stored
  };
  std::vector<Stored> stored;
  i64 stored_version = 0;

  // The plans of its distributed launches, the newest first.
  std::vector<std::shared_ptr<CachedShare>> shares;

  Hazards hazards;
  std::vector<GuardInstruction>
      guard;  // where it fails, the launch runs code that checks each index
  int words;  // of all the arguments

  bool ordered;            // the items run one after another, with one accumulator
  std::vector<int> order;  // the axes, outermost first
  int width;               // items in a vector
  double item_cost;        // rough nanoseconds; infinite with a loop of unknown length

  struct ResultPart {
    int word;
    Kind stored;
    Kind result;
  };
  Totals identity;
  int accumulator_words;
  std::vector<ResultPart> parts;
  bool is_exact;            // the result does not depend on how the items are grouped
  bool keeps_order;         // its join may not be commutative
  bool returns;             // a result to Python, and does not only store into Views
  py::object shape_result;  // builds the result from a list; None for one number

  // The Python `Executable`, which does all that is too rare to be done here.
  py::object owner;
};

}  // namespace pkport
