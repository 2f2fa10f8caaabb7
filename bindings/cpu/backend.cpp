// The CPU's back end, and the loading of its compiled kernels.
#include <dlfcn.h>
#include <omp.h>
#ifdef __linux__
#include <link.h>
#endif

#include "threads.hpp"
#include "variant.hpp"

namespace pkport::cpu {

void add_blas(py::module_& module);
void add_replayer(py::module_& module);

namespace {

#ifdef __linux__
[[gnu::no_sanitize_address]] int read_constant_pages(dl_phdr_info* library, size_t, void* base) {
  if (reinterpret_cast<void*>(library->dlpi_addr) != base) return 0;
  for (int k = 0; k < library->dlpi_phnum; ++k) {
    const auto& segment = library->dlpi_phdr[k];
    if (segment.p_type != PT_LOAD || segment.p_flags != PF_R) continue;
    auto* start = static_cast<volatile char*>(base) + segment.p_vaddr;
    for (size_t offset = 0; offset < segment.p_memsz; offset += 4096) (void)start[offset];
  }
  return 1;
}

// A masked load with no lane on does not map its page, and on an unmapped one it takes 200 ns each
// time. Compilers load vector constants that way.
void map_constants(void* symbol) {
  if (Dl_info library; dladdr(symbol, &library))
    dl_iterate_phdr(read_constant_pages, library.dli_fbase);
}
#endif

// A library stays loaded for the life of the process: a daemon thread may be running it.
Entries load_library(const py::bytes& path) {
  void* library = dlopen(std::string(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) raise_error(PyExc_OSError, "%s", dlerror());
#ifdef __linux__
  map_constants(dlsym(library, "pk_run"));
#endif
  return {reinterpret_cast<StartFunction>(dlsym(library, "pk_start")),
          reinterpret_cast<BlockFunction>(dlsym(library, "pk_run")),
          reinterpret_cast<BlockFunction>(dlsym(library, "pk_sum")),
          reinterpret_cast<JoinFunction>(dlsym(library, "pk_join")),
          reinterpret_cast<StartFunction>(dlsym(library, "pk_finish"))};
}

struct CpuBackend : Backend {
  std::shared_ptr<Variant> make_variant(const py::kwargs& fields) const override {
    return std::make_shared<CpuVariant>(fields);
  }
  int current_device() const override { return on_host; }
  void add_to_module(py::module_& module) const override {
    release_threads_before_forks();
    add_blas(module);
    add_replayer(module);
    py::class_<Entries>(module, "Entries").def(py::init(&load_library));
    // Under OMP_PROC_BIND the main thread is already pinned, so its own affinity says too little.
    module.def("usable_cores", [] { return omp_get_num_procs(); });
  }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace pkport::cpu
