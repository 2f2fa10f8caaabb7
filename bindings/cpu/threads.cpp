#include "threads.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <cctype>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "../views/pages.hpp"

namespace pkport::cpu {
namespace {

// The size of this thread's last region. libgomp keeps those threads, and ends any beyond them.
thread_local int team_size = 1;

// OMP_STACKSIZE is a number and a unit, which is K by default. Zero if it is not set.
size_t configured_stack_bytes() {
  const char* text = std::getenv("OMP_STACKSIZE");
  if (!text && !(text = std::getenv("GOMP_STACKSIZE"))) return 0;
  char* unit;
  size_t number = std::strtoull(text, &unit, 10);
  size_t power = std::string_view("BKMG").find(std::toupper(unit[std::strspn(unit, " \t")]));
  return number << 10 * (power == std::string_view::npos ? 1 : power);
}

// On Linux, a thread counts against the limit on processes for a moment after it is joined.
#ifdef __linux__
pid_t task_id() { return syscall(SYS_gettid); }
bool is_counted(pid_t task) { return syscall(SYS_tgkill, getpid(), task, 0) == 0; }
#else
pid_t task_id() { return 0; }
bool is_counted(pid_t) { return false; }
#endif

// Starts `count` threads like OpenMP's, all alive at once, and ends them. Returns 0 or an errno.
int try_threads(int count) {
  struct Trial {
    std::mutex* gate;
    pthread_t handle;
    pid_t id;
  };
  auto wait_at_gate = [](void* argument) -> void* {
    auto& trial = *static_cast<Trial*>(argument);
    trial.id = task_id();
    std::lock_guard passing(*trial.gate);
    return nullptr;
  };
  std::mutex gate;
  std::vector<Trial> trials(count, {&gate, {}, 0});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (size_t bytes = configured_stack_bytes()) pthread_attr_setstacksize(&attributes, bytes);
  int started = 0, error = 0;
  gate.lock();
  while (started < count && !error) {
    error = pthread_create(&trials[started].handle, &attributes, wait_at_gate, &trials[started]);
    started += !error;
  }
  // The threads' own records and thread-local variables need some memory too.
  if (!error && !can_map((1 << 20) + count * size_t{16 << 10})) error = ENOMEM;
  gate.unlock();
  for (int k = 0; k < started; ++k) {
    pthread_join(trials[k].handle, nullptr);
    while (is_counted(trials[k].id)) sched_yield();
  }
  pthread_attr_destroy(&attributes);
  return error;
}

[[gnu::cold]] void grow_team(int threads) {
  int missing = std::min(threads, omp_get_thread_limit()) - team_size;
  if (missing <= 0) return;
  int error = try_threads(missing);
  if (error && release_pool()) error = try_threads(missing);
  if (error) {
    raise_error(PyExc_RuntimeError,
                "pkport cannot start %d threads: %s. The limit on this process's memory or threads "
                "is too low for them; ask for fewer with pk.set_num_threads or OMP_NUM_THREADS.",
                threads, std::strerror(error));
  }
  // Start them while the GIL keeps other Python threads from taking the room.
#pragma omp parallel num_threads(threads)
  asm volatile("");
}

// The compiler cannot tell us this: conda installs LLVM's library under the name of GNU's.
bool runs_on_llvms_openmp() {
  Dl_info symbol;
  if (!dladdr(reinterpret_cast<void*>(omp_pause_resource_all), &symbol)) return false;
  void* library = dlopen(symbol.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library && dlsym(library, "__kmpc_fork_call");
}

}  // namespace

void start_threads(int threads) {
  // A region inside another starts no threads.
  if (threads == 1 || threads == team_size || omp_in_parallel()) return;
  if (threads > team_size) grow_team(threads);
  team_size = threads;
}

void release_threads_before_forks() {
  pthread_atfork([] { team_size = 1; }, nullptr, nullptr);
  // LLVM's library handles forks itself, and would hang in one if it were paused.
  if (runs_on_llvms_openmp()) return;
  pthread_atfork([] { omp_pause_resource_all(omp_pause_hard); }, nullptr, nullptr);
}

}  // namespace pkport::cpu

// threadpoolctl tells the core from other libraries named `_core` by this symbol.
extern "C" [[gnu::visibility("default")]] void pkport_core() {}
