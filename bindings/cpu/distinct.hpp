// Whether the indexes of a scatter are all different, so that its updates need no atomics.
#pragma once

#include "../dispatch/variant.hpp"

namespace pkport {

// False also if one is out of range or negative, or if the box starts below zero.
bool are_distinct(const Variant::Bins::Scatter& scatter, const Word* arguments, const Box& box);

}  // namespace pkport
