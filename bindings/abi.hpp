// The C interface between the core and a compiled kernel. The kernel's side is `pk_context` in
// pkport/codegen/templates/prelude.h.
#pragma once

#include <cstdint>

namespace pkport {

using i64 = std::int64_t;
using Word = std::int64_t;

constexpr int max_rank = 8;

// Both calls return nonzero when the kernel must stop.
struct Context {
  int (*poll)(Context*);
  int (*report)(Context*, int message, const Word* values, int count);
};

// Room for an accumulator of any dtype.
struct Accumulator {
  Word words[2];
};

// The half-open box of indexes [begin, end).
struct Box {
  int rank;
  i64 begin[max_rank];
  i64 end[max_rank];
};

using StartFunction = int (*)(const Word* arguments, Accumulator*, Context*);
using BlockFunction = int (*)(const Word* arguments, const i64* begin, const i64* end, Accumulator*,
                              Context*);
using JoinFunction = void (*)(Accumulator* into, const Accumulator* from);

struct Entries {
  StartFunction start = nullptr;  // checks the arguments and sets the initial value; optional
  BlockFunction run = nullptr;    // the items of one box
  BlockFunction sum = nullptr;    // a scan's total over one box, with no side effects
  JoinFunction join = nullptr;
};

}  // namespace pkport
