// The list of back ends. Only this file names them.
#include "cpu/variant.hpp"
#include "cuda/variant.hpp"
#include "opencl/backend.hpp"

namespace pkport {

const std::vector<const Backend*> backends = {&cpu::backend(), &cuda::backend(),
                                              &opencl::backend()};

const Backend& backend_of(int space) {
  // In the order of `AVAILABLE`: OpenMP, Serial, Cuda, Debug, OpenCL.
  static constexpr std::array by_space{0, 0, 1, 0, 2};
  return *backends[by_space.at(space)];
}

}  // namespace pkport
