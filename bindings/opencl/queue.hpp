// The hot half of an OpenCL device's queue: launching and waiting. It calls PyOpenCL's compiled
// functions, and leaves what is rare to its subclass in pkport/backends/opencl/work_queue.py.
#pragma once

#include "../gpu/geometry.hpp"
#include "../gpu/launch_log.hpp"
#include "allocation.hpp"

namespace pkport::opencl {

class Queue;

// A `pyopencl.Kernel`. The core arranges its launches within the two limits.
struct Program {
  py::object owner, kernel;
  i64 most_threads, local_bytes;
  Queue* queue = owner.cast<Queue*>();
  py::object set_object = kernel.attr("set_arg"), set_bytes = kernel.attr("_set_arg_buf");
  // A kernel keeps its arguments, so a launch sets only those that differ from these.
  i64 local_bytes_set = -1;
  std::vector<i64> serials_set{};
  std::vector<Word> words_set{};
};

// A launch, as kernel.cl.jinja takes it.
struct KernelCall {
  const gpu::GpuVariant::Loaded& loaded;
  py::handle label;
  std::vector<Word>& words;                      // up to the start of the range
  const std::vector<const Allocation*>& arrays;  // null for an empty one
  gpu::Geometry geometry;
  int phases;          // 1; 2 for a reduction; 3 for a parallel scan
  i64 slot_bytes;      // of local memory for each work-item, which is enough for a total
  bool is_flat;        // its work-groups have one dimension
  double nanoseconds;  // on one core of a CPU, roughly; infinite with a loop of unknown length
};

class Queue {
 public:
  Queue(const std::string& title, py::object queue, py::object status, py::object cancel,
        py::object lock);

  // Returns the launch's total if it `waits`.
  Totals launch(Program& program, const KernelCall& call, bool waits);

  // Waits, noticing Ctrl-C, then prints what kernels printed and raises their fault.
  void wait() { finish(read_status()); }

  // Polls, since the driver's own waits ignore Ctrl-C.
  bool ends_within(py::handle event, double seconds) const;

  gpu::LaunchLog log;
  bool is_inherited = false;  // from the process that forked this one
  bool is_cancelled = false;
  bool is_cpu = false;  // its kernels need the core that a spinning wait would take

 private:
  struct StatusRead {
    py::object event, bytes;
    i64 launches;
  };

  py::object enqueue(Program& program, const KernelCall& call);
  StatusRead read_status();
  Totals finish(const StatusRead& read);
  void await(const py::object& event);
  py::object method(const char* name) { return py::cast(this).attr(name); }
  template <class Act>
  auto locked(Act act);

  const py::module_ cl_ = py::module_::import("pyopencl._cl");
  const py::object enqueue_ = cl_.attr("enqueue_nd_range_kernel");
  const py::object read_ = cl_.attr("_enqueue_read_buffer");
  const py::object state_ = cl_.attr("event_info").attr("COMMAND_EXECUTION_STATUS");
  const py::object queue_, flush_, status_, cancel_;
  // The lock keeps a launch's commands together, since launches share kernels and the workspace.
  const py::object acquire_, release_;
  py::object workspace_ = py::none(), mark_;
  i64 workspace_bytes_ = 0;
  double queued_nanoseconds_ = 0;
};

}  // namespace pkport::opencl
