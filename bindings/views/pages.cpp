#include "pages.hpp"

#include <pybind11/numpy.h>
#include <sys/mman.h>

#include <cstdint>

namespace pkport {

// Python's headers before 3.13 declare these without C linkage.
extern "C" int PyTraceMalloc_Track(unsigned domain, std::uintptr_t address, size_t size);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, std::uintptr_t address);

namespace {

constexpr size_t huge_page = 1 << 21;
constexpr unsigned numpys_domain = 389047;  // so tracemalloc counts a block as it does any array

// Blocks that all began on a huge page would compete for the same sets of every cache.
constexpr size_t stagger = 5 * 1024, staggers = 16;

size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

class Mapping {
 public:
  explicit Mapping(size_t size) : size_(size) {
    void* mapped = mmap(nullptr, size_ + huge_page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
    start_ = static_cast<char*>(mapped) + before;
    if (before) munmap(mapped, before);
    munmap(start_ + size_, huge_page - before);
    ask_for_huge_pages(start_, size_);
    PyTraceMalloc_Track(numpys_domain, reinterpret_cast<std::uintptr_t>(start_), size_);
  }
  Mapping(const Mapping&) = delete;
  ~Mapping() {
    PyTraceMalloc_Untrack(numpys_domain, reinterpret_cast<std::uintptr_t>(start_));
    munmap(start_, size_);
  }

  char* start() const { return start_; }

 private:
  char* start_;
  size_t size_;
};

// NumPy's blocks start anywhere, so on average 2 MB of each is in small pages.
py::array zeroed_pages(py::ssize_t size) {
  static size_t blocks = 0;
  size_t offset = blocks++ % staggers * stagger;
  size_t whole = rounded_up(offset + size, huge_page), most = size + size / 12;
  size_t bytes = whole <= most ? whole : rounded_up(offset + size, sysconf(_SC_PAGESIZE));
  auto mapping = std::make_unique<Mapping>(bytes);
  py::capsule owner(mapping.get(), pages_capsule,
                    [](void* pointer) { delete static_cast<Mapping*>(pointer); });
  return py::array_t<std::uint8_t>(
      size, reinterpret_cast<std::uint8_t*>(mapping.release()->start() + offset), owner);
}

}  // namespace

void ask_for_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

bool can_map(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start != MAP_FAILED && munmap(start, bytes) == 0;
}

bool release_pool() {
  return py::module_::import("pkport.views.pool").attr("release")().cast<bool>();
}

void add_pages(py::module_& module) {
  module.attr("HUGE_PAGE") = huge_page;
  module.def("zeroed_pages", &zeroed_pages);
}

}  // namespace pkport
