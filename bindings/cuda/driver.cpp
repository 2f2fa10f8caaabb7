#include "driver.hpp"

#include <dlfcn.h>
#include <pthread.h>

namespace pkport::cuda {
namespace {

Driver loaded;
bool is_loaded = false, was_forked = false;

std::string explain(Result result) {
  const char *name = nullptr, *meaning = nullptr;
  loaded.cuGetErrorName(result, &name);
  loaded.cuGetErrorString(result, &meaning);
  return std::string(meaning ? meaning : "unknown error") + " (" +
         (name ? name : std::to_string(result)) + ")";
}

std::string remedy_for(Result result) {
  if (result == NotInitialised) {
    return ". A process cannot use CUDA if it was forked after its parent did; start it with "
           "'spawn'.";
  }
  if (result >= CaptureUnsupported && result <= CaptureWrongThread) {
    return ". A stream is being captured, and only launches on that stream can be part of its "
           "graph. Make Views, copy and wait before the capture or after it.";
  }
  return "";
}

void load_driver() {
  const std::string remedy =
      " Install an NVIDIA driver for CUDA 12 or later, or use the OpenMP space.";
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    raise_error("CudaError",
                std::string("there is no NVIDIA driver (") + dlerror() + ")." + remedy);
  }
#define PKPORT_RESOLVE(name, suffix, ...) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(dlsym(library, #name #suffix));
#define PKPORT_REQUIRE(name, suffix, ...) \
  if (!loaded.name)                       \
    raise_error("CudaError", "the NVIDIA driver is too old: it lacks " #name #suffix "." + remedy);
  PKPORT_DRIVER_FUNCTIONS(PKPORT_RESOLVE)
  PKPORT_LOOP_FUNCTIONS(PKPORT_RESOLVE)
  PKPORT_DRIVER_FUNCTIONS(PKPORT_REQUIRE)
#undef PKPORT_RESOLVE
#undef PKPORT_REQUIRE
  check(loaded.cuDriverGetVersion(&loaded.version), "tell its version");
  Result result = loaded.cuInit(0);
  if (result == Success) result = loaded.cuDeviceGetCount(&loaded.device_count);
  if (result == NotInitialised) check(result, "start");  // another library used it before a fork
  if (result != Success) {
    raise_error("CudaError",
                "the NVIDIA driver offers no GPU: " + explain(result) +
                    ". Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the OpenMP space.");
  }
  pthread_atfork(nullptr, nullptr, [] { was_forked = true; });
  is_loaded = true;
}

}  // namespace

const Driver& driver() {
  if (!is_loaded) load_driver();
  return loaded;
}

void check(Result result, const char* action) {
  if (result == Success) return;
  raise_error("CudaError", std::string("CUDA could not ") + action + ": " + explain(result) +
                               remedy_for(result));
}

bool is_inherited() { return was_forked; }

Current::Current(Handle context) {
  if (was_forked) check(NotInitialised, "enter the device's context");
  Handle before;
  check(driver().cuCtxGetCurrent(&before), "find the current context");
  pushed_ = before != context;
  if (pushed_) check(loaded.cuCtxPushCurrent(context), "enter the device's context");
}

Current::~Current() {
  Handle popped;
  if (pushed_) loaded.cuCtxPopCurrent(&popped);
}

}  // namespace pkport::cuda
