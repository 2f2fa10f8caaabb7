// Entry points for modules and launches.
#include <cstring>

#include "graph.h"

namespace standin {
namespace {

constexpr Word kParameterLimit = 32764;
enum FunctionAttribute { kStaticShared = 1, kDynamicSharedLimit = 8 };
enum Extra : std::uintptr_t { kEnd, kBufferPointer, kBufferSize };

std::vector<char> gather_parameters(const Kernel& kernel, void** pointers, void** extra) {
  require(!pointers || !extra, INVALID_VALUE, "parameters were given in both forms");
  std::vector<char> bytes(kernel.parameter_size);
  if (pointers) {
    for (const Extent& parameter : kernel.entry.parameters) {
      require(*pointers, INVALID_VALUE, "a parameter is missing");
      std::memcpy(bytes.data() + parameter.offset, *pointers++, parameter.size);
    }
    return bytes;
  }
  const char* buffer = nullptr;
  size_t size = 0;
  for (; extra && extra[0]; extra += 2) {
    const auto key = reinterpret_cast<std::uintptr_t>(extra[0]);
    require(key <= kBufferSize && extra[1], INVALID_VALUE, "a bad entry in `extra`");
    if (key == kBufferPointer) buffer = static_cast<const char*>(extra[1]);
    if (key == kBufferSize) size = *static_cast<const size_t*>(extra[1]);
  }
  if (!buffer) size = 0;
  if (size != bytes.size()) {
    throw Failure{INVALID_VALUE, "kernel " + kernel.name + " takes " +
                                     std::to_string(bytes.size()) +
                                     " bytes of parameters, and got " + std::to_string(size)};
  }
  return {buffer, buffer + size};
}

std::pair<std::shared_ptr<Module>, const Kernel*> resolve_function(Handle handle) {
  const auto [module, kernel] = resolve(driver().functions, handle);
  return {resolve(driver().modules, module), kernel};
}

Word occupancy(const Kernel& kernel, Word threads, Word dynamic_shared) {
  const Word shared = kernel.shared_size + dynamic_shared;
  if (threads > kernel.max_threads || shared > kernel.shared_limit) return 0;
  return shared > kSharedLimit ? 1 : kBlocksPerMultiprocessor;
}

// A launch blocks while its stream holds STANDIN_QUEUE_DEPTH tasks.
void queue_launch(Handle stream_handle, const Launch& launch) {
  const StreamPtr stream = own_stream(stream_handle);
  const Word depth = setting("STANDIN_QUEUE_DEPTH", -1);
  while (stream->pending.size() >= depth) wait_for(stream->pending.front());
  enqueue_or_capture(stream, [launch](Condition* condition) { return launch.start(condition); });
}

}  // namespace

StreamPtr own_stream(Handle handle) {
  const Context& context = current_context();
  const StreamPtr stream = find_stream(handle);
  require(stream->context == &context, INVALID_HANDLE, "the stream belongs to another context");
  return stream;
}

Launch check_launch(Handle function, Dimensions grid_size, Dimensions block_size,
                    Word dynamic_shared, void** parameters, void** extra) {
  const Context& context = current_context();
  const auto [module, kernel] = resolve_function(function);
  require(kernel->context == &context, INVALID_HANDLE, "the module was loaded in another context");
  require(volume(grid_size) && grid_size[0] <= 0x7fffffff && grid_size[1] <= 65535 &&
              grid_size[2] <= 65535,
          INVALID_VALUE, "the grid is empty or too large");
  require(volume(block_size) && block_size[0] <= 1024 && block_size[1] <= 1024 &&
              block_size[2] <= 64 && volume(block_size) <= kernel->max_threads,
          INVALID_VALUE, "the block is empty or too large");
  require(kernel->shared_size + dynamic_shared <= kernel->shared_limit, INVALID_VALUE,
          "the block needs more than 48 KB of shared memory, or than was asked for");
  require(kernel->parameter_size <= kParameterLimit, LAUNCH_OUT_OF_RESOURCES,
          "the parameters are too large");
  return {module,     kernel,         grid_size,
          block_size, dynamic_shared, gather_parameters(*kernel, parameters, extra)};
}

Work Launch::start(Condition* condition) const {
  auto grid = std::make_shared<Grid>(*kernel, grid_size, block_size, dynamic_shared, parameters);
  grid->condition = condition;
  // The launch keeps its module alive, since a real unload waits for it.
  return [module = module, grid](const TaskPtr& task, Clock::time_point deadline) {
    return grid->run(task, deadline);
  };
}

STANDIN_API Status cuModuleLoadData(Handle* handle, const void* image) {
  return serve(__func__, [&] {
    Context& context = current_context();
    require(image, INVALID_VALUE, "the image is null");
    const std::string_view ptx = ptx_of_cubin(image, context.architecture);
    require(setting("STANDIN_VERSION", 13000) >= 13000 || ptx.find(".version 8.") != ptx.npos,
            INVALID_IMAGE, "a driver for CUDA 12 cannot load a cubin of CUDA 13");
    output(handle) = add_handle(driver().modules, load_module(context, ptx));
  });
}

STANDIN_API Status cuModuleGetFunction(Handle* function, Handle handle, const char* name) {
  return serve(__func__, [&] {
    const Module& module = *resolve(driver().modules, handle);
    require(module.context == &current_context(), INVALID_HANDLE,
            "the module was loaded in another context");
    require(name, INVALID_VALUE, "the name is null");
    const auto found = module.kernels.find(name);
    require(found != module.kernels.end(), NOT_FOUND);
    output(function) = add_handle(driver().functions, std::pair(handle, &found->second));
  });
}

STANDIN_API Status cuModuleUnload(Handle handle) {
  return serve(__func__, [&] {
    require(resolve(driver().modules, handle)->context == &current_context(), INVALID_HANDLE,
            "the module was loaded in another context");
    driver().modules.erase(handle);
  });
}

STANDIN_API Status cuLaunchKernel(Handle function, unsigned grid_x, unsigned grid_y,
                                  unsigned grid_z, unsigned block_x, unsigned block_y,
                                  unsigned block_z, unsigned dynamic_shared, Handle stream_handle,
                                  void** parameters, void** extra) {
  return serve(__func__, [&] {
    const Launch launch =
        check_launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                     dynamic_shared, parameters, extra);
    queue_launch(stream_handle, launch);
  });
}

STANDIN_API Status cuLaunchCooperativeKernel(Handle function, unsigned grid_x, unsigned grid_y,
                                             unsigned grid_z, unsigned block_x, unsigned block_y,
                                             unsigned block_z, unsigned dynamic_shared,
                                             Handle stream_handle, void** parameters) {
  return serve(__func__, [&] {
    require(!is_missing("cooperative"), NOT_SUPPORTED, "the device has no cooperative launches");
    const Launch launch =
        check_launch(function, {grid_x, grid_y, grid_z}, {block_x, block_y, block_z},
                     dynamic_shared, parameters, nullptr);
    require(
        volume(launch.grid_size) <=
            kMultiprocessors * occupancy(*launch.kernel, volume(launch.block_size), dynamic_shared),
        COOPERATIVE_LAUNCH_TOO_LARGE, "the blocks cannot all be resident");
    queue_launch(stream_handle, launch);
  });
}

STANDIN_API Status cuFuncGetAttribute(int* value, int attribute, Handle function) {
  return serve(__func__, [&] {
    require(attribute == kStaticShared, INVALID_VALUE, "the attribute is not simulated");
    output(value) = resolve_function(function).second->shared_size;
  });
}

STANDIN_API Status cuFuncSetAttribute(Handle function, int attribute, int value) {
  return serve(__func__, [&] {
    const Kernel& kernel = *resolve_function(function).second;
    require(attribute == kDynamicSharedLimit, INVALID_VALUE, "the attribute is not simulated");
    require(value >= 0 && kernel.shared_size + value <= kSharedLimitOnRequest, INVALID_VALUE,
            "the device has less shared memory");
    kernel.shared_limit = kernel.shared_size + value;
  });
}

STANDIN_API Status cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Handle function,
                                                               int block_size,
                                                               size_t dynamic_shared) {
  return serve(__func__, [&] {
    const Kernel& kernel = *resolve_function(function).second;
    require(kernel.context == &current_context(), INVALID_HANDLE,
            "the module was loaded in another context");
    require(block_size > 0, INVALID_VALUE, "the block is empty");
    output(blocks) = occupancy(kernel, block_size, dynamic_shared);
  });
}

}  // namespace standin
