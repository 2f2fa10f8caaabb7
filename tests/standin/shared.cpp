// Shared memory, with its race detector.
#include "grid.h"

namespace standin {
namespace {

bool happened_before(Touch touch, const Thread& thread) {
  const Block& block = *thread.block;
  if (touch.time < block.barrier_time || touch.thread == thread.index) return true;
  if (touch.thread / 32 == thread.index / 32 &&
      touch.time < block.warps[thread.index / 32].synchronized[thread.lane()][touch.thread % 32]) {
    return true;
  }
  if (touch.time < block.partial_barrier_time &&
      block.partial_barrier_warps >> touch.thread / 32 &
          block.partial_barrier_warps >> thread.index / 32 & 1) {
    return true;
  }
  // A lock or a flag: the other thread has fenced since, and this one has looked since.
  return touch.time < block.threads[touch.thread].fenced && touch.time < thread.observed;
}

}  // namespace

char* shared_bytes(const Instruction* in, Thread& thread, std::uint32_t address, Word size,
                   bool reads, bool writes, bool strong) {
  Block& block = *thread.block;
  const std::vector<Extent>& slots = block.grid->shared_slots;
  const Word slot = address >> kSharedSlotBits, offset = address % (1 << kSharedSlotBits);
  if (slot >= slots.size() || offset + size > slots[slot].size) {
    thread.fail(in, ILLEGAL_ADDRESS,
                "access at offset " + std::to_string(offset) + " is outside its shared variable");
  }
  const auto check = [&](Touch touch, const char* verb) {
    if (happened_before(touch, thread) || (strong && touch.strong)) return;
    thread.fail(in, LAUNCH_FAILED,
                "shared-memory race: thread " + std::to_string(touch.thread) + verb + "offset " +
                    std::to_string(offset) + " with no barrier since");
  };
  if (strong) thread.observed = block.clock;
  Touch now{};
  now.time = block.clock;
  now.thread = thread.index;
  now.strong = strong;

  const Word start = slots[slot].offset + offset;
  bool written = false;  // in any byte, since a copy of a struct reads its padding
  for (Word byte = start; byte < start + size; ++byte) {
    History& history = block.history[byte];
    written |= history.write.time >= block.start_time;
    check(history.write, " wrote ");
    if (writes) {
      check(history.read, " read ");
      check(history.other_read, " read ");
      history.write = now;
    } else {
      if (history.read.thread != thread.index) history.other_read = history.read;
      history.read = now;
    }
  }
  if (reads && !written) {
    thread.fail(in, LAUNCH_FAILED,
                "read of shared memory that nobody wrote, at offset " + std::to_string(offset));
  }
  return block.shared.data() + start;
}

}  // namespace standin
