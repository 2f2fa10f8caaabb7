// parallel_for, parallel_reduce and parallel_scan: from a Python call to a running variant. A warm
// launch runs no Python bytecode; everything else goes to the hooks.
#pragma once

#include "call.hpp"

namespace pkport {

// The host's spaces, by their places in `AVAILABLE`. The others belong to devices.
enum Space : int { OpenMP, Serial, Debug = 3 };

// Process-wide state, guarded by the GIL. The hooks are set by pkport/parallel/dispatch.py and
// live as long as the process.
struct Dispatcher {
  int default_space = 0;
  int threads = 1;
  i64 stored_version = 0;          // rises whenever tuning stores a schedule
  PyObject* as_policy = nullptr;   // (object) -> policy
  PyObject* specialise = nullptr;  // (request) -> Variant
  PyObject* interpret = nullptr;   // (request) -> result, for Debug and for lists of workunits
  PyObject* observe = nullptr;     // (label, work) -> profiling.Observation; usually null
  bool is_timing = false;          // the observer wants times, so launches on a GPU wait
};

inline Dispatcher dispatcher;

// The calling thread's default space, or -1 for the process's.
inline thread_local int thread_space = -1;

// The kinds of device, in the order of `GPU_KINDS`. Each has its own range of `Device.code`.
enum DeviceKind : int { CudaKind, OpenCLKind };
constexpr int codes_per_kind = 1 << 16;

// For each kind, the number of the device that the calling thread has chosen, or -1.
inline thread_local int chosen_devices[] = {-1, -1};

// This process's rank among those that an MPI launcher started on this node.
inline int node_rank = 0;

// Set during a step that is too brief to share among threads, although it may have inner loops.
inline thread_local bool step_is_brief = false;

// How many kernels the calling thread has launched.
inline thread_local i64 launches_so_far = 0;

inline int default_space() { return thread_space < 0 ? dispatcher.default_space : thread_space; }

// The least c for which 4 to the c is at least `items`.
inline int size_class(i64 items) { return items <= 1 ? 0 : (65 - __builtin_clzll(items - 1)) / 2; }

// Finds or makes the variant for a call, and packs its arguments.
std::shared_ptr<Variant> choose_variant(const LaunchCall& call, Packed& packed);

py::object launch(const LaunchCall& call);

}  // namespace pkport
