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

void load_driver() {
  const std::string remedy = " Install an NVIDIA driver for CUDA 13, or use the OpenMP space.";
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    raise_error("CudaError",
                std::string("there is no NVIDIA driver (") + dlerror() + ")." + remedy);
  }
#define PKPORT_RESOLVE(name, suffix, ...)                                               \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(dlsym(library, #name #suffix)); \
  if (!loaded.name)                                                                     \
    raise_error("CudaError", "the NVIDIA driver is too old: it lacks " #name "." + remedy);
  PKPORT_DRIVER_FUNCTIONS(PKPORT_RESOLVE)
#undef PKPORT_RESOLVE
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
  raise_error("CudaError",
              std::string("CUDA could not ") + action + ": " + explain(result) +
                  (result == NotInitialised ? ". A process cannot use CUDA if it was forked after "
                                              "its parent did; start it with 'spawn'."
                                            : ""));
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
