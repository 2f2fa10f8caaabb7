// The part of Gpu that allocates, frees and copies memory.
#include "device.hpp"

namespace pkport::cuda {
namespace {

// A narrow atomic works on the whole word around its element.
size_t pad(size_t bytes) { return std::max<size_t>((bytes + 15) / 16 * 16, 16); }

// Runs a copy on the legacy stream to its end. One of pageable memory blocks from its start.
template <class Start>
void run_copy(Start start) {
  without_gil([&] {
    require(start(), "copy memory");
    require(driver().cuStreamSynchronize(legacy_stream), "copy memory");
  });
}

}  // namespace

void Gpu::make_pool() {
  PoolProperties properties;
  properties.location = number;
  check(driver().cuMemPoolCreate(&pool_, &properties), "make a memory pool");
  size_t free;
  check(driver().cuMemGetInfo(&free, &capacity_), "measure free memory");
  count_pool_bytes(0);
}

// The pool keeps up to a quarter of the card for reuse, and leaves the rest to other libraries. The
// driver's threshold counts the memory in use too, so it follows that, in steps.
void Gpu::count_pool_bytes(i64 change) {
  constexpr int release_threshold = 4;
  pool_bytes_ += change;
  size_t step = capacity_ / 64;
  std::uint64_t wanted = pool_bytes_ / step * step + capacity_ / 4;
  if (std::exchange(release_threshold_, wanted) == wanted) return;
  check(driver().cuMemPoolSetAttribute(pool_, release_threshold, &wanted), "size the memory pool");
}

void Gpu::reclaim() {
  py::module_::import("gc").attr("collect")();
  wait();
  if (!retired_.empty()) wait();  // for what the first one let go of
  without_gil([&] {
    require(driver().cuStreamSynchronize(legacy_stream), "wait for the device");
    require(driver().cuMemPoolTrimTo(pool_, 0), "trim the memory pool");
  });
}

void Gpu::refuse(size_t bytes, size_t free) {
  py::set_error(PyExc_MemoryError,
                py::str("GPU {} is out of memory: {:,} bytes are wanted, and {:,} of {:,} are "
                        "free. Delete Views that you no longer need, or use more devices.")
                    .format(number, bytes, free, capacity_));
  throw py::error_already_set();
}

Address Gpu::allocate(size_t bytes, Allocator allocator) {
  const Driver& cu = driver();
  Current current(context);
  if (allocator == Allocator::Managed) return allocate_managed(bytes);
  size_t padded = pad(bytes), free, total;
  Address address = 0;
  auto attempt = [&] {
    if (allocator == Allocator::Plain) return cu.cuMemAlloc(&address, padded);
    return cu.cuMemAllocFromPoolAsync(&address, padded, pool_, legacy_stream);
  };
  // A hopeless request could make the pool take the whole card before it fails.
  bool may_fit = padded <= capacity_;
  Result result = may_fit ? attempt() : OutOfMemory;
  if (result == OutOfMemory && may_fit) {
    reclaim();
    result = attempt();
  }
  if (result == OutOfMemory && cu.cuMemGetInfo(&free, &total) == Success) refuse(bytes, free);
  check(result, "allocate memory");
  if (allocator == Allocator::Pool) count_pool_bytes(padded);
  return address;
}

Address Gpu::allocate_managed(size_t bytes) {
  constexpr unsigned attach_global = 1;
  const Driver& cu = driver();
  // The driver would oversubscribe the card, and it counts only the pages that are there now.
  auto room = [&] {
    size_t free, total;
    check(cu.cuMemGetInfo(&free, &total), "measure free memory");
    return std::min(free, capacity_ - managed_bytes_);
  };
  size_t padded = pad(bytes);
  if (padded > room()) reclaim();
  if (size_t free = room(); padded > free) refuse(bytes, free);
  Address address = 0;
  check(cu.cuMemAllocManaged(&address, padded, attach_global), "allocate managed memory");
  managed_bytes_ += padded;
  try {
    // Touching the pages puts them on the card, where the next request will find them counted.
    run_copy([&] { return cu.cuMemsetD8Async(address, 0, padded, legacy_stream); });
  } catch (const py::error_already_set&) {
    release({address, bytes, Allocator::Managed});
    throw;
  }
  return address;
}

// The taker of an export may have queued work on any stream, and may have destroyed the one that
// it named. Only the context's synchronisation covers that, and `cuMemFree` implies one. So such
// blocks are retired, and freed together at the next wait or once they are many.
void Gpu::release(const Block& block, bool was_exported) noexcept {
  constexpr size_t most_retired = 1024;
  py::error_scope pending_exception;
  try {
    Current current(context);
    RelaxedCapture relaxed;  // the garbage collector may run at any time
    bool must_defer = is_legacy_stream_unusable();
    if (block.allocator == Allocator::Pool && !was_exported && !must_defer)
      return free_block(block);
    retired_.push_back(block);
    retired_bytes_ += block.bytes;
    if (must_defer || (retired_bytes_ <= capacity_ / 16 && retired_.size() < most_retired)) return;
    free_retired_after(
        [] { without_gil([] { require(driver().cuCtxSynchronize(), "finish its work"); }); });
  } catch (const py::error_already_set&) {
    // The context is gone, in a forked child or at exit, and its memory with it.
  }
}

void Gpu::free_block(const Block& block) {
  if (block.allocator != Allocator::Pool) {
    without_gil([&] { driver().cuMemFree(block.address); });
    if (block.allocator == Allocator::Managed) managed_bytes_ -= pad(block.bytes);
    return;
  }
  submit([&] {
    streams.join();
    driver().cuMemFreeAsync(block.address, legacy_stream);
  });
  has_released_ = true;
  count_pool_bytes(-static_cast<i64>(pad(block.bytes)));
}

void Gpu::free_retired_after(const std::function<void()>& synchronize_context) {
  // Other threads may retire more meanwhile.
  std::vector<Block> blocks = std::exchange(retired_, {});
  size_t bytes = std::exchange(retired_bytes_, 0);
  try {
    synchronize_context();
  } catch (...) {
    retired_.insert(retired_.end(), blocks.begin(), blocks.end());
    retired_bytes_ += bytes;
    throw;
  }
  for (const Block& block : blocks) free_block(block);
}

void Gpu::zero(Address address, size_t bytes) {
  Current current(context);
  if (!bytes) return;
  submit(
      [&] { require(driver().cuMemsetD8Async(address, 0, bytes, legacy_stream), "zero memory"); });
}

void Gpu::upload(Address to, Address from, size_t bytes) {
  wait();
  Current current(context);
  if (bytes) run_copy([&] { return driver().cuMemcpyHtoDAsync(to, from, bytes, legacy_stream); });
}

void Gpu::download(Address to, Address from, size_t bytes) {
  wait();
  Current current(context);
  if (bytes) run_copy([&] { return driver().cuMemcpyDtoHAsync(to, from, bytes, legacy_stream); });
}

// Without peer access, the driver sends copies between two GPUs through the host's memory.
void Gpu::allow_access_from(Gpu& peer) {
  if (&peer == this || std::count(peers_.begin(), peers_.end(), &peer)) return;
  const Driver& cu = driver();
  const char* action = "connect two GPUs";
  int is_possible;
  check(cu.cuDeviceCanAccessPeer(&is_possible, peer.handle_, handle_), action);
  if (is_possible) {
    Current current(peer.context);
    // Another library may have come first, and a GPU has room for only a few peers.
    Result result = cu.cuCtxEnablePeerAccess(context, 0);
    if (result != TooManyPeers) {
      if (result != PeerAlreadyEnabled) check(result, action);
      PoolAccess access;  // the context's setting does not cover pools
      access.location = peer.number;
      check(cu.cuMemPoolSetAccess(pool_, &access, 1), action);
    }
  }
  peers_.push_back(&peer);
}

void Gpu::copy_from(Address to, Gpu& other, Address from, size_t bytes) {
  // Waiting for the source also keeps what a faulted kernel left from spreading unnoticed.
  other.wait();
  wait();
  if (!bytes) return;
  allow_access_from(other);
  other.allow_access_from(*this);
  Current current(context);
  run_copy([&] {
    return driver().cuMemcpyPeerAsync(to, context, from, other.context, bytes, legacy_stream);
  });
}

}  // namespace pkport::cuda
