#include "device.hpp"

#include <cstring>

#include "../dispatch/dispatch.hpp"

namespace pkport::cuda {

int current_device() {
  if (chosen_devices[CudaKind] >= 0) return chosen_devices[CudaKind];
  try {
    return node_rank ? node_rank % std::max(driver().device_count, 1) : 0;
  } catch (const py::error_already_set&) {
    return 0;  // there is no driver, as any use of the device will say
  }
}

namespace {

auto& devices = *new std::vector<Gpu*>;

constexpr int major_version = 75, minor_version = 76, release_threshold = 4;
constexpr unsigned portable_and_mapped = 3, without_timing = 2, attach_global = 1;

// A narrow atomic works on the whole word around its element.
size_t pad(size_t bytes) { return std::max<size_t>((bytes + 15) / 16 * 16, 16); }

}  // namespace

Gpu& Gpu::get(int number) {
  int count = driver().device_count;
  if (number < 0 || number >= count) {
    raise_error("DeviceError",
                py::str("there is no GPU {}: choose a number below pk.device_count(), which is {}")
                    .format(number, count));
  }
  devices.resize(count);
  if (!devices[number]) devices[number] = new Gpu(number);
  return *devices[number];
}

std::vector<Gpu*> Gpu::started() { return is_inherited() ? std::vector<Gpu*>{} : devices; }

Gpu::Gpu(int number) : number(number) {
  const Driver& cu = driver();
  const char* action = "start the device";
  char text[256];
  check(cu.cuDeviceGet(&handle_, number), action);
  check(cu.cuDeviceGetName(text, sizeof text, handle_), action);
  check(cu.cuDevicePrimaryCtxRetain(&context, handle_), action);
  name = text;
  architecture = 10 * attribute(major_version, action) + attribute(minor_version, action);

  Current current(context);
  PoolProperties properties;
  properties.location = number;
  check(cu.cuMemPoolCreate(&pool_, &properties), "make a memory pool");
  // The pool keeps freed memory for reuse, but leaves most of the card to other libraries.
  size_t free;
  check(cu.cuMemGetInfo(&free, &capacity_), action);
  std::uint64_t kept = capacity_ / 4;
  check(cu.cuMemPoolSetAttribute(pool_, release_threshold, &kept), action);

  Address fields[4] = {};  // faulted, words printed, the mailbox, the prints
  mailbox_ = static_cast<Mailbox*>(map_host_memory(sizeof(Mailbox), fields[2]));
  check(cu.cuMemAlloc(&status, sizeof fields), action);
  check(cu.cuMemcpyHtoDAsync(status, Address(fields), sizeof fields, legacy_stream), action);
  check(cu.cuStreamSynchronize(legacy_stream), action);
}

int Gpu::attribute(int code, const char* action) const {
  int value;
  check(driver().cuDeviceGetAttribute(&value, code, handle_), action);
  return value;
}

void* Gpu::map_host_memory(size_t bytes, Address& on_device) {
  void* memory;
  check(driver().cuMemHostAlloc(&memory, bytes, portable_and_mapped), "pin host memory");
  check(driver().cuMemHostGetDevicePointer(&on_device, memory, 0), "map host memory");
  return std::memset(memory, 0, bytes);
}

void Gpu::reclaim() {
  py::module_::import("gc").attr("collect")();
  wait();
  check(driver().cuStreamSynchronize(legacy_stream), "wait for the device");
  check(driver().cuMemPoolTrimTo(pool_, 0), "trim the memory pool");
}

void Gpu::refuse(size_t bytes, size_t free) {
  py::set_error(PyExc_MemoryError,
                py::str("GPU {} is out of memory: {:,} bytes are wanted, and {:,} of {:,} are "
                        "free. Delete Views that you no longer need, or use more devices.")
                    .format(number, bytes, free, capacity_));
  throw py::error_already_set();
}

Address Gpu::allocate(size_t bytes) {
  const Driver& cu = driver();
  Current current(context);
  size_t padded = pad(bytes), free, total;
  Address address = 0;
  // A hopeless request could make the pool take the whole card before it fails.
  bool may_fit = padded <= capacity_;
  Result result = OutOfMemory;
  if (may_fit) result = cu.cuMemAllocFromPoolAsync(&address, padded, pool_, legacy_stream);
  if (result == OutOfMemory && may_fit) {
    reclaim();
    result = cu.cuMemAllocFromPoolAsync(&address, padded, pool_, legacy_stream);
  }
  if (result == OutOfMemory && cu.cuMemGetInfo(&free, &total) == Success) refuse(bytes, free);
  check(result, "allocate memory");
  return address;
}

Address Gpu::allocate_managed(size_t bytes) {
  const Driver& cu = driver();
  Current current(context);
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
  // Touching the pages puts them on the card, where the next request will find them counted.
  Result result = cu.cuMemsetD8Async(address, 0, padded, legacy_stream);
  if (result == Success) result = cu.cuStreamSynchronize(legacy_stream);
  if (result != Success) cu.cuMemFree(address);
  check(result, "zero memory");
  managed_bytes_ += padded;
  return address;
}

void Gpu::release(Address address, size_t bytes, const DeviceMemory& memory) noexcept {
  py::error_scope pending_exception;
  try {
    Current current(context);
    // The host or another library may be using it, on a stream that pkport knows nothing of.
    if (memory.is_managed || memory.was_exported) driver().cuCtxSynchronize();
    if (memory.is_managed) {
      driver().cuMemFree(address);
      managed_bytes_ -= pad(bytes);
      return;
    }
    join_streams();
    driver().cuMemFreeAsync(address, legacy_stream);
    has_released_ = true;
  } catch (const py::error_already_set&) {
    // The context is gone, in a forked child or at exit, and its memory with it.
  }
}

void Gpu::zero(Address address, size_t bytes) {
  Current current(context);
  if (bytes) check(driver().cuMemsetD8Async(address, 0, bytes, legacy_stream), "zero memory");
}

void Gpu::finish_copy(Result started) {
  check(started, "copy memory");
  check(driver().cuStreamSynchronize(legacy_stream), "copy memory");
}

void Gpu::upload(Address to, Address from, size_t bytes) {
  wait();
  Current current(context);
  if (bytes) finish_copy(driver().cuMemcpyHtoDAsync(to, from, bytes, legacy_stream));
}

void Gpu::download(Address to, Address from, size_t bytes) {
  wait();
  Current current(context);
  if (bytes) finish_copy(driver().cuMemcpyDtoHAsync(to, from, bytes, legacy_stream));
}

void Gpu::copy_from(Address to, Gpu& other, Address from, size_t bytes) {
  // Waiting for the source also keeps what a faulted kernel left from spreading unnoticed.
  other.wait();
  wait();
  Current current(context);
  if (!bytes) return;
  finish_copy(driver().cuMemcpyPeerAsync(to, context, from, other.context, bytes, legacy_stream));
}

Handle Gpu::load(const std::string& cubin, const std::string& kernel) {
  Current current(context);
  Handle module, function;
  check(driver().cuModuleLoadData(&module, cubin.data()),
        "load a kernel (is the driver older than NVRTC?)");
  check(driver().cuModuleGetFunction(&function, module, kernel.c_str()), "find a kernel");
  return function;
}

Handle Gpu::record(Handle stream) {
  Handle event;
  if (spare_events_.empty()) {
    check(driver().cuEventCreate(&event, without_timing), "make an event");
  } else {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  check(driver().cuEventRecord(event, stream), "record an event on a stream");
  return event;
}

void Gpu::order(Handle first, Handle second) {
  if (first == second) return;
  spare_events_.push_back(record(first));
  check(driver().cuStreamWaitEvent(second, spare_events_.back(), 0), "order two streams");
}

void Gpu::join_streams() {
  for (; !unjoined_.empty(); unjoined_.pop_back()) {
    Handle event = unjoined_.back().second;
    check(driver().cuStreamWaitEvent(legacy_stream, event, 0), "order two streams");
    spare_events_.push_back(event);
  }
}

void Gpu::before_work(Handle stream) {
  // Each thread has a per-thread stream of its own, so those events cannot replace each other.
  if (stream == legacy_stream || unjoined_.size() > 256) join_streams();
  order(legacy_stream, stream);
}

void Gpu::hold(const py::object& object, i64 bytes) {
  constexpr size_t batch = 64;
  constexpr i64 batch_bytes = i64{1} << 26;
  newly_held_.push_back(object);
  newly_held_bytes_ += bytes;
  if (newly_held_.size() < batch && newly_held_bytes_ < batch_bytes) return;
  join_streams();
  held_.push_back({record(legacy_stream), std::exchange(newly_held_, {})});
  newly_held_bytes_ = 0;
  while (!held_.empty() && driver().cuEventQuery(held_.front().event) == Success) {
    Held done = std::move(held_.front());  // dropping these can run Python, and so come back here
    held_.pop_front();
    spare_events_.push_back(done.event);
  }
}

Workspace Gpu::take_workspace(size_t bytes) {
  Workspace workspace;
  if (workspaces_.empty()) {
    void* result = map_host_memory(sizeof(Totals), workspace.result_on_device);
    workspace.result = static_cast<Totals*>(result);
  } else {
    workspace = workspaces_.back();
    workspaces_.pop_back();
  }
  if (workspace.bytes < bytes) {
    Address larger = allocate(bytes);
    zero(larger, bytes);
    if (workspace.memory) release(workspace.memory, workspace.bytes, {});
    workspace.memory = larger;
    workspace.bytes = bytes;
  }
  return workspace;
}

void Gpu::give_back(const Workspace& workspace, bool is_idle) {
  // If its launch may still be running, its next user must be queued behind that.
  if (!is_idle) join_streams();
  workspaces_.push_back(workspace);
}

}  // namespace pkport::cuda
