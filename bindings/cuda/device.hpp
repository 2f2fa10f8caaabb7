// One GPU: its context, memory pool and streams, and the faults and prints of its kernels.
//
// The legacy stream is pkport's own. Work on any other stream comes after what the legacy stream
// holds, and before what it is given later, so only two such streams can run unordered.
// Everything here is guarded by the GIL.
#pragma once

#include <deque>

#include "../gpu/launch_log.hpp"
#include "driver.hpp"

namespace pkport::cuda {

// Host memory that kernels can reach. Their side is `pk_mailbox` in templates/cuda.h.
struct Mailbox {
  volatile Word attention;  // something below has been written, or is about to be
  volatile Word cancel;     // set by the host, after Ctrl-C
  volatile Word lost_prints;
  Word fault[509];  // a record: the site plus one, the message, the number of values, the values
};

// A reduction's or a scan's device memory, and the place for its result.
struct Workspace {
  Address memory = 0;
  size_t bytes = 0;
  Totals* result;
  Address result_on_device;
};

class Gpu {
 public:
  static Gpu& get(int number);
  static std::vector<Gpu*> started();  // by this process; null where unused

  Gpu(const Gpu&) = delete;

  const int number;
  std::string name;
  int architecture;  // 90 for sm_90
  Handle context;
  Address status;  // `pk_status`

  // Stream-ordered, on the legacy stream. Throws MemoryError.
  Address allocate(size_t bytes);
  // Zeroed memory that the host can address too. It must fit on the card. Throws MemoryError.
  Address allocate_managed(size_t bytes);
  void release(Address address, size_t bytes, const DeviceMemory& memory) noexcept;
  void zero(Address address, size_t bytes);

  // These wait for earlier work, and are complete when they return.
  void upload(Address to, Address from, size_t bytes);
  void download(Address to, Address from, size_t bytes);
  void copy_from(Address to, Gpu& other, Address from, size_t bytes);

  int attribute(int code, const char* action) const;  // a `CUdevice_attribute`
  void enable_prints();
  Handle load(const std::string& cubin, const std::string& kernel);

  // Waits for a stream, noticing Ctrl-C, then prints what kernels printed and raises their fault.
  void wait(Handle stream = legacy_stream);

  void abandon_work();  // stops the queued work soon, as Ctrl-C does

  // The rest need the context to be current.
  void order(Handle first, Handle second);  // what `second` gets next runs after `first` so far
  void before_work(Handle stream);
  void after_work(Handle stream);
  Word site(py::handle reporter, py::handle label);  // the number by which records name a launch
  void hold(const py::object& object, i64 bytes);    // keeps it alive until queued work ends
  Workspace take_workspace(size_t bytes);
  void give_back(const Workspace& workspace, bool is_idle);

 private:
  struct Held {
    Handle event;
    std::vector<py::object> objects;
  };

  explicit Gpu(int number);
  Handle record(Handle stream);
  void join_streams();
  void reclaim();
  [[noreturn]] void refuse(size_t bytes, size_t free);
  void finish_copy(Result started);
  void poll(Handle stream);
  void forget_finished_work();
  void deliver_records(bool raise_fault);
  void* map_host_memory(size_t bytes, Address& on_device);

  int handle_;
  Handle pool_;
  size_t capacity_;
  size_t managed_bytes_ = 0;
  bool has_released_ = false;  // since the pool last had a chance to shrink
  Mailbox* mailbox_;
  Word* prints_ = nullptr;
  gpu::LaunchLog log_{"GPU " + std::to_string(number)};
  std::vector<Handle> spare_events_;
  std::vector<std::pair<Handle, Handle>> unjoined_;  // (stream, event)
  std::deque<Held> held_;
  std::vector<py::object> newly_held_;
  i64 newly_held_bytes_ = 0;
  std::vector<Workspace> workspaces_;
};

// The thread's chosen GPU, or else one by `node_rank`. Only a rank above 0 starts the driver here.
int current_device();

struct Allocation : DeviceMemory {
  Allocation(Gpu& device, size_t bytes, bool is_managed = false)
      : DeviceMemory{is_managed},
        device(device),
        address(is_managed ? device.allocate_managed(bytes) : device.allocate(bytes)),
        bytes(bytes) {}
  ~Allocation() { device.release(address, bytes, *this); }
  Allocation(const Allocation&) = delete;

  Gpu& device;
  const Address address;
  const size_t bytes;
};

}  // namespace pkport::cuda
