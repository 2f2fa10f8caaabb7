// Lets a launch on one thread make its atomics plain updates, while no other launch could tell.
//
// Every launch with explicit atomics is listed while it runs. One that finds no other on the memory
// that it writes may have sole use of it. A newcomer asks for it back, and waits for the tile's
// end.
#pragma once

#include <pthread.h>

#include <mutex>
#include <thread>

#include "../dispatch/reads.hpp"
#include "supervisor.hpp"

namespace pkport::cpu {

class SoleUse {
 public:
  explicit SoleUse(const Packed& packed) : packed_(packed) {}
  SoleUse(const SoleUse&) = delete;
  ~SoleUse() { leave(); }

  // Returns once no other thread has sole use, or the launch must stop.
  void enter(Worker& worker, bool wants_it) {
    {
      std::lock_guard guard(running().mutex);
      bool is_shared = false;
      for (SoleUse* other : running().launches) {
        if (overlaps(*other)) is_shared = other->is_asked_back_ = true;
      }
      running().launches.push_back(this);
      thread_ = std::this_thread::get_id();
      is_listed_ = true;
      is_asked_back_.store(false, std::memory_order_relaxed);
      is_held_.store(wants_it && !is_shared, std::memory_order_relaxed);
      if (!is_shared) return;
    }
    std::optional<WithoutGil> released;  // the holder may need it to finish its tile
    if (PyGILState_Check()) released.emplace();
    worker.wait_until([&] { return worker.is_stopped() || !is_held_elsewhere(); });
  }

  // The holder calls this before each tile. Once it is false, it stays so for the run.
  bool keep() {
    if (!is_held_.load(std::memory_order_relaxed)) return false;
    if (!is_asked_back_.load(std::memory_order_relaxed)) return true;
    return is_held_ = false;
  }

  void leave() {
    if (!std::exchange(is_listed_, false)) return;
    std::lock_guard guard(running().mutex);
    is_held_.store(false, std::memory_order_relaxed);
    auto& launches = running().launches;
    launches.erase(std::remove(launches.begin(), launches.end(), this), launches.end());
  }

 private:
  struct Running {
    std::mutex mutex;
    std::vector<SoleUse*> launches;
  };

  // It is never destroyed, since a daemon thread may be in a launch at exit.
  static Running& running() {
    static Running& instance = *[] {
      auto in_child = [] {
        running().launches.clear();
        running().mutex.unlock();
      };
      pthread_atfork([] { running().mutex.lock(); }, [] { running().mutex.unlock(); }, in_child);
      return new Running;
    }();
    return instance;
  }

  bool overlaps(const SoleUse& other) const {
    for (const Packed::Span& a : packed_.spans) {
      for (const Packed::Span& b : other.packed_.spans) {
        if (a.written && b.written && a.low < b.high && b.low < a.high) return true;
      }
    }
    return false;
  }

  // A launch on this same thread stands still, in a print or a signal handler.
  bool is_held_elsewhere() const {
    std::lock_guard guard(running().mutex);
    const auto& launches = running().launches;
    return std::any_of(launches.begin(), launches.end(), [&](const SoleUse* other) {
      return other->is_held_ && other->thread_ != thread_ && overlaps(*other);
    });
  }

  const Packed& packed_;
  std::thread::id thread_;
  bool is_listed_ = false;
  std::atomic<bool> is_held_{false}, is_asked_back_{false};
};

}  // namespace pkport::cpu
