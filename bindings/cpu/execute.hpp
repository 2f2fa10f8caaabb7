// Runs a variant over a box, on the calling thread or in an OpenMP region.
#pragma once

#include "../dispatch/stopwatch.hpp"
#include "../dispatch/variant.hpp"

namespace pkport {

// Returns the accumulator, or throws what the kernel or a signal handler raised. Needs the GIL,
// and releases it unless the launch is cheap. `timing`, unless null, gets the time without
// compiles.
Accumulator execute(Variant& variant, const Word* arguments, const Box& box, i64 items, int threads,
                    Timing* timing);

}  // namespace pkport
