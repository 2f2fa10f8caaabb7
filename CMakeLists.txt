cmake_minimum_required(VERSION 3.18)
project(pkport LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)

# One translation unit: pybind11 is parsed once, and the launch path inlines across files.
pybind11_add_module(_core NO_EXTRAS
  bindings/aliases.cpp
  bindings/bins.cpp
  bindings/blas.cpp
  bindings/call.cpp
  bindings/cuda/cupy.cpp
  bindings/cuda/device.cpp
  bindings/cuda/dlpack.cpp
  bindings/cuda/driver.cpp
  bindings/cuda/geometry.cpp
  bindings/cuda/graph.cpp
  bindings/cuda/launch.cpp
  bindings/cuda/module.cpp
  bindings/cuda/parameters.cpp
  bindings/cuda/replay.cpp
  bindings/cuda/waiting.cpp
  bindings/deferred.cpp
  bindings/dispatch.cpp
  bindings/distinct.cpp
  bindings/execute.cpp
  bindings/frozen.cpp
  bindings/fused.cpp
  bindings/guard.cpp
  bindings/halo.cpp
  bindings/job.cpp
  bindings/module.cpp
  bindings/pages.cpp
  bindings/queue.cpp
  bindings/races.cpp
  bindings/reads.cpp
  bindings/record.cpp
  bindings/replay.cpp
  bindings/segments.cpp
  bindings/share.cpp
  bindings/small.cpp
  bindings/steps.cpp
  bindings/supervisor.cpp
  bindings/tensors.cpp
  bindings/threads.cpp
  bindings/tiling.cpp
  bindings/values.cpp
  bindings/view.cpp
  bindings/watch.cpp
  bindings/writes.cpp)
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_features(_core PRIVATE cxx_std_17)
target_compile_options(_core PRIVATE -Wall -Wextra)
target_link_libraries(_core PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
install(TARGETS _core DESTINATION pkport)
