#include "pages.hpp"

#include <pybind11/numpy.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdint>
#include <cstdlib>

#include "../abi.hpp"

namespace pkport {

// Python's headers before 3.13 declare these without C linkage.
extern "C" int PyTraceMalloc_Track(unsigned domain, std::uintptr_t address, size_t size);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, std::uintptr_t address);

namespace {

constexpr size_t huge_page = 1 << 21, cache_line = 64;
constexpr unsigned numpys_domain = 389047;  // so tracemalloc counts a block as it does any array

// Blocks that all began on a huge page would compete for the same sets of every cache.
constexpr size_t stagger = 5 * 1024, staggers = 16;

size_t rounded_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Memory that starts on a cache line. One that fills a huge page is mapped, and starts as zeros.
class Block {
 public:
  explicit Block(size_t size) : size(size) {
    size < huge_page ? take_from_heap() : map();
    PyTraceMalloc_Track(numpys_domain, reinterpret_cast<std::uintptr_t>(memory_), bytes_);
  }
  Block(const Block&) = delete;
  ~Block() {
    PyTraceMalloc_Untrack(numpys_domain, reinterpret_cast<std::uintptr_t>(memory_));
    size < huge_page ? std::free(memory_) : void(munmap(memory_, bytes_));
  }

  const size_t size;
  char* start;

 private:
  void take_from_heap() {
    memory_ = static_cast<char*>(std::malloc(bytes_ = size + cache_line));
    if (!memory_) throw std::bad_alloc();
    start = memory_ + -reinterpret_cast<std::uintptr_t>(memory_) % cache_line;
  }

  // NumPy's blocks start anywhere, so on average 2 MB of each is in small pages.
  void map() {
    static size_t blocks = 0;
    size_t offset = blocks++ % staggers * stagger;
    size_t whole = rounded_up(offset + size, huge_page), most = size + size / 12;
    bytes_ = whole <= most ? whole : rounded_up(offset + size, sysconf(_SC_PAGESIZE));
    void* mapped = mmap(nullptr, bytes_ + huge_page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) throw std::bad_alloc();
    size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % huge_page;
    memory_ = static_cast<char*>(mapped) + before;
    if (before) munmap(mapped, before);
    munmap(memory_ + bytes_, huge_page - before);
    ask_for_huge_pages(memory_, bytes_);
    start = memory_ + offset;
  }

  char* memory_;
  size_t bytes_;
};

// Keeps large freed blocks for reuse, since fresh pages cost more than a kernel. The GIL guards it.
class BlockPool {
 public:
  size_t most_bytes = 0;

  // A kept block of at most a sixteenth more than `size`, or else a new one.
  std::unique_ptr<Block> take(size_t size) {
    for (size_t k = size < least_kept ? 0 : kept_.size(); k--;) {
      if (size <= kept_[k]->size && kept_[k]->size <= size + size / 16) return remove(k);
    }
    if (size >= least_kept) read_capacity();
    try {
      return std::make_unique<Block>(size);
    } catch (const std::bad_alloc&) {
      release();
      return std::make_unique<Block>(size);
    }
  }

  void give_back(std::unique_ptr<Block> block) {
    if (block->size < least_kept || block->size > capacity_) return;
    while (kept_bytes_ + block->size > capacity_ || kept_.size() == most_kept) remove(0);
    kept_bytes_ += block->size;
    kept_.push_back(std::move(block));
  }

  bool release() {
    kept_.clear();
    return std::exchange(kept_bytes_, 0);
  }

 private:
  static constexpr size_t least_kept = 1 << 18, most_kept = 64;

  std::unique_ptr<Block> remove(size_t k) {
    std::unique_ptr<Block> block = std::move(kept_[k]);
    kept_.erase(kept_.begin() + k);
    kept_bytes_ -= block->size;
    return block;
  }

  // Under `ulimit -v` or `-d`, most of the limit is left for others.
  void read_capacity() {
    kept_.reserve(most_kept);  // so that giving back cannot fail
    capacity_ = most_bytes;
    for (auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
      rlimit limit;
      if (!getrlimit(resource, &limit))
        capacity_ = std::min<size_t>(capacity_, limit.rlim_cur / 16);
    }
  }

  std::vector<std::unique_ptr<Block>> kept_;  // oldest first
  size_t kept_bytes_ = 0, capacity_ = 0;
};

auto& block_pool = *new BlockPool;

py::array zeroed_pages(py::ssize_t size) {
  auto block = std::make_unique<Block>(std::max<size_t>(size, huge_page));
  py::capsule owner(block.get(), pages_capsule,
                    [](void* pointer) { delete static_cast<Block*>(pointer); });
  return py::array_t<std::uint8_t>(size, reinterpret_cast<std::uint8_t*>(block.release()->start),
                                   owner);
}

// new_array(shape, dtype, strides, bytes) is a dense ndarray over a block from the pool.
py::object new_array(PyObject* const* args, Py_ssize_t) {
  Py_intptr_t shape[max_rank], strides[max_rank];
  int rank = PyTuple_GET_SIZE(args[0]);
  for (int axis = 0; axis < rank; ++axis) {
    shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(args[0], axis));
    strides[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(args[2], axis));
  }
  Py_ssize_t bytes = PyLong_AsSsize_t(args[3]);
  if (PyErr_Occurred()) throw py::error_already_set();
  std::unique_ptr<Block> block = block_pool.take(bytes);
  py::object owner = or_throw(PyCapsule_New(block.get(), pages_capsule, [](PyObject* capsule) {
    auto* freed = static_cast<Block*>(PyCapsule_GetPointer(capsule, pages_capsule));
    block_pool.give_back(std::unique_ptr<Block>(freed));
  }));
  auto& numpy = py::detail::npy_api::get();
  py::object array = or_throw(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, Py_NewRef(args[1]), rank, shape, strides, block.release()->start,
      py::detail::npy_api::NPY_ARRAY_WRITEABLE_, nullptr));
  if (numpy.PyArray_SetBaseObject_(array.ptr(), owner.release().ptr())) {
    throw py::error_already_set();
  }
  return array;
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

bool release_pool() { return block_pool.release(); }

void add_pages(py::module_& module) {
  module.attr("HUGE_PAGE") = huge_page;
  module.def("zeroed_pages", &zeroed_pages);
  module.def("release_pool", &release_pool);
  module.def("set_pool_bytes", [](size_t bytes) { block_pool.most_bytes = bytes; });
  add_functions(module, {fast_function<new_array>("new_array")});
}

}  // namespace pkport
