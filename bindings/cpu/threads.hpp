// The lifetime of OpenMP's threads.
#pragma once

namespace pkport::cpu {

// Call it with the GIL before each parallel region of `threads`. It raises RuntimeError if the
// system has no room for them, where OpenMP's library would end the process.
void start_threads(int threads);

// libgomp's threads do not survive a fork, and the child would wait for them forever.
void release_threads_before_forks();

}  // namespace pkport::cpu
