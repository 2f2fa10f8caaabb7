// Repeats what the translator looked up (arguments, globals, closure cells, attributes), to tell
// whether a compiled variant fits a call and to pack its arguments.
// pkport/translator/binding/reads.py writes these programs.
#pragma once

#include <forward_list>

#include "../views/values.hpp"

namespace pkport {

enum class ReadSource { Keyword, Initial, Global, Cell, Attribute, Item, Extra, Again, Key };
enum class Expect { Anything, Missing, Same, Equal, Type, Length, Code, Scalar, Array, Twin };

// Read k fills slot k + 1. Slot 0 holds the workunit.
struct RecordedRead {
  int parent;
  ReadSource step;
  py::object key;
  Expect expect;
  py::object expected;
  int kind;
  int size;  // a rank, a length, or the slot of a twin
  int unit_axis;
  bool written;  // for a number, this means that each launch adds one to it
  bool is_atomic;
  bool is_packed;
};

struct Keyword {
  PyObject* name;
  PyObject* value;
};

// What a call offers to a read program. All borrowed.
struct Inputs {
  PyObject* work = nullptr;
  PyObject* initial = nullptr;
  PyObject* const* extras = nullptr;  // the positional arguments after the workunit
  size_t extra_count = 0;
  std::vector<Keyword> keywords;
};

struct Packed {
  struct Span {
    const char* low;
    const char* high;
    i64 bytes;
    int size_shift;
    bool written;
    int device;
    size_t word;  // where its words start
    PyObject* object;
    const DeviceArray* foreign;
    int rank;
    int stride_shift;  // log2 of the bytes that a stride of 1 stands for
  };

  // These pass the vectors on from one launch to the next, which saves three allocations.
  Packed();
  Packed(const Packed&) = default;
  ~Packed();

  bool peeks = false;         // packing waits for no View, and the slots keep the Views
  bool has_counters = false;  // if false, `advance_counters` has nothing to do
  std::vector<Word> words;
  std::vector<py::object> slots;  // keeps the arrays alive while the GIL is released
  std::vector<Span> spans;
  std::forward_list<DeviceArray> foreign_arrays;  // from `Backend::read_array`

  void add(const ArrayRef& array, bool written);
  void note_writes() const;  // before each run: raises the versions of the tensors that it writes
  bool may_collide(const Span& a, const Span& b) const;  // whether they may share a byte
  bool written_memory_overlaps() const;
  bool is_all_on(int device) const;
  py::list arrays() const;
  double bytes() const;
};

// Turns tensors, buffers and subclasses into plain ndarrays and numbers, or raises.
inline PyObject* adapt_hook = nullptr;

std::vector<RecordedRead> to_reads(py::handle recorded);

// Appends to `packed.words`. False if anything differs from what the translator saw.
bool match_reads(const std::vector<RecordedRead>& reads, const Inputs& inputs, Packed& packed);

// Sets each random pool that a launch draws from to `launches` beyond the count that was packed.
void advance_counters(const std::vector<RecordedRead>& reads, const Packed& packed, int launches);

}  // namespace pkport
