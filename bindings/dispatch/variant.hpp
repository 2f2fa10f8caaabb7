// One compiled specialisation of a workunit, with all that the core needs to launch it.
#pragma once

#include <memory>
#include <vector>

#include "hazards.hpp"
#include "reads.hpp"
#include "stopwatch.hpp"

namespace pkport {

enum class Pattern { For, Reduce, Scan };

// A CPU has code of its own for teams of one thread.
enum class TeamKind { None, Solo, Many };

struct Share;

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
  virtual Accumulator launch(const Domain& domain, Packed& packed, py::handle label,
                             Timing* timing) = 0;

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

  Hazards hazards;
  std::vector<GuardStep> guard;  // where it fails, the launch runs code that checks each index
  int words;                     // of all the arguments

  bool ordered;            // the items run one after another, with one accumulator
  std::vector<int> order;  // the axes, outermost first
  int width;               // items in a vector
  double item_cost;        // rough nanoseconds; infinite with a loop of unknown length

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

  // The Python `Executable`, which does all that is too rare to be done here.
  py::object owner;
};

}  // namespace pkport
