// Large blocks of host memory.
#pragma once

#include "../python.hpp"

namespace pkport {

// The name of the capsule that owns a block of huge pages.
constexpr const char* pages_capsule = "pkport.pages";

// Whether the process has room for this much more memory just now.
bool can_map(size_t bytes);

// Gives the pool's spare blocks back to the system, under the GIL. False if it had none.
bool release_pool();

}  // namespace pkport
