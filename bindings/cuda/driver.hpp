// The few parts of the CUDA driver that pkport uses. It is opened on first use, so one build serves
// machines with and without a GPU, and a process may fork until then.
#pragma once

#include "../views/values.hpp"

namespace pkport::cuda {

using Handle = Address;  // a context, a stream, an event, a pool, a module or a function

constexpr Handle legacy_stream = default_stream, per_thread_stream = 2;

enum Result : int { Success = 0, OutOfMemory = 2, NotInitialised = 3, NotReady = 600 };

struct PoolProperties {
  int allocation_type = 1;  // pinned
  int handle_types = 0;
  int location_type = 1;  // a device
  int location = 0;
  char reserved[72] = {};
};

// CUgraphNodeParams. The bytes that a node does not use must be zero.
struct NodeParameters {
  enum : int { Kernel = 0, Memset = 2, Conditional = 13 } type;
  int reserved[3];
  union {
    std::int64_t all[30];
    struct {
      Handle function;
      unsigned grid[3], block[3], shared_bytes;
      void** parameters;
    } kernel;
    struct {
      Address address;
      size_t pitch;
      unsigned value, element_size;
      size_t width, height;
      Handle context;
    } memset;
    struct {
      std::uint64_t handle;
      int type;
      unsigned size;
      Handle* bodies;  // set by the driver
      Handle context;
    } conditional;
  };
};

// Each row is a name, the suffix of the symbol for today's ABI, and the parameters.
#define PKPORT_DRIVER_FUNCTIONS(X)                                                             \
  X(cuInit, , unsigned)                                                                        \
  X(cuGetErrorName, , Result, const char**)                                                    \
  X(cuGetErrorString, , Result, const char**)                                                  \
  X(cuDeviceGetCount, , int*)                                                                  \
  X(cuDeviceGet, , int*, int)                                                                  \
  X(cuDeviceGetName, , char*, int, int)                                                        \
  X(cuDeviceGetAttribute, , int*, int, int)                                                    \
  X(cuDevicePrimaryCtxRetain, , Handle*, int)                                                  \
  X(cuCtxGetCurrent, , Handle*)                                                                \
  X(cuCtxPushCurrent, _v2, Handle)                                                             \
  X(cuCtxPopCurrent, _v2, Handle*)                                                             \
  X(cuCtxSynchronize, , void)                                                                  \
  X(cuMemGetInfo, _v2, size_t*, size_t*)                                                       \
  X(cuMemAlloc, _v2, Address*, size_t)                                                         \
  X(cuMemAllocManaged, , Address*, size_t, unsigned)                                           \
  X(cuMemFree, _v2, Address)                                                                   \
  X(cuMemPoolCreate, , Handle*, const PoolProperties*)                                         \
  X(cuMemPoolSetAttribute, , Handle, int, void*)                                               \
  X(cuMemPoolTrimTo, , Handle, size_t)                                                         \
  X(cuMemAllocFromPoolAsync, , Address*, size_t, Handle, Handle)                               \
  X(cuMemFreeAsync, , Address, Handle)                                                         \
  X(cuMemHostAlloc, , void**, size_t, unsigned)                                                \
  X(cuMemHostGetDevicePointer, _v2, Address*, void*, unsigned)                                 \
  X(cuMemcpyHtoDAsync, _v2, Address, Address, size_t, Handle)                                  \
  X(cuMemcpyDtoHAsync, _v2, Address, Address, size_t, Handle)                                  \
  X(cuMemcpyPeerAsync, , Address, Handle, Address, Handle, size_t, Handle)                     \
  X(cuMemsetD8Async, , Address, unsigned char, size_t, Handle)                                 \
  X(cuPointerGetAttribute, , void*, int, Address)                                              \
  X(cuModuleLoadData, , Handle*, const void*)                                                  \
  X(cuModuleGetFunction, , Handle*, Handle, const char*)                                       \
  X(cuLaunchKernel, , Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
    unsigned, Handle, void**, void**)                                                          \
  X(cuLaunchCooperativeKernel, , Handle, unsigned, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, unsigned, Handle, void**)                                                        \
  X(cuFuncGetAttribute, , int*, int, Handle)                                                   \
  X(cuFuncSetAttribute, , Handle, int, int)                                                    \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, , int*, Handle, int, size_t)                  \
  X(cuGraphCreate, , Handle*, unsigned)                                                        \
  X(cuGraphDestroy, , Handle)                                                                  \
  X(cuGraphAddNode, _v2, Handle*, Handle, const Handle*, const void*, size_t, NodeParameters*) \
  X(cuGraphConditionalHandleCreate, , std::uint64_t*, Handle, Handle, unsigned, unsigned)      \
  X(cuGraphInstantiateWithFlags, , Handle*, Handle, unsigned long long)                        \
  X(cuGraphExecDestroy, , Handle)                                                              \
  X(cuGraphLaunch, , Handle, Handle)                                                           \
  X(cuStreamCreate, , Handle*, unsigned)                                                       \
  X(cuStreamDestroy, _v2, Handle)                                                              \
  X(cuStreamGetCtx, , Handle, Handle*)                                                         \
  X(cuStreamQuery, , Handle)                                                                   \
  X(cuStreamSynchronize, , Handle)                                                             \
  X(cuStreamWaitEvent, , Handle, Handle, unsigned)                                             \
  X(cuEventCreate, , Handle*, unsigned)                                                        \
  X(cuEventRecord, , Handle, Handle)                                                           \
  X(cuEventQuery, , Handle)

struct Driver {
#define PKPORT_DECLARE(name, suffix, ...) Result (*name)(__VA_ARGS__);
  PKPORT_DRIVER_FUNCTIONS(PKPORT_DECLARE)
#undef PKPORT_DECLARE
  int device_count;
};

// These need the GIL, and throw pkport.CudaError.
const Driver& driver();
void check(Result result, const char* action);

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

}  // namespace pkport::cuda
