#include "memory.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace standin {
namespace {

// Device addresses lie above what a process can map, so a read from the host crashes. They are
// never reused and lie far apart, so a stale or stray pointer hits nothing.
constexpr Word kFirstAddress = 0x900000000000;
constexpr Word kGap = 1 << 20;
constexpr Word kAlignment = 256;
constexpr Word kPoolChunk = 2 << 20;

Word next_address = kFirstAddress;
auto& allocations = *new std::map<Word, Allocation>;

void charge(Context& context, Word size) {
  require(size <= context.capacity - context.taken, OUT_OF_MEMORY);
  context.taken += size;
}

Word footprint(Word size) { return round_up(size, kAlignment); }

[[noreturn]] void reject(Word address, Word size, const std::string& cause) {
  throw Failure{ILLEGAL_ADDRESS,
                "access of " + std::to_string(size) + " bytes at " + hex(address) + " " + cause};
}

std::string describe_stray(Word address) {
  if (address < kGap) return "goes through a null pointer";
  if (address < kFirstAddress - kGap) return "goes through a host pointer";
  auto next = allocations.upper_bound(address);
  if (next != allocations.begin()) {
    const Allocation& before = std::prev(next)->second;
    if (address - before.address < before.size + kGap / 2) {
      return "is outside an allocation of " + std::to_string(before.size) + " bytes, at offset " +
             std::to_string(address - before.address);
    }
  }
  return "is outside every allocation, or in one that was freed";
}

void check_order(Allocation& allocation, Word address, Word size, const TaskPtr& task) {
  if (!task->follows(*allocation.allocated)) {
    reject(address, size, "is not ordered after the allocation");
  }
  if (allocation.freed && !allocation.freed->follows(*task)) {
    reject(address, size, "is not ordered before the free");
  }
  for (TaskPtr& last : allocation.last_uses) {
    if (last->stream != task->stream) continue;
    last = task;
    return;
  }
  allocation.last_uses.push_back(task);
}

}  // namespace

void Pool::take(Word size) {
  require(!limit || used + size <= limit, OUT_OF_MEMORY);
  if (used + size > reserved) {
    const Word growth = round_up(used + size - reserved, kPoolChunk);
    charge(*context, growth);
    reserved += growth;
  }
  used += size;
  used_high = std::max(used_high, used);
  reserved_high = std::max(reserved_high, reserved);
}

void Pool::trim(Word keep) {
  if (keep >= reserved) return;
  const Word kept = round_up(std::max(keep, used), kPoolChunk);
  context->taken -= reserved - kept;
  reserved = kept;
}

char* Allocation::bytes() {
  if (!storage) {
    storage.reset(static_cast<char*>(std::aligned_alloc(kAlignment, footprint(size))));
    require(storage != nullptr, OUT_OF_MEMORY, "the host is out of memory");
    std::memset(storage.get(), kGarbageByte, size);
  }
  return storage.get();
}

Allocation& allocate(Context& context, Kind kind, Word size, Pool* pool) {
  require(size < kFirstAddress, OUT_OF_MEMORY);
  if (kind == Kind::Device || kind == Kind::Managed) charge(context, footprint(size));
  if (kind == Kind::Pooled) pool->take(footprint(size));
  Allocation allocation;
  allocation.kind = kind;
  allocation.context = &context;
  allocation.size = size;
  allocation.pool = pool;
  if (kind == Kind::Pinned || kind == Kind::Managed) {
    allocation.address = reinterpret_cast<Word>(allocation.bytes());
  } else {
    allocation.address = next_address;
    next_address += footprint(size) + kGap;
  }
  const Word address = allocation.address;
  return allocations.emplace(address, std::move(allocation)).first->second;
}

void release(Allocation& allocation) {
  if (allocation.kind == Kind::Device || allocation.kind == Kind::Managed) {
    allocation.context->taken -= footprint(allocation.size);
  }
  if (allocation.pool && !allocation.freed) allocation.pool->used -= footprint(allocation.size);
  allocations.erase(Word{allocation.address});
}

void release_in_order(Allocation& allocation, const StreamPtr& stream) {
  allocation.freed = enqueue(stream, [&allocation](const TaskPtr&, Clock::time_point) {
    release(allocation);
    return true;
  });
  // Later work may reuse the memory, so the pool has it back at once.
  if (allocation.pool) {
    allocation.pool->used -= footprint(allocation.size);
    allocation.last_uses.push_back(allocation.allocated);
  }
  for (const TaskPtr& last : allocation.last_uses) {
    if (allocation.freed->follows(*last)) continue;
    poison(*allocation.context,
           {ILLEGAL_ADDRESS, "the free of " + hex(allocation.address) +
                                 " is not ordered after its allocation and uses"});
    return;
  }
}

Allocation* find_allocation(Word address) {
  auto next = allocations.upper_bound(address);
  if (next == allocations.begin()) return nullptr;
  Allocation& allocation = std::prev(next)->second;
  return address - allocation.address < allocation.size ? &allocation : nullptr;
}

Allocation& use(Word address, Word size, const TaskPtr& task, bool any_device) {
  Allocation* allocation = find_allocation(address);
  if (!allocation) reject(address, size, describe_stray(address));
  if (size > allocation->address + allocation->size - address) {
    reject(address, size,
           "ends outside an allocation of " + std::to_string(allocation->size) + " bytes");
  }
  const Context* owner = allocation->context;
  if (!any_device && allocation->kind != Kind::Pinned && owner != task->stream->context) {
    reject(address, size, "is in the memory of another device, " + std::to_string(owner->ordinal));
  }
  if (allocation->pool) check_order(*allocation, address, size, task);
  return *allocation;
}

Word count_allocations(Kind kind) {
  return std::count_if(allocations.begin(), allocations.end(), [&](const auto& entry) {
    return entry.second.kind == kind && !entry.second.freed;
  });
}

}  // namespace standin
