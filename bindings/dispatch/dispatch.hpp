// parallel_for, parallel_reduce and parallel_scan: from a Python call to a running variant. A warm
// launch runs no Python bytecode; everything else goes to the hooks.
#pragma once

#include "call.hpp"

namespace pkport {

// In the order of pkport.runtime.spaces.AVAILABLE.
enum Space : int { OpenMP, Serial, Cuda, Debug };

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
  bool is_timing = false;          // for the observer. Launches on a GPU then wait
};

extern Dispatcher dispatcher;

// Unless it is -1, the calling thread's default in place of the process's.
extern thread_local int own_space;

inline int default_space() { return own_space < 0 ? dispatcher.default_space : own_space; }

// The least c for which 4 to the c is at least `items`.
inline int size_class(i64 items) { return items <= 1 ? 0 : (65 - __builtin_clzll(items - 1)) / 2; }

// The variant that fits, made if there is none. Its arguments go to `packed`.
std::shared_ptr<Variant> choose_variant(const Call& call, Packed& packed);

py::object launch(const Call& call);

// The call `dispatch(*positional, **keywords)` as a Frozen, and its `int_attributes`.
// `values` has the keywords' values after the positional ones.
py::tuple freeze(int pattern, const py::tuple& values, const py::tuple& names);

void add_dispatch_functions(py::module_& module);

}  // namespace pkport
