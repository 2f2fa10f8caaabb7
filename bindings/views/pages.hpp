// Blocks of host memory, and the pool that keeps the large ones for reuse.
#pragma once

#include "../python.hpp"

namespace pkport {

// The name of the capsule that owns a block.
constexpr const char* pages_capsule = "pkport.pages";

// Does nothing on macOS, which has no transparent huge pages.
void ask_for_huge_pages(void* start, size_t bytes);

// Whether the process has room for this much more memory just now.
bool can_map(size_t bytes);

// Gives the pool's spare blocks back to the system, under the GIL. False if it had none.
bool release_pool();

}  // namespace pkport
