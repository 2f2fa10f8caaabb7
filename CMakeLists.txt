cmake_minimum_required(VERSION 3.18)
project(pkport LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

# One translation unit: pybind11 is parsed once, and the launch path inlines across files.
pybind11_add_module(_core NO_EXTRAS
  bindings/backends.cpp
  bindings/cpu/backend.cpp
  bindings/cpu/bins.cpp
  bindings/cpu/blas.cpp
  bindings/cpu/job.cpp
  bindings/cpu/races.cpp
  bindings/cpu/replay.cpp
  bindings/cpu/supervisor.cpp
  bindings/cpu/threads.cpp
  bindings/cpu/tiling.cpp
  bindings/cpu/variant.cpp
  bindings/cpu/watch.cpp
  bindings/cuda/backend.cpp
  bindings/cuda/capture.cpp
  bindings/cuda/cupy.cpp
  bindings/cuda/device.cpp
  bindings/cuda/dlpack.cpp
  bindings/cuda/driver.cpp
  bindings/cuda/geometry.cpp
  bindings/cuda/memory.cpp
  bindings/cuda/replay.cpp
  bindings/cuda/streams.cpp
  bindings/cuda/variant.cpp
  bindings/cuda/waiting.cpp
  bindings/dispatch/call.cpp
  bindings/dispatch/dispatch.cpp
  bindings/dispatch/guard.cpp
  bindings/dispatch/hazards.cpp
  bindings/dispatch/reads.cpp
  bindings/dispatch/variant.cpp
  bindings/gpu/geometry.cpp
  bindings/gpu/launch_log.cpp
  bindings/gpu/variant.cpp
  bindings/module.cpp
  bindings/opencl/backend.cpp
  bindings/opencl/queue.cpp
  bindings/recording/array_function.cpp
  bindings/recording/call_key.cpp
  bindings/recording/deferred.cpp
  bindings/recording/fused.cpp
  bindings/recording/plans.cpp
  bindings/recording/queue.cpp
  bindings/recording/record.cpp
  bindings/recording/segments.cpp
  bindings/recording/tensors.cpp
  bindings/steps/frozen.cpp
  bindings/steps/share.cpp
  bindings/steps/steps.cpp
  bindings/views/aliases.cpp
  bindings/views/device_array.cpp
  bindings/views/elements.cpp
  bindings/views/operators.cpp
  bindings/views/pages.cpp
  bindings/views/small.cpp
  bindings/views/subscripts.cpp
  bindings/views/values.cpp
  bindings/views/view.cpp
  bindings/views/writes.cpp)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(_core PRIVATE cxx_std_17)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
install(TARGETS _core DESTINATION pkport)
