#include "streams.hpp"

namespace pkport::cuda {

Stream::Stream(Handle context) {
  constexpr unsigned non_blocking = 1;
  Current current(context);
  check(driver().cuStreamCreate(&handle, non_blocking), "make a stream");
}

Stream::~Stream() {
  if (!is_inherited()) driver().cuStreamDestroy(handle);
}

Handle StreamOrder::record(Handle stream) {
  constexpr unsigned without_timing = 2;
  Handle event = 0;
  if (std::lock_guard lock(spare_mutex_); !spare_events_.empty()) {
    event = spare_events_.back();
    spare_events_.pop_back();
  }
  if (!event) require(driver().cuEventCreate(&event, without_timing), "make an event");
  Result result = driver().cuEventRecord(event, stream);
  if (result != Success) recycle(event);
  require(result, "record an event on a stream");
  return event;
}

void StreamOrder::recycle(Handle event) {
  std::lock_guard lock(spare_mutex_);
  spare_events_.push_back(event);
}

void StreamOrder::order(Handle first, Handle second) {
  if (first == second) return;
  Handle event = record(first);
  Result result = driver().cuStreamWaitEvent(second, event, 0);
  recycle(event);
  require(result, "order two streams");
}

void StreamOrder::join() {
  std::lock_guard lock(mutex_);
  for (; !unjoined_.empty(); unjoined_.pop_back()) {
    Handle event = unjoined_.back().second;
    require(driver().cuStreamWaitEvent(legacy_stream, event, 0), "order two streams");
    recycle(event);
  }
}

void StreamOrder::before_work(Handle stream) {
  // Each thread has a per-thread stream of its own, so those events cannot replace each other.
  if (std::lock_guard lock(mutex_); stream == legacy_stream || unjoined_.size() > 256) join();
  order(legacy_stream, stream);
}

void StreamOrder::after_work(Handle stream) {
  if (stream == legacy_stream) return;
  std::lock_guard lock(mutex_);
  for (auto& [other, older] : unjoined_) {
    if (other == stream && stream != per_thread_stream) {
      // The handle may have passed to a new stream, while the old one's work is still running.
      require(driver().cuStreamWaitEvent(stream, older, 0), "order two streams");
      return require(driver().cuEventRecord(older, stream), "record an event on a stream");
    }
  }
  unjoined_.emplace_back(stream, record(stream));
}

}  // namespace pkport::cuda
