// One GPU: its context, memory pool and streams, and the faults and prints of its kernels.
// Everything here is guarded by the GIL, which is released around the driver calls that can block.
#pragma once

#include <deque>
#include <functional>

#include "capture.hpp"
#include "streams.hpp"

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

enum class Allocator {
  Pool,     // stream-ordered, on the legacy stream
  Plain,    // cuMemAlloc, which is slower. CUDA's IPC can export it, and it needs no stream
  Managed,  // zeroed memory that the host can address too. It must fit on the card
};

struct Block {
  Address address;
  size_t bytes;
  Allocator allocator;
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

  Address allocate(size_t bytes, Allocator allocator = Allocator::Pool);  // throws MemoryError
  void release(const Block& block, bool was_exported = false) noexcept;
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

  // Orders pkport's later work after what another library's stream holds.
  void follow(Handle stream);
  // Orders that library's stream after pkport's work, so that it may use the memory of `owner`.
  // Waits only if that work may fault, since the library would not learn of it.
  void export_to(Handle stream, py::object owner);

  // The rest need the context to be current.

  // The number by which records name a launch. Keep the GIL from here until `launch`.
  Word site(py::handle reporter, py::handle label);
  // Calls `queue_kernels`, which gives work to `stream` and must not need the GIL. That work comes
  // after what `foreign_streams` hold, and before what they are given later.
  template <class Calls>
  void launch(Handle stream, const std::vector<Handle>& foreign_streams, bool may_fault,
              Calls queue_kernels) {
    submit([&] {
      streams.before_work(stream);
      for (Handle other : foreign_streams) streams.order(other, stream);
      queue_kernels();
      streams.after_work(stream);
      for (Handle other : foreign_streams) streams.order(stream, other);
    });
    log_.note_launch();
    may_fault_ |= may_fault;
  }
  void hold(const py::object& object, i64 bytes);  // keeps it alive until queued work ends
  Workspace take_workspace(size_t bytes);
  void give_back(const Workspace& workspace, bool is_idle);
  CapturedGraph& captured_graph(Handle captured_stream);

  StreamOrder streams;

 private:
  struct Held {
    Handle event;
    std::vector<py::object> objects;
  };

  explicit Gpu(int number);
  void* map_host_memory(size_t bytes, Address& on_device);
  void write_status(size_t offset, const void* values, size_t bytes);

  // `without_gil`, for calls that queue work. Other threads can tell that they are under way.
  template <class Calls>
  void submit(Calls calls) {
    std::optional<Failure> failure;
    {
      Counted counted(submitting_);
      std::optional<WithoutGil> released;
      if (!draining_) released.emplace();
      try {
        calls();
      } catch (const Failure& caught) {
        failure = caught;
      }
    }
    if (failure) check(failure->result, failure->action);
  }
  struct Counted {
    explicit Counted(int& count) : count(++count) {}
    ~Counted() { --count; }
    int& count;
  };

  // In memory.cpp.
  void make_pool();
  void count_pool_bytes(i64 change);
  Address allocate_managed(size_t bytes);
  void reclaim();
  [[noreturn]] void refuse(size_t bytes, size_t free);
  void free_block(const Block& block);
  void free_retired_after(const std::function<void()>& synchronize_context);
  void allow_access_from(Gpu& peer);

  // In waiting.cpp.
  void poll(Handle stream);
  void poll_context();
  void poll_until(const std::function<Result(bool is_first)>& query);
  void forget_finished_work();
  void deliver_records(bool raise_fault);

  int handle_;
  Handle pool_;
  size_t capacity_;
  size_t pool_bytes_ = 0, managed_bytes_ = 0;  // in use
  std::uint64_t release_threshold_ = 0;
  bool has_released_ = false;   // since the pool last had a chance to shrink
  std::vector<Block> retired_;  // released, but perhaps in use on a stream that is unknown here
  size_t retired_bytes_ = 0;
  std::vector<Gpu*> peers_;  // those that `allow_access_from` has seen

  Mailbox* mailbox_;
  Word* prints_ = nullptr;
  gpu::LaunchLog log_{"GPU " + std::to_string(number)};
  bool may_fault_ = false;  // of any launch that is not known to have finished
  int submitting_ = 0;      // threads inside `submit`
  int draining_ = 0;        // threads that wait for `submitting_` to be 0
  std::deque<Held> held_;
  std::vector<py::object> newly_held_;
  i64 newly_held_bytes_ = 0;
  std::vector<Workspace> workspaces_;
  CapturedGraphs captured_;
};

// The thread's chosen GPU, or else one by `node_rank`. Only a rank above 0 starts the driver here.
int current_device();

struct Allocation : DeviceMemory {
  Allocation(Gpu& device, size_t bytes, Allocator allocator = Allocator::Pool)
      : DeviceMemory{allocator == Allocator::Managed},
        device(device),
        address(device.allocate(bytes, allocator)),
        bytes(bytes),
        allocator(allocator) {}
  ~Allocation() { device.release({address, bytes, allocator}, was_exported); }
  Allocation(const Allocation&) = delete;

  Gpu& device;
  const Address address;
  const size_t bytes;
  const Allocator allocator;
};

}  // namespace pkport::cuda
