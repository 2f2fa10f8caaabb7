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

  // The keyword arguments of the Python constructor, from which the members below are read.
  py::dict fields;
  template <class T>
  T field(const char* name) const {
    return fields[name].cast<T>();
  }

  // The calls that it serves.
  Pattern pattern{field<int>("pattern")};
  int space = field<int>("space");
  int rank = py::len(fields["order"]);
  size_t keywords = field<size_t>("keywords");
  size_t extras = field<size_t>("extras");
  TeamKind team{field<int>("team")};
  bool overlap = field<bool>("overlap");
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

  Hazards hazards{to_guard(fields["hazard_test"])};
  // Where the guard fails, the launch runs code that checks each index.
  std::vector<GuardInstruction> guard = to_guard(fields["guard"]);
  int words = field<int>("words");  // of all the arguments

  bool ordered = field<bool>("ordered");  // the items run in turn, with one accumulator
  std::vector<int> order = field<std::vector<int>>("order");  // the axes, outermost first
  int width = field<int>("width");                            // items in a vector
  // Rough nanoseconds; infinite with a loop of unknown length.
  double item_cost = field<double>("item_cost");

  struct ResultPart {
    int word;
    Kind stored;
    Kind result;
  };
  Totals identity{};
  int accumulator_words;
  std::vector<ResultPart> parts;
  bool is_exact = field<bool>("is_exact");           // any grouping of the items gives one result
  bool keeps_order = field<bool>("keeps_order");     // its join may not be commutative
  bool returns = field<bool>("returns");             // a result to Python, and not only into Views
  py::object shape_result = fields["shape_result"];  // takes a list; None for one number

  // The Python `Executable`, which does all that is too rare to be done here.
  py::object owner = fields["owner"];
};

}  // namespace pkport
