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

constexpr int major_version = 75, minor_version = 76;
constexpr unsigned portable_and_mapped = 3;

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
  RelaxedCapture relaxed;
  make_pool();
  Address fields[4] = {};  // faulted, words printed, the mailbox, the prints
  mailbox_ = static_cast<Mailbox*>(map_host_memory(sizeof(Mailbox), fields[2]));
  check(cu.cuMemAlloc(&status, sizeof fields), action);
  write_status(0, fields, sizeof fields);
}

// It has a stream of its own, since a capture may have made the legacy stream unusable.
void Gpu::write_status(size_t offset, const void* values, size_t bytes) {
  Stream stream(context);
  const char* action = "set up the reports of kernels";
  check(driver().cuMemcpyHtoDAsync(status + offset, Address(values), bytes, stream.handle), action);
  check(driver().cuStreamSynchronize(stream.handle), action);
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

Handle Gpu::load(const std::string& cubin, const std::string& kernel) {
  Current current(context);
  RelaxedCapture relaxed;
  Handle module, function;
  check(driver().cuModuleLoadData(&module, cubin.data()), "load a kernel");
  check(driver().cuModuleGetFunction(&function, module, kernel.c_str()), "find a kernel");
  return function;
}

void Gpu::follow(Handle stream) {
  Current current(context);
  refuse_if_captured(stream, "its arrays cannot be copied or made into Views");
  submit([&] { streams.order(stream, legacy_stream); });
}

void Gpu::export_to(Handle stream, py::object owner) {
  Current current(context);
  // A graph cannot depend on work outside it.
  if (is_captured(stream)) return captured_graph(stream).keep(std::move(owner));
  if (may_fault_ || captured_.may_fault() || mailbox_->attention) return wait();
  submit([&] {
    streams.join();
    streams.order(legacy_stream, stream);
  });
  log_.finish_wait(false);
}

CapturedGraph& Gpu::captured_graph(Handle stream) {
  captured_.drop_destroyed(mailbox_->attention);
  return captured_.of(stream);
}

void Gpu::hold(const py::object& object, i64 bytes) {
  constexpr size_t batch = 64;
  constexpr i64 batch_bytes = i64{1} << 26;
  newly_held_.push_back(object);
  newly_held_bytes_ += bytes;
  if (newly_held_.size() < batch && newly_held_bytes_ < batch_bytes) return;
  Held last{0, std::exchange(newly_held_, {})};
  newly_held_bytes_ = 0;
  submit([&] {
    streams.join();
    last.event = streams.record(legacy_stream);
  });
  held_.push_back(std::move(last));
  while (!held_.empty() && driver().cuEventQuery(held_.front().event) == Success) {
    Held done = std::move(held_.front());  // dropping these can run Python, and so come back here
    held_.pop_front();
    streams.recycle(done.event);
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
    if (workspace.memory) release({workspace.memory, workspace.bytes, Allocator::Pool});
    workspace.memory = larger;
    workspace.bytes = bytes;
  }
  return workspace;
}

void Gpu::give_back(const Workspace& workspace, bool is_idle) {
  // If its launch may still be running, its next user must be queued behind that.
  if (!is_idle) submit([&] { streams.join(); });
  workspaces_.push_back(workspace);
}

}  // namespace pkport::cuda
