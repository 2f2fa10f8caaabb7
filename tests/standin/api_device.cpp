// Entry points for initialization, errors, devices and contexts.
#include <pthread.h>

#include <cstring>

#include "graph.h"

// Null in a process without Python.
extern "C" [[gnu::weak, gnu::visibility("default")]] int PyGILState_Check();

namespace standin {
namespace {

bool forked = false;
thread_local std::vector<Context*> context_stack;

void create_devices() {
  const Word count = setting("STANDIN_DEVICES", 2);
  require(count > 0, NO_DEVICE);
  // The last architecture in the list serves the remaining devices.
  char* list = std::getenv("STANDIN_ARCHS");
  int architecture = 90;
  for (Word ordinal = 0; ordinal < count; ++ordinal) {
    if (list && *list) {
      architecture = std::strtol(list, &list, 10);
      list += *list == ',';
    }
    Context& context = driver().contexts.emplace_back();
    context.ordinal = ordinal;
    context.architecture = architecture;
    context.capacity = setting("STANDIN_MEMORY_MB", 2048) << 20;
    context.legacy = make_stream(context, true);
  }
}

int attribute_of(const Context& context, int attribute) {
  switch (attribute) {
    case 1:
    case 2:
    case 3:
      return 1024;  // threads in a block, and along its x and y
    case 4:
      return 64;  // along its z
    case 5:
      return 0x7fffffff;  // blocks along x
    case 6:
    case 7:
      return 65535;  // along y and z
    case 8:
      return kSharedLimit;
    case 97:
      return kSharedLimitOnRequest;
    case 9:
      return 65536;  // constant memory
    case 10:
      return 32;  // warp size
    case 12:
    case 82:
      return 65536;  // registers for a block and a multiprocessor
    case 13:
    case 36:
      return 1000000;  // core and memory clocks, in kHz
    case 16:
      return kMultiprocessors;
    case 17:
    case 18:
    case 20:
      return 0;  // watchdog, integrated, compute mode
    case 19:
    case 31:
    case 41:
    case 115:
      return 1;  // mapping, concurrency, one address space, pools
    case 33:
      return context.ordinal;  // PCI bus
    case 37:
      return 256;  // memory bus width
    case 38:
      return 1 << 20;  // L2 cache
    case 39:
      return kBlocksPerMultiprocessor * 1024;  // threads on a multiprocessor
    case 75:
      return context.architecture / 10;
    case 76:
      return context.architecture % 10;
    case 81:
      return kBlocksPerMultiprocessor * kSharedLimit;
    case 83:
    case 88:
    case 89:
      return 0;  // managed and pageable access
    case 95:
      return !is_missing("cooperative");
    case 106:
      return kBlocksPerMultiprocessor;
  }
  throw Failure{INVALID_VALUE, "attribute " + std::to_string(attribute) + " is not simulated"};
}

Status describe(int code, const char** result, bool as_name) {
  const auto pick = [&](const char* name, const char* text) {
    output(result) = as_name ? name : text;
  };
  return serve(
      as_name ? "cuGetErrorName" : "cuGetErrorString",
      [&] {
        if (code == SUCCESS) return pick("CUDA_SUCCESS", "no error");
#define X(name, value, text) \
  if (code == value) return pick("CUDA_ERROR_" #name, text);
        STANDIN_ERRORS(X)
#undef X
        pick(nullptr, nullptr);
        throw Failure{INVALID_VALUE, ""};
      },
      false);
}

}  // namespace

// Never destroyed, since other libraries call the driver from their own destructors.
Driver& driver() {
  static Driver& instance = *new Driver;
  return instance;
}

Status serve(const char* name, const std::function<void()>& body, bool needs_init) {
  // In a forked child, the lock may belong to a thread that is no longer there.
  if (forked && needs_init) return NOT_INITIALIZED;
  std::unique_lock guard(driver().lock, std::defer_lock);
  if (!forked) {
    guard.lock();
    ++driver().counts[name];
    if (PyGILState_Check && PyGILState_Check()) ++driver().counts[std::string(name) + "_with_gil"];
  }
  try {
    require(driver().initialized || !needs_init, NOT_INITIALIZED);
    forbid_if_unsafe(name);
    body();
    return SUCCESS;
  } catch (const Failure& failure) {
    if (!failure.cause.empty())
      std::fprintf(stderr, "stand-in: %s: %s\n", name, failure.cause.c_str());
    return failure.status;
  }
}

Word setting(const char* name, Word otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtoull(text, nullptr, 10) : otherwise;
}

bool is_missing(const char* feature) {
  const char* list = std::getenv("STANDIN_MISSING");
  return list && std::strstr(list, feature);
}

Context& healthy(Context& context) {
  require(!context.sticky, context.sticky);
  return context;
}

Context& current_context() {
  require(!context_stack.empty(), INVALID_CONTEXT, "this thread has no current context");
  return healthy(*context_stack.back());
}

Context& device_context(int ordinal) {
  require(ordinal >= 0 && size_t(ordinal) < driver().contexts.size(), INVALID_DEVICE);
  return driver().contexts[ordinal];
}

Context& resolve_context(Context* handle) {
  for (Context& context : driver().contexts) {
    if (&context == handle && context.retained) return context;
  }
  throw Failure{INVALID_CONTEXT, "the context is unknown"};
}

STANDIN_API Status cuInit(unsigned flags) {
  const auto body = [&] {
    require(!forked, NOT_INITIALIZED);
    require(flags == 0, INVALID_VALUE, "the flags must be 0");
    if (driver().initialized) return;
    create_devices();
    pthread_atfork(nullptr, nullptr, [] { forked = true; });
    driver().initialized = true;
  };
  return serve(__func__, body, false);
}

STANDIN_API Status cuDriverGetVersion(int* version) {
  return serve(__func__, [&] { output(version) = setting("STANDIN_VERSION", 13000); }, false);
}

STANDIN_API Status cuGetErrorName(int code, const char** name) {
  return describe(code, name, true);
}

STANDIN_API Status cuGetErrorString(int code, const char** text) {
  return describe(code, text, false);
}

STANDIN_API Status cuDeviceGetCount(int* count) {
  return serve(__func__, [&] { output(count) = driver().contexts.size(); });
}

STANDIN_API Status cuDeviceGet(int* device, int ordinal) {
  return serve(__func__, [&] { output(device) = device_context(ordinal).ordinal; });
}

STANDIN_API Status cuDeviceGetName(char* name, int length, int device) {
  return serve(__func__, [&] {
    device_context(device);
    require(name && length > 0, INVALID_VALUE, "there is no room for the name");
    std::snprintf(name, length, "Simulated GPU");
  });
}

STANDIN_API Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return serve(__func__, [&] { output(value) = attribute_of(device_context(device), attribute); });
}

STANDIN_API Status cuDevicePrimaryCtxRetain(Context** context, int device) {
  return serve(__func__, [&] { (output(context) = &device_context(device))->retained = true; });
}

STANDIN_API Status cuCtxGetCurrent(Context** context) {
  return serve(__func__,
               [&] { output(context) = context_stack.empty() ? nullptr : context_stack.back(); });
}

STANDIN_API Status cuCtxSetCurrent(Context* context) {
  return serve(__func__, [&] {
    if (context) resolve_context(context);
    if (!context_stack.empty()) context_stack.pop_back();
    if (context) context_stack.push_back(context);
  });
}

STANDIN_API Status cuCtxPushCurrent_v2(Context* context) {
  return serve(__func__, [&] { context_stack.push_back(&resolve_context(context)); });
}

STANDIN_API Status cuCtxPopCurrent_v2(Context** context) {
  return serve(__func__, [&] {
    require(!context_stack.empty(), INVALID_CONTEXT, "this thread has no current context");
    if (context) *context = context_stack.back();
    context_stack.pop_back();
  });
}

STANDIN_API Status cuCtxGetDevice(int* device) {
  return serve(__func__, [&] {
    require(!context_stack.empty(), INVALID_CONTEXT);
    output(device) = context_stack.back()->ordinal;
  });
}

STANDIN_API Status cuCtxSynchronize() {
  return serve(__func__, [&] {
    forbid_in_capture(current_context());
    synchronize(current_context());
  });
}

STANDIN_API Status cuDeviceCanAccessPeer(int* is_possible, int device, int peer) {
  return serve(__func__, [&] {
    output(is_possible) = &device_context(device) != &device_context(peer) && !is_missing("peers");
  });
}

STANDIN_API Status cuCtxEnablePeerAccess(Context* peer, unsigned flags) {
  return serve(__func__, [&] {
    Context& context = current_context();
    require(!flags, INVALID_VALUE, "the flags must be 0");
    require(&resolve_context(peer) != &context, INVALID_CONTEXT, "a context is not its own peer");
    require(!is_missing("peers"), PEER_ACCESS_UNSUPPORTED, "the devices are not connected");
    require(context.peers.insert(peer).second, PEER_ACCESS_ALREADY_ENABLED);
  });
}

// For tests. `name` is an entry point, that with "_with_gil" for the calls that held Python's GIL,
// bytes_to_device, bytes_to_host, bytes_on_device, bytes_between_devices, bytes_through_host (those
// of the last that lacked peer access), live_allocations, live_host_allocations, live_modules,
// live_streams, live_graphs or live_events.
STANDIN_API long long standin_count(const char* name) {
  if (forked) return 0;
  const std::lock_guard guard(driver().lock);
  const std::string_view key = name;
  if (key == "live_allocations")
    return count_allocations(Kind::Device) + count_allocations(Kind::Pooled) +
           count_allocations(Kind::Managed);
  if (key == "live_host_allocations") return count_allocations(Kind::Pinned);
  if (key == "live_modules") return driver().modules.size();
  if (key == "live_streams") return driver().streams.size();
  if (key == "live_graphs") return driver().graphs.size() + driver().executable_graphs.size();
  if (key == "live_events") return driver().events.size();
  const auto found = driver().counts.find(key);
  return found == driver().counts.end() ? 0 : found->second;
}

}  // namespace standin
