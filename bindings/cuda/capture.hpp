// Other libraries' graphs, into which they capture pkport's launches. Those libraries replay a
// graph when and where they like, so pkport sees only that it exists. All of this needs the GIL,
// and the context to be current.
#pragma once

#include <atomic>
#include <map>

#include "../gpu/launch_log.hpp"
#include "driver.hpp"

namespace pkport::cuda {

// Whether work given to `stream` goes into a graph.
bool is_captured(Handle stream);
// Raises CudaError if it does. `consequence` completes "a stream is being captured, so".
void refuse_if_captured(Handle stream, const char* consequence);
// True while a stream that synchronises with the legacy stream is being captured.
bool is_legacy_stream_unusable();

// A number for launches that run many times. See `LaunchLog::family_size`.
Word new_family();

class CapturedGraph {
 public:
  CapturedGraph();

  // Keeps the owner of some memory alive for as long as the graph.
  void keep(py::object owner);
  // Returns the number by which the kernel's records name this launch.
  Word add_launch(py::handle kernel, py::handle label, bool may_fault);

 private:
  friend class CapturedGraphs;

  const Word family_ = new_family();
  py::list launches_;  // (kernel, label)
  gpu::LaunchLog::Site site_;
  std::vector<py::object> owners_;
  bool may_fault_ = false;
  std::atomic<bool> is_destroyed_{false};  // set by a thread of the driver's
};

// Those of one GPU.
class CapturedGraphs {
 public:
  CapturedGraph& of(Handle captured_stream);

  bool empty() const { return graphs_.empty(); }
  bool may_fault() const;
  void append_sites(std::vector<gpu::LaunchLog::Site>& sites) const;

  // Lets go of those that were destroyed and have finished running, unless a kernel has asked for
  // `attention`, since its records may name one of their launches.
  void drop_destroyed(const volatile Word& attention);

 private:
  std::map<std::uint64_t, CapturedGraph> graphs_;  // by the driver's number for the capture
};

}  // namespace pkport::cuda
