// The C interface between the core and a compiled kernel. The kernel's side is `pk_context` in
// pkport/backends/cpu/templates/host.h.
#pragma once

#include <cstdint>

namespace pkport {

using i64 = std::int64_t;
using Word = std::int64_t;

constexpr int max_rank = 32;

// `poll` and `report` return nonzero when the kernel must stop.
struct Context {
  int (*poll)(Context*);
  int (*report)(Context*, int message, const Word* values, int count);
  void* (*memory)(Context*, int slot, i64 bytes);  // the thread's own; null if there is none
  bool is_large = false;                           // the launch's data does not fit in the cache
  unsigned own_bins = 0;           // a bit for each array of which the thread has a private copy
  i64 row_begin = 0, row_end = 0;  // the whole launch, along the innermost axis
  i64 next_turn = 0;  // in a scan, the items from one of the thread's tiles to its next
  // In a dry run: notes an access, and gives the address of the element's shadow.
  void* (*observe)(Context*, const void* element, i64 item, int site) = nullptr;
};

// Room for a launch's accumulators. Each number takes whole words, and a kernel touches no others.
struct Totals {
  Word words[32];
};

// The half-open box of indexes [begin, end).
struct Box {
  int rank;
  i64 begin[max_rank];
  i64 end[max_rank];
};

// What a TeamPolicy adds to its range of teams.
struct TeamShape {
  i64 size;  // 0 for AUTO
  i64 vector_length;
  i64 scratch[2][2];  // bytes by level: for the team, and for each thread
};

using StartFunction = int (*)(const Word* arguments, Totals*, Context*);
using BlockFunction = int (*)(const Word* arguments, const i64* begin, const i64* end, Totals*,
                              Context*);
using JoinFunction = int (*)(const Word* arguments, Word* into, const Word* from, Context*);

struct Entries {
  StartFunction start = nullptr;  // checks the arguments and sets the initial value; optional
  BlockFunction run = nullptr;    // the items of one box
  BlockFunction sum = nullptr;    // a scan's total over one box, with no side effects
  JoinFunction join = nullptr;
  StartFunction finish = nullptr;  // stores the result into Views; optional
};

}  // namespace pkport
