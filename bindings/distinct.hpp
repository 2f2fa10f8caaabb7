// Whether the indexes of a scatter are all different, so that its updates need no atomics.
#pragma once

#include "variant.hpp"

namespace pkport {

// `indexes` is the words of a rank-1 integer array, which the items of `box` read at their own
// index. False also if one is out of range or negative.
bool are_distinct(const Word* indexes, Kind kind, const Box& box, i64 extent);

}  // namespace pkport
