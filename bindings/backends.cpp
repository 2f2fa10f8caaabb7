// The list of back ends. Only this file names them.
#include "cpu/variant.hpp"
#include "cuda/variant.hpp"

namespace pkport {

const std::vector<const Backend*> backends = {&cpu::backend(), &cuda::backend()};

const Backend& backend_of(int space) {
  // In the order of `AVAILABLE`: OpenMP, Serial, Cuda, Debug.
  static constexpr std::array by_space{0, 0, 1, 0};
  return *backends[by_space.at(space)];
}

}  // namespace pkport
