#include "segments.hpp"

#include <algorithm>
#include <optional>

namespace pkport {
namespace {

// In calls. A short loop stays whole, since its passes gain from being fused with each other.
constexpr size_t shortest_loop = 32, fewest_passes = 3, longest_segment = 512;
// So does a loop over a solver's few fields, whose passes share work.
constexpr size_t most_fields = 5, longest_over_fields = 128;

using Calls = std::vector<CallSummary>;

struct Loop {
  size_t period, end;
};

// The loop with the shortest period that starts at `start`.
std::optional<Loop> loop_at(const Calls& calls, size_t start, size_t limit) {
  size_t longest = std::min(longest_segment, (limit - start) / fewest_passes);
  for (size_t period = 1; period <= longest; ++period) {
    size_t end = start + period;
    while (end < limit && calls[end].operation == calls[end - period].operation) ++end;
    size_t over_fields = std::min((most_fields + 1) * period, longest_over_fields);
    if (end - start >= std::max({shortest_loop, fewest_passes * period, over_fields})) {
      return Loop{period, end};
    }
  }
  return {};
}

// How far into a pass the fewest results cross a cut. A loop may seem to start in mid-expression.
size_t best_phase(const Calls& calls, size_t start, size_t period) {
  size_t best = 0, fewest = SIZE_MAX;
  for (size_t phase = 0; phase < period; ++phase) {
    size_t cut = start + period + phase;
    size_t crossing = std::count_if(&calls[cut - period], &calls[cut],
                                    [&](const CallSummary& call) { return call.last_use >= cut; });
    if (crossing < fewest) best = phase, fewest = crossing;
  }
  return best;
}

void cut_at(std::vector<size_t>& ends, size_t end) {
  size_t done = ends.empty() ? 0 : ends.back();
  while (end - done > longest_segment) ends.push_back(done += longest_segment);
  if (end > done) ends.push_back(end);
}

void cut_loops(const Calls& calls, std::vector<size_t>& ends, size_t start, size_t limit) {
  while (start + shortest_loop <= limit) {
    std::optional<Loop> loop = loop_at(calls, start, limit);
    if (!loop) {
      ++start;
      continue;
    }
    cut_at(ends, start += best_phase(calls, start, loop->period));
    for (; start + loop->period <= loop->end; start += loop->period) {
      cut_loops(calls, ends, start, start + loop->period);
    }
  }
  cut_at(ends, limit);
}

}  // namespace

std::vector<size_t> segment_ends(const std::vector<CallSummary>& calls) {
  std::vector<size_t> ends;
  cut_loops(calls, ends, 0, calls.size());
  return ends;
}

}  // namespace pkport
