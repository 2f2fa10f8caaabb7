// OpenCL's buffers have no addresses, and pkport tells overlap by address. So each buffer gets a
// range of its own, far above any real address.
#pragma once

#include "../views/values.hpp"

namespace pkport::opencl {

class Allocation : public DeviceMemory {
 public:
  static constexpr Address range = Address{1} << 40;

  explicit Allocation(py::object buffer) : DeviceMemory{false}, buffer(std::move(buffer)) {
    if (vacant_.empty()) {
      if (live_.size() == most) throw std::bad_alloc();
      vacant_.push_back(live_.size());
      live_.emplace_back();
    }
    live_[vacant_.back()] = this;
    address = first + vacant_.back() * range;
    vacant_.pop_back();
  }

  ~Allocation() {
    live_[(address - first) / range] = nullptr;
    vacant_.push_back((address - first) / range);
  }

  Allocation(const Allocation&) = delete;

  // The allocation that `address` is in, at the offset `address % range`.
  static const Allocation& at(Address address) {
    Address place = (address - first) / range;
    if (place >= live_.size() || !live_[place]) throw py::value_error("no OpenCL buffer is there");
    return *live_[place];
  }

  const py::object buffer;     // PyOpenCL's
  const i64 serial = ++made_;  // unlike an address, it is never used again
  Address address;

 private:
  static constexpr Address first = Address{1} << 60, most = 7 * first / range;
  static inline i64 made_ = 0;
  static inline auto& live_ = *new std::vector<Allocation*>;
  static inline auto& vacant_ = *new std::vector<size_t>;
};

}  // namespace pkport::opencl
