// The few parts of the CUDA driver that pkport uses. It is opened on first use, so one build serves
// machines with and without a GPU, and a process may fork until then.
#pragma once

#include "../views/values.hpp"

namespace pkport::cuda {

using Handle = Address;  // a context, a stream, an event, a pool, a module or a function

constexpr Handle legacy_stream = default_stream, per_thread_stream = 2;

enum Result : int {
  Success = 0,
  OutOfMemory = 2,
  NotInitialised = 3,
  NotReady = 600,
  PeerAlreadyEnabled = 704,
  TooManyPeers = 711,
  CaptureUnsupported = 900,  // the first of the errors of stream capture
  CaptureInvalidated = 901,
  CaptureWrongThread = 908,  // the last
};

struct PoolProperties {
  int allocation_type = 1;  // pinned
  int handle_types = 0;
  int location_type = 1;  // a device
  int location = 0;
  char reserved[72] = {};
};

struct PoolAccess {
  int location_type = 1;  // a device
  int location = 0;
  int flags = 3;  // reading and writing
};

struct KernelNode {
  Handle function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
  Handle kernel, context;  // only for a node with no `function`
};

struct MemsetNode {
  Address address;
  size_t pitch;
  unsigned value, element_size;
  size_t width, height;
};

// CUgraphNodeParams, for a while loop.
struct LoopNode {
  int node_type = 13;  // conditional
  int reserved[3] = {};
  std::uint64_t condition = 0;
  int type = 1;  // while
  unsigned body_count = 1;
  Handle* bodies = nullptr;  // set by the driver
  Handle context = 0;
  std::int64_t unused[26] = {};
};

// Each row is a name, the suffix of the symbol for today's ABI, and the parameters. Every driver
// since CUDA 12.0 has these.
#define PKPORT_DRIVER_FUNCTIONS(X)                                                               \
  X(cuInit, , unsigned)                                                                          \
  X(cuDriverGetVersion, , int*)                                                                  \
  X(cuGetErrorName, , Result, const char**)                                                      \
  X(cuGetErrorString, , Result, const char**)                                                    \
  X(cuDeviceGetCount, , int*)                                                                    \
  X(cuDeviceGet, , int*, int)                                                                    \
  X(cuDeviceGetName, , char*, int, int)                                                          \
  X(cuDeviceGetAttribute, , int*, int, int)                                                      \
  X(cuDeviceCanAccessPeer, , int*, int, int)                                                     \
  X(cuDevicePrimaryCtxRetain, , Handle*, int)                                                    \
  X(cuCtxGetCurrent, , Handle*)                                                                  \
  X(cuCtxPushCurrent, _v2, Handle)                                                               \
  X(cuCtxPopCurrent, _v2, Handle*)                                                               \
  X(cuCtxSynchronize, , void)                                                                    \
  X(cuCtxEnablePeerAccess, , Handle, unsigned)                                                   \
  X(cuMemGetInfo, _v2, size_t*, size_t*)                                                         \
  X(cuMemAlloc, _v2, Address*, size_t)                                                           \
  X(cuMemAllocManaged, , Address*, size_t, unsigned)                                             \
  X(cuMemFree, _v2, Address)                                                                     \
  X(cuMemPoolCreate, , Handle*, const PoolProperties*)                                           \
  X(cuMemPoolSetAttribute, , Handle, int, void*)                                                 \
  X(cuMemPoolSetAccess, , Handle, const PoolAccess*, size_t)                                     \
  X(cuMemPoolTrimTo, , Handle, size_t)                                                           \
  X(cuMemAllocFromPoolAsync, , Address*, size_t, Handle, Handle)                                 \
  X(cuMemFreeAsync, , Address, Handle)                                                           \
  X(cuMemHostAlloc, , void**, size_t, unsigned)                                                  \
  X(cuMemHostGetDevicePointer, _v2, Address*, void*, unsigned)                                   \
  X(cuMemcpyHtoDAsync, _v2, Address, Address, size_t, Handle)                                    \
  X(cuMemcpyDtoHAsync, _v2, Address, Address, size_t, Handle)                                    \
  X(cuMemcpyPeerAsync, , Address, Handle, Address, Handle, size_t, Handle)                       \
  X(cuMemsetD8Async, , Address, unsigned char, size_t, Handle)                                   \
  X(cuPointerGetAttribute, , void*, int, Address)                                                \
  X(cuModuleLoadData, , Handle*, const void*)                                                    \
  X(cuModuleGetFunction, , Handle*, Handle, const char*)                                         \
  X(cuLaunchKernel, , Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,        \
    unsigned, Handle, void**, void**)                                                            \
  X(cuLaunchCooperativeKernel, , Handle, unsigned, unsigned, unsigned, unsigned, unsigned,       \
    unsigned, unsigned, Handle, void**)                                                          \
  X(cuFuncGetAttribute, , int*, int, Handle)                                                     \
  X(cuFuncSetAttribute, , Handle, int, int)                                                      \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, , int*, Handle, int, size_t)                    \
  X(cuGraphCreate, , Handle*, unsigned)                                                          \
  X(cuGraphDestroy, , Handle)                                                                    \
  X(cuGraphAddKernelNode, _v2, Handle*, Handle, const Handle*, size_t, const KernelNode*)        \
  X(cuGraphAddMemsetNode, , Handle*, Handle, const Handle*, size_t, const MemsetNode*, Handle)   \
  X(cuGraphRetainUserObject, , Handle, Handle, unsigned, unsigned)                               \
  X(cuUserObjectCreate, , Handle*, void*, void (*)(void*), unsigned, unsigned)                   \
  X(cuUserObjectRelease, , Handle, unsigned)                                                     \
  X(cuGraphInstantiateWithFlags, , Handle*, Handle, unsigned long long)                          \
  X(cuGraphExecDestroy, , Handle)                                                                \
  X(cuGraphLaunch, , Handle, Handle)                                                             \
  X(cuStreamCreate, , Handle*, unsigned)                                                         \
  X(cuStreamDestroy, _v2, Handle)                                                                \
  X(cuStreamGetCtx, , Handle, Handle*)                                                           \
  X(cuStreamIsCapturing, , Handle, int*)                                                         \
  X(cuStreamGetCaptureInfo, _v2, Handle, int*, std::uint64_t*, Handle*, const Handle**, size_t*) \
  X(cuThreadExchangeStreamCaptureMode, , int*)                                                   \
  X(cuStreamQuery, , Handle)                                                                     \
  X(cuStreamSynchronize, , Handle)                                                               \
  X(cuStreamWaitEvent, , Handle, Handle, unsigned)                                               \
  X(cuEventCreate, , Handle*, unsigned)                                                          \
  X(cuEventRecord, , Handle, Handle)                                                             \
  X(cuEventQuery, , Handle)

// Loops in graphs came with CUDA 12.3. These are null in an older driver.
#define PKPORT_LOOP_FUNCTIONS(X)                                                         \
  X(cuGraphAddNode, _v2, Handle*, Handle, const Handle*, const void*, size_t, LoopNode*) \
  X(cuGraphConditionalHandleCreate, , std::uint64_t*, Handle, Handle, unsigned, unsigned)

struct Driver {
#define PKPORT_DECLARE(name, suffix, ...) Result (*name)(__VA_ARGS__);
  PKPORT_DRIVER_FUNCTIONS(PKPORT_DECLARE)
  PKPORT_LOOP_FUNCTIONS(PKPORT_DECLARE)
#undef PKPORT_DECLARE
  int version;  // 12030 for CUDA 12.3
  int device_count;

  bool has_graph_loops() const { return cuGraphAddNode && cuGraphConditionalHandleCreate; }
};

// These need the GIL, and throw pkport.CudaError. Once `driver` has returned, it does neither.
const Driver& driver();
void check(Result result, const char* action);

// `check` for code that runs under `without_gil`, which turns a Failure into pkport.CudaError.
struct Failure {
  Result result;
  const char* action;
};

inline void require(Result result, const char* action) {
  if (result != Success) throw Failure{result, action};
}

template <class Calls>
void without_gil(Calls calls) {
  try {
    WithoutGil released;
    calls();
  } catch (const Failure& failure) {
    check(failure.result, failure.action);
  }
}

// Whether this process was forked after the driver started. Its state is then the parent's.
bool is_inherited();

// Makes a context current, and afterwards puts the caller's back.
class Current {
 public:
  explicit Current(Handle context);
  ~Current();
  Current(const Current&) = delete;

 private:
  bool pushed_;
};

// While any thread captures a stream, CUDA refuses calls such as `cuMemAlloc`, in case the graph
// relies on them, and spoils the capture. This allows them, for code that knows better.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;

 private:
  int mode_ = 2;
};

}  // namespace pkport::cuda
