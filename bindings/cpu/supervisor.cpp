#include "supervisor.hpp"

#include <sys/mman.h>

#include <ctime>

#include "../views/pages.hpp"
#include "bins.hpp"

namespace pkport::cpu {
namespace {

#if defined(__x86_64__)
constexpr std::uint64_t default_float_mode = 0x1f80, float_control_bits = 0xffc0;
std::uint64_t get_float_mode() { return __builtin_ia32_stmxcsr(); }
void set_float_mode(std::uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#else
constexpr std::uint64_t default_float_mode = 0, float_control_bits = ~std::uint64_t{0};
std::uint64_t get_float_mode() {
  std::uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

bool is_default(std::uint64_t mode) { return (mode & float_control_bits) == default_float_mode; }

// The cheapest clock that advances while a thread runs.
#ifdef __APPLE__
constexpr clockid_t cheap_clock = CLOCK_UPTIME_RAW;
#else
constexpr clockid_t cheap_clock = CLOCK_MONOTONIC_COARSE;
#endif

i64 milliseconds() {
  timespec now;
  clock_gettime(cheap_clock, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

}  // namespace

template <class Function>
void Supervisor::in_python(Function call) {
  or_sleep_forever([&] {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!stopped() && !call()) {
      py::error_already_set error;
      if (!stopped_.exchange(true)) error_ = std::move(error);
    }
    PyGILState_Release(state);
  });
}

void Supervisor::attempt(const std::function<void()>& action) {
  in_python([&] {
    try {
      action();
    } catch (py::error_already_set& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    }
    return !PyErr_Occurred();
  });
}

void Supervisor::raise_if_stopped() {
  if (error_) throw *error_;
}

namespace {
// A worker takes this while it runs, since a kernel that prints may start another launch.
thread_local Worker::Mapping spare_temporaries;
}  // namespace

Worker::Mapping::~Mapping() {
  if (start_) munmap(start_, bytes_);
}

void Worker::Mapping::swap(Mapping& other) {
  std::swap(start_, other.start_);
  std::swap(bytes_, other.bytes_);
}

void* Worker::Mapping::at_least(i64 bytes) {
  if (bytes <= bytes_) return start_;
  Mapping().swap(*this);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (start == MAP_FAILED) return nullptr;
#ifdef MADV_NOHUGEPAGE
  madvise(start, bytes, MADV_NOHUGEPAGE);  // most temporaries use only their first page
#endif
  bytes_ = bytes;
  return start_ = start;
}

Worker::Worker(Supervisor& supervisor, bool is_caller, Scratch* kept)
    : Context{[](Context* self) -> int { return static_cast<Worker*>(self)->must_stop(); },
              report_to_python, scratch_memory},
      memory_(kept ? *kept : own_memory_),
      supervisor_(supervisor),
      is_caller_(is_caller),
      float_mode_(get_float_mode()) {
  if (!is_default(float_mode_)) set_float_mode(default_float_mode);
}

Worker::~Worker() {
  if (!temporaries_.is_empty()) temporaries_.swap(spare_temporaries);
  if (!is_default(float_mode_)) set_float_mode(float_mode_);
}

bool Worker::must_stop() {
  constexpr i64 interval = 50;
  if (i64 now = published_ ? milliseconds() : -1; now >= next_publication_) {
    if (next_publication_) published_->publish();
    next_publication_ = now + published_->milliseconds_between_publications();
  }
  if (is_caller_) {
    i64 now = milliseconds();
    if (now >= next_signal_check_) {
      if (next_signal_check_) supervisor_.in_python([] { return PyErr_CheckSignals() == 0; });
      next_signal_check_ = now + interval;
    }
  }
  return supervisor_.stopped();
}

void* Worker::temporaries(i64 bytes) {
  if (temporaries_.is_empty()) temporaries_.swap(spare_temporaries);
  if (void* start = temporaries_.at_least(bytes)) return start;
  supervisor_.attempt([&] {
    release_pool();
    if (temporaries_.at_least(bytes)) return;
    raise_error(PyExc_MemoryError, "there is no room for a thread's %lld bytes of temporaries",
                static_cast<long long>(bytes));
  });
  return temporaries_.at_least(bytes);
}

void* Worker::scratch_memory(Context* context, int slot, i64 bytes) {
  auto& worker = *static_cast<Worker*>(context);
  if (slot < 0) return worker.temporaries(bytes);
  auto& lines = worker.memory_.lines[slot];
  auto allocate = [&] {
    lines.reset(new (std::nothrow) Scratch::Line[bytes / sizeof(Scratch::Line) + 1]);
    worker.memory_.bytes[slot] = bytes;
    return lines != nullptr;
  };
  if ((!lines || worker.memory_.bytes[slot] < bytes) && !allocate()) {
    worker.supervisor_.attempt([&] {
      release_pool();
      if (allocate()) return;
      raise_error(PyExc_MemoryError,
                  slot < 3 ? "there is no memory for a team's %lld bytes of scratch"
                           : "there is no memory for %lld bytes of a packed array",
                  static_cast<long long>(bytes));
    });
  }
  return lines.get();
}

int Worker::report_to_python(Context* context, int message, const Word* values, int count) {
  auto& worker = *static_cast<Worker*>(context);
  if (worker.quiet) return 1;
  Supervisor& supervisor = worker.supervisor_;
  supervisor.in_python([&] {
    PyObject* words =
        PyBytes_FromStringAndSize(reinterpret_cast<const char*>(values), count * sizeof(Word));
    PyObject* result = PyObject_CallMethod(supervisor.owner_.ptr(), "report", "iN", message, words);
    Py_XDECREF(result);
    return result != nullptr;
  });
  return supervisor.stopped();
}

}  // namespace pkport::cpu
