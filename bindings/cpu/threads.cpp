#include "threads.hpp"

#include <omp.h>
#include <pthread.h>
#include <strings.h>

#include <cctype>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "../dispatch/dispatch.hpp"
#include "../views/pages.hpp"

namespace pkport::cpu {
namespace {

// An idle thread spins only across the gap between two launches in a loop. After that it lets any
// other thread have its core, such as one of BLAS's.
constexpr microseconds idle_spinning(3);
constexpr microseconds shortest_time_slice(300), longest_time_slice(10'000);
constexpr microseconds least_backoff(2000), most_backoff(128'000);

// How long an idle thread stays awake.
microseconds configured_idle_time() {
  const char* policy = std::getenv("OMP_WAIT_POLICY");
  if (policy && !strcasecmp(policy, "passive")) return microseconds(0);
  if (policy && !strcasecmp(policy, "active")) return std::chrono::hours(24 * 365);
  return microseconds(500);
}

// OMP_STACKSIZE is a number and a unit, which is K by default. Zero if it is not set.
size_t configured_stack_bytes() {
  const char* text = std::getenv("OMP_STACKSIZE");
  if (!text && !(text = std::getenv("GOMP_STACKSIZE"))) return 0;
  char* unit;
  size_t number = std::strtoull(text, &unit, 10);
  size_t power = std::string_view("BKMG").find(std::toupper(unit[std::strspn(unit, " \t")]));
  return number << 10 * (power == std::string_view::npos ? 1 : power);
}

const microseconds idle_time = configured_idle_time();
const size_t stack_bytes = configured_stack_bytes();

// Under OMP_PROC_BIND or OMP_PLACES, OpenMP's library has pinned the main thread to the first
// place, which a new thread would inherit.
void bind_to_place([[maybe_unused]] pthread_t handle, [[maybe_unused]] int thread) {
#ifdef __linux__
  if (omp_get_proc_bind() == omp_proc_bind_false || !omp_get_num_places()) return;
  int places = omp_get_num_places(), threads = dispatcher.threads;
  bool spreads = omp_get_proc_bind() == omp_proc_bind_spread && threads < places;
  int place = (spreads ? thread * places / threads : thread) % places;
  std::vector<int> cores(omp_get_place_num_procs(place));
  omp_get_place_proc_ids(place, cores.data());
  cpu_set_t set;
  CPU_ZERO(&set);
  for (int core : cores) CPU_SET(core, &set);
  pthread_setaffinity_np(handle, sizeof set, &set);
#endif
}

// A launch inside another, as from a signal handler or a kernel's `print`, runs on one thread.
thread_local bool is_in_launch = false;

// One thread of a pool. It shares a cache line with the launching thread alone, so a launch has no
// counter for all threads to contend for.
class alignas(128) PoolThread {
 public:
  explicit PoolThread(int number) : number_(number) {}

  // Returns 0 or an errno.
  int start() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (stack_bytes) pthread_attr_setstacksize(&attributes, stack_bytes);
    auto serve = [](void* self) -> void* { return static_cast<PoolThread*>(self)->serve(); };
    int error = pthread_create(&handle_, &attributes, serve, this);
    pthread_attr_destroy(&attributes);
    if (!error) bind_to_place(handle_, number_);
    return error;
  }

  void stop() {
    state_ = State::Stopped;
    wake_if_needed();
    pthread_join(handle_, nullptr);
  }

  void offer(FunctionRef<int> work) {
    work_ = work;
    state_.store(State::Offered, std::memory_order_release);
  }

  // Withdraws the offer if it is still open. False while the thread is at work.
  bool is_finished() {
    State state = state_.load(std::memory_order_acquire);
    return state == State::Idle ||
           (state == State::Offered && state_.compare_exchange_strong(state, State::Idle));
  }

  void wake_if_needed() {
    if (!is_asleep_ || state_ == State::Idle) return;
    std::unique_lock lock(mutex_);
    is_asleep_ = false;
    lock.unlock();
    woken_.notify_one();
  }

  // Waking takes microseconds, so it spreads down a tree whose root is the launching thread.
  static constexpr int fan_out = 4;
  std::atomic<PoolThread*> children[fan_out] = {};

  void wake_children() {
    for (auto& entry : children) {
      if (PoolThread* child = entry.load(std::memory_order_acquire)) child->wake_if_needed();
    }
  }

 private:
  enum class State { Idle, Offered, Working, Stopped };

  void* serve() {
    is_in_launch = true;
    for (;;) {
      wait_for_offer();
      State state = State::Offered;
      if (state_.compare_exchange_strong(state, State::Working)) {
        wake_children();
        work_(number_);
        state_.store(State::Idle, std::memory_order_release);
      } else if (state == State::Stopped) {
        return nullptr;
      }
    }
  }

  // A thread that yields still competes for its core. OpenBLAS's idle threads never yield, and the
  // scheduler then takes the core from them in mid-product to even the score. So once this thread
  // has lost its core during a wait, it sleeps instead of yielding, for a time that doubles while
  // the losses go on.
  void wait_for_offer() {
    auto is_called = [&] { return state_.load(std::memory_order_relaxed) != State::Idle; };
    if (is_contended_) is_contended_ = Clock::now() < contended_until_;
    microseconds limit = is_contended_ ? std::min(idle_spinning, idle_time) : idle_time;
    Clock::duration lost = wait_awake(is_called, idle_spinning, limit) - limit;
    if (lost > shortest_time_slice) {
      Clock::time_point now = Clock::now();
      bool is_repeated = now - lost < contended_until_ + longest_time_slice;
      backoff_ = is_repeated ? std::min(2 * backoff_, most_backoff) : least_backoff;
      contended_until_ = now + backoff_;
      is_contended_ = true;
    }
    if (is_called()) return;
    std::unique_lock lock(mutex_);
    is_asleep_ = true;
    woken_.wait(lock, [&] { return !is_asleep_ || state_ != State::Idle; });
    is_asleep_ = false;
  }

  alignas(128) std::atomic<State> state_{State::Idle};
  FunctionRef<int> work_;
  const int number_;
  alignas(128) std::atomic<bool> is_asleep_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
  pthread_t handle_{};
  alignas(128) bool is_contended_ = false;
  Clock::time_point contended_until_;
  microseconds backoff_ = least_backoff;
};

class ThreadPool {
 public:
  ~ThreadPool() { stop(); }

  int size() const { return threads_.size() + 1; }  // with the launching thread

  // Returns 0, or else an errno, with no threads left.
  int grow(int size) {
    int error = 0, missing = size - this->size();
    threads_.reserve(size);
    while (this->size() < size && !(error = add_thread())) {
    }
    // The threads' thread-local variables need some memory too.
    if (!error && !can_map((1 << 20) + missing * size_t{16 << 10})) error = ENOMEM;
    if (error) stop();
    return error;
  }

  void run(int size, FunctionRef<int> work, FunctionRef<> poll) {
    int others = std::min(size, this->size()) - 1;
    // In this order, a thread that finds its offer finds its children's too.
    for (int k = others - 1; k >= 0; --k) threads_[k]->offer(work);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int k = 0; k < std::min(others, PoolThread::fan_out); ++k) threads_[k]->wake_if_needed();
    work(0);
    int finished = 0;
    auto have_all_finished = [&] {
      while (finished < others && threads_[finished]->is_finished()) ++finished;
      return finished == others;
    };
    wait_for_others(have_all_finished, poll);
  }

  void stop() {
    for (auto& thread : threads_) thread->stop();
    threads_.clear();
  }

  // In a forked child, which has none of the threads.
  void forget() {
    for (auto& thread : threads_) static_cast<void>(thread.release());
    threads_.clear();
  }

 private:
  int add_thread() {
    auto thread = std::make_unique<PoolThread>(size());
    if (int error = thread->start()) return error;
    if (int parent = threads_.size() / PoolThread::fan_out) {
      threads_[parent - 1]->children[threads_.size() % PoolThread::fan_out] = thread.get();
    }
    threads_.push_back(std::move(thread));
    return 0;
  }

  std::vector<std::unique_ptr<PoolThread>> threads_;  // numbered from 1
};

thread_local ThreadPool thread_pool;

[[gnu::cold]] void grow_pool(int threads) {
  threads = std::min(threads, omp_get_thread_limit());
  if (threads <= thread_pool.size()) return;
  int error = thread_pool.grow(threads);
  if (error && release_pool()) error = thread_pool.grow(threads);
  if (error) {
    raise_error(PyExc_RuntimeError,
                "pkport cannot start %d threads: %s. The limit on this process's memory or threads "
                "is too low for them; ask for fewer with pk.set_num_threads or OMP_NUM_THREADS.",
                threads, std::strerror(error));
  }
}

}  // namespace

void start_threads(int threads) {
  if (threads > 1 && !is_in_launch && threads > thread_pool.size()) grow_pool(threads);
}

void run_on_threads(int threads, FunctionRef<int> work, FunctionRef<> poll) {
  if (threads == 1 || is_in_launch) return work(0);
  ScopedValue in_launch(is_in_launch, true);
  thread_pool.run(threads, work, poll);
}

void for_each_piece(int threads, int pieces, FunctionRef<int> work) {
  threads = std::min(threads, pieces);
  std::vector<std::atomic<bool>> is_claimed(pieces);
  auto take_part = [&](int thread) {
    for (int k = 0, first = i64{pieces} * thread / threads; k < pieces; ++k) {
      int piece = (first + k) % pieces;
      if (!is_claimed[piece] && !is_claimed[piece].exchange(true)) work(piece);
    }
  };
  run_on_threads(threads, take_part, [] {});
}

void release_threads_before_forks() {
  // Python warns of a fork in a process that has other threads.
  auto before = [] {
    if (!is_in_launch) thread_pool.stop();
  };
  pthread_atfork(before, nullptr, [] { thread_pool.forget(); });
}

}  // namespace pkport::cpu

// threadpoolctl tells the core from other libraries named `_core` by this symbol.
extern "C" [[gnu::visibility("default")]] void pkport_core() {}
