// Entry points that allocate, free and copy memory.
#include <cstring>

#include "graph.h"

namespace standin {
namespace {

// The leading fields of CUmemPoolProps.
struct PoolProperties {
  int allocation_type, handle_types, location_type, device;
  void* security;
  size_t limit;
};

struct AccessDescription {
  int location_type, device, flags;
};

enum PoolAttribute { kThreshold = 4, kReserved, kReservedHigh, kUsed, kUsedHigh };
enum PointerAttribute {
  kContext = 1,
  kMemoryType,
  kDevicePointer,
  kIsManaged = 8,
  kOrdinal,
  kRangeStart = 11,
  kRangeSize
};

Word address_of(const void* pointer) { return reinterpret_cast<Word>(pointer); }

Allocation& to_be_freed(Word address, bool pinned) {
  Allocation* allocation = find_allocation(address);
  require(allocation && allocation->address == address && !allocation->freed &&
              (pinned ? allocation->kind == Kind::Pinned
                      : allocation->kind == Kind::Device || allocation->kind == Kind::Managed ||
                            allocation->pool),
          INVALID_VALUE, "the pointer is not a live allocation of this kind");
  return *allocation;
}

void free_after_all_work(Word address, bool pinned) {
  synchronize(*to_be_freed(address, pinned).context);
  release(to_be_freed(address, pinned));
}

// Checks, when a copy is queued, that a range is memory that `context` can address.
void check_range(Word address, Word size, const Context& context) {
  const Allocation* allocation = find_allocation(address);
  require(allocation && !allocation->freed, INVALID_VALUE,
          "the device pointer is in no live allocation");
  require(size <= allocation->address + allocation->size - address, INVALID_VALUE,
          "the range ends outside its allocation");
  require(allocation->kind == Kind::Pinned || allocation->context == &context, INVALID_VALUE,
          "the pointer is in the memory of another device");
}

bool is_pinned(const void* host, Word size, const Context& context) {
  const Allocation* allocation = find_allocation(address_of(host));
  if (allocation && allocation->kind == Kind::Managed) return true;
  require(host && (!allocation || allocation->kind == Kind::Pinned), INVALID_VALUE,
          "the host pointer is null or in device memory");
  if (allocation) check_range(address_of(host), size, context);
  return allocation;
}

char* bytes_at(Word address, Word size, const TaskPtr& task) {
  Allocation& allocation = use(address, size, task, true);
  return allocation.bytes() + (address - allocation.address);
}

template <class F>
TaskPtr enqueue_transfer(const StreamPtr& stream, F transfer) {
  return enqueue(stream, [transfer = std::move(transfer)](const TaskPtr& task, Clock::time_point) {
    transfer(task);
    return true;
  });
}

void enqueue_copy(const StreamPtr& stream, Word to, Word from, Word size) {
  require(to + size <= from || from + size <= to, INVALID_VALUE, "the two ranges overlap");
  enqueue_transfer(stream, [=](const TaskPtr& task) {
    std::memcpy(bytes_at(to, size, task), bytes_at(from, size, task), size);
  });
}

// A pool has its own list of peers, and ignores the context's.
bool can_reach(const Context& context, Word address) {
  const Allocation& allocation = *find_allocation(address);
  if (allocation.context == &context) return true;
  return allocation.pool ? allocation.pool->accessors.count(&context)
                         : context.peers.count(allocation.context);
}

}  // namespace

STANDIN_API Status cuMemGetInfo_v2(size_t* free, size_t* total) {
  return serve(__func__, [&] {
    const Context& context = current_context();
    if (free) *free = context.capacity - context.taken;
    if (total) *total = context.capacity;
  });
}

STANDIN_API Status cuMemAlloc_v2(Word* address, size_t size) {
  return serve(__func__, [&] {
    require(size, INVALID_VALUE, "the size is 0");
    output(address) = allocate(current_context(), Kind::Device, size).address;
  });
}

STANDIN_API Status cuMemAllocManaged(Word* address, size_t size, unsigned flags) {
  return serve(__func__, [&] {
    require(size && flags == 1, INVALID_VALUE,
            "the size is 0, or the memory is not for every stream");
    output(address) = allocate(current_context(), Kind::Managed, size).address;
  });
}

STANDIN_API Status cuMemFree_v2(Word address) {
  return serve(__func__, [&] {
    if (!address) return;
    Allocation& allocation = to_be_freed(address, false);
    // Freeing a pool's memory waits for nothing, so a use still queued will fail.
    allocation.pool ? release(allocation) : free_after_all_work(address, false);
  });
}

STANDIN_API Status cuMemPoolCreate(Handle* handle, const PoolProperties* properties) {
  return serve(__func__, [&] {
    require(properties && properties->allocation_type == 1 && properties->location_type == 1 &&
                !properties->handle_types && !properties->security,
            INVALID_VALUE, "a pool must be of pinned type, on a device and not for export");
    Pool pool;
    pool.context = &device_context(properties->device);
    pool.limit = properties->limit;
    output(handle) = add_handle(driver().pools, pool);
  });
}

STANDIN_API Status cuMemPoolSetAttribute(Handle handle, int attribute, void* value) {
  return serve(__func__, [&] {
    Pool& pool = resolve(driver().pools, handle);
    require(value && attribute > 0, INVALID_VALUE, "unknown attribute, or no value");
    if (attribute < kThreshold) {
      pool.reuse_policies[attribute - 1] = *static_cast<int*>(value);
    } else if (attribute == kThreshold) {
      pool.release_threshold = *static_cast<Word*>(value);
    } else {
      require((attribute == kReservedHigh || attribute == kUsedHigh) && !*static_cast<Word*>(value),
              INVALID_VALUE, "the attribute cannot be set to this");
      attribute == kUsedHigh ? pool.used_high = pool.used : pool.reserved_high = pool.reserved;
    }
  });
}

STANDIN_API Status cuMemPoolGetAttribute(Handle handle, int attribute, void* value) {
  return serve(__func__, [&] {
    const Pool& pool = resolve(driver().pools, handle);
    require(attribute > 0 && attribute <= kUsedHigh, INVALID_VALUE, "unknown attribute");
    const Word sizes[] = {pool.release_threshold, pool.reserved, pool.reserved_high, pool.used,
                          pool.used_high};
    if (attribute < kThreshold) {
      output(static_cast<int*>(value)) = pool.reuse_policies[attribute - 1];
    } else {
      output(static_cast<Word*>(value)) = sizes[attribute - kThreshold];
    }
  });
}

STANDIN_API Status cuMemPoolSetAccess(Handle handle, const AccessDescription* access,
                                      size_t count) {
  return serve(__func__, [&] {
    require(access && count == 1 && access->location_type == 1 && access->flags == 3, NOT_SUPPORTED,
            "only full access for one device is simulated");
    require(!is_missing("peers"), INVALID_DEVICE, "the devices are not connected");
    resolve(driver().pools, handle).accessors.insert(&device_context(access->device));
  });
}

STANDIN_API Status cuMemPoolTrimTo(Handle pool, size_t keep) {
  return serve(__func__, [&] { resolve(driver().pools, pool).trim(keep); });
}

STANDIN_API Status cuMemAllocFromPoolAsync(Word* address, size_t size, Handle pool_handle,
                                           Handle stream_handle) {
  return serve(__func__, [&] {
    Pool& pool = resolve(driver().pools, pool_handle);
    const StreamPtr stream = resolve_stream(stream_handle);
    require(address && size, INVALID_VALUE, "the size is 0, or the pointer for the result is null");
    Allocation& allocation = allocate(*pool.context, Kind::Pooled, size, &pool);
    allocation.allocated = enqueue(stream);
    *address = allocation.address;
  });
}

STANDIN_API Status cuMemFreeAsync(Word address, Handle stream) {
  return serve(__func__, [&] {
    if (address) release_in_order(to_be_freed(address, false), resolve_stream(stream));
  });
}

STANDIN_API Status cuMemHostAlloc(void** pointer, size_t size, unsigned flags) {
  return serve(__func__, [&] {
    require(size && flags < 8, INVALID_VALUE, "the size is 0, or the flags are unknown");
    output(pointer) = allocate(current_context(), Kind::Pinned, size).bytes();
  });
}

STANDIN_API Status cuMemFreeHost(void* pointer) {
  return serve(__func__, [&] {
    if (pointer) free_after_all_work(address_of(pointer), true);
  });
}

STANDIN_API Status cuMemHostGetDevicePointer_v2(Word* address, void* host, unsigned flags) {
  return serve(__func__, [&] {
    require(!flags && is_pinned(host, 1, current_context()), INVALID_VALUE,
            "the memory is not pinned, or the flags are not 0");
    output(address) = address_of(host);
  });
}

STANDIN_API Status cuMemcpyHtoDAsync_v2(Word to, const void* from, size_t size, Handle handle) {
  return serve(__func__, [&] {
    const StreamPtr stream = resolve_stream(handle);
    if (!size) return;
    check_range(to, size, *stream->context);
    if (is_pinned(from, size, *stream->context)) {
      enqueue_copy(stream, to, address_of(from), size);
    } else {
      // Pageable memory is staged before the call returns, and reaches the device later.
      enqueue_transfer(stream, [to, staged = std::string(static_cast<const char*>(from), size)](
                                   const TaskPtr& task) {
        std::memcpy(bytes_at(to, staged.size(), task), staged.data(), staged.size());
      });
    }
    driver().counts["bytes_to_device"] += size;
  });
}

STANDIN_API Status cuMemcpyDtoHAsync_v2(void* to, Word from, size_t size, Handle handle) {
  return serve(__func__, [&] {
    const StreamPtr stream = resolve_stream(handle);
    if (!size) return;
    check_range(from, size, *stream->context);
    if (is_pinned(to, size, *stream->context)) {
      enqueue_copy(stream, address_of(to), from, size);
    } else {
      // A copy to pageable memory returns only when it is complete.
      wait_for(enqueue_transfer(
          stream, [=](const TaskPtr& task) { std::memcpy(to, bytes_at(from, size, task), size); }));
    }
    driver().counts["bytes_to_host"] += size;
  });
}

STANDIN_API Status cuMemcpyDtoDAsync_v2(Word to, Word from, size_t size, Handle handle) {
  return serve(__func__, [&] {
    const StreamPtr stream = resolve_stream(handle);
    if (!size) return;
    check_range(to, size, *stream->context);
    check_range(from, size, *stream->context);
    enqueue_copy(stream, to, from, size);
    driver().counts["bytes_on_device"] += size;
  });
}

STANDIN_API Status cuMemcpyPeerAsync(Word to, Context* to_context, Word from, Context* from_context,
                                     size_t size, Handle handle) {
  return serve(__func__, [&] {
    const StreamPtr stream = resolve_stream(handle);
    if (!size) return;
    check_range(to, size, healthy(resolve_context(to_context)));
    check_range(from, size, healthy(resolve_context(from_context)));
    enqueue_copy(stream, to, from, size);
    if (!can_reach(*to_context, from) || !can_reach(*from_context, to))
      driver().counts["bytes_through_host"] += size;
    driver().counts[to_context == from_context ? "bytes_on_device" : "bytes_between_devices"] +=
        size;
  });
}

STANDIN_API Status cuMemsetD8Async(Word to, unsigned char value, size_t size, Handle handle) {
  return serve(__func__, [&] {
    const StreamPtr stream = find_stream(handle);
    if (!size) return;
    check_range(to, size, *stream->context);
    enqueue_or_capture(stream, [=](Condition*) -> Work {
      return [=](const TaskPtr& task, Clock::time_point) {
        std::memset(bytes_at(to, size, task), value, size);
        return true;
      };
    });
  });
}

// No other process can open the handle: this only tells which memory CUDA would export.
STANDIN_API Status cuIpcGetMemHandle(Word* handle, Word address) {
  return serve(__func__, [&] {
    const Allocation* allocation = find_allocation(address);
    require(allocation && allocation->kind == Kind::Device, INVALID_VALUE,
            "the memory is not from cuMemAlloc");
    output(handle) = allocation->address;
  });
}

STANDIN_API Status cuPointerGetAttribute(void* value, int attribute, Word address) {
  return serve(__func__, [&] {
    const Allocation* allocation = find_allocation(address);
    require(allocation && !allocation->freed, INVALID_VALUE);
    const auto give = [&](auto result) { output(static_cast<decltype(result)*>(value)) = result; };
    switch (attribute) {
      case kContext:
        return give(allocation->pool ? nullptr : allocation->context);
      case kMemoryType:
        return give(allocation->kind == Kind::Pinned ? 1u : 2u);
      case kDevicePointer:
        return give(address);
      case kIsManaged:
        return give(unsigned{allocation->kind == Kind::Managed});
      case kOrdinal:
        return give(allocation->context->ordinal);
      case kRangeStart:
        return give(allocation->address);
      case kRangeSize:
        return give(allocation->size);
    }
    throw Failure{INVALID_VALUE, "the attribute is not simulated"};
  });
}

}  // namespace standin
