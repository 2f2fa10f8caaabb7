// Allocations, and the rules for who may touch them when.
#pragma once

#include <cstdlib>

#include "queue.h"

namespace standin {

struct Pool {
  Context* context = nullptr;
  Word limit = 0;
  Word release_threshold = 0;
  Word used = 0, used_high = 0;
  Word reserved = 0, reserved_high = 0;
  int reuse_policies[3] = {1, 1, 1};
  std::set<const Context*> accessors;  // other devices that may reach it

  void take(Word size);
  void trim(Word keep);
};

enum class Kind { Device, Pooled, Pinned, Managed, Variable, Constant };

struct Allocation {
  Kind kind = Kind::Device;
  Context* context = nullptr;
  Word address = 0;
  Word size = 0;
  Pool* pool = nullptr;
  TaskPtr allocated, freed;
  std::vector<TaskPtr> last_uses;  // one for each stream
  std::unique_ptr<char, void (*)(void*)> storage{nullptr, std::free};

  // Made on first use, so that filling a device costs the host nothing.
  char* bytes();
};

Allocation& allocate(Context& context, Kind kind, Word size, Pool* pool = nullptr);
void release(Allocation& allocation);
void release_in_order(Allocation& allocation, const StreamPtr& stream);
Allocation* find_allocation(Word address);

// The allocation that holds the range, if `task` may use it.
Allocation& use(Word address, Word size, const TaskPtr& task, bool any_device = false);

// Those not yet freed, leaving out the variables of modules.
Word count_allocations(Kind kind);

}  // namespace standin
