// Cuts a list of recorded calls into segments, each of which gets one plan. The passes of a loop
// become equal segments, so they share a plan however many there are.
#pragma once

#include <vector>

#include "../abi.hpp"

namespace pkport {

struct CallSummary {
  i64 operation;    // equal for calls of one function on arrays of the same layouts
  size_t last_use;  // the last call that reads its result, or else its own position
};

// Where each segment ends. The last ends at `calls.size()`.
std::vector<size_t> segment_ends(const std::vector<CallSummary>& calls);

}  // namespace pkport
