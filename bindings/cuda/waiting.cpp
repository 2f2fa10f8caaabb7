// The part of Gpu that waits for kernels, and hands what they reported to Python.
#include <sched.h>

#include <chrono>

#include "device.hpp"

namespace pkport::cuda {
namespace {

using namespace std::chrono_literals;
using SteadyClock = std::chrono::steady_clock;

constexpr size_t print_words = size_t{1} << 20;  // PK_PRINT_WORDS in templates/cuda.h

// The driver's own waits ignore Ctrl-C.
Result query_for(Handle event, SteadyClock::duration patience, bool is_eager) {
  const Driver& cu = driver();
  WithoutGil released;
  for (auto end = SteadyClock::now() + patience;; is_eager ? sched_yield() : usleep(100)) {
    Result result = cu.cuEventQuery(event);
    if (result != NotReady || SteadyClock::now() > end) return result;
  }
}

}  // namespace

void Gpu::after_work(Handle stream) {
  log_.note_launch();
  if (stream == legacy_stream) return;
  for (auto& [other, older] : unjoined_) {
    if (other == stream && stream != per_thread_stream) {
      // The handle may have passed to a new stream, while the old one's work is still running.
      check(driver().cuStreamWaitEvent(stream, older, 0), "order two streams");
      return check(driver().cuEventRecord(older, stream), "record an event on a stream");
    }
  }
  unjoined_.emplace_back(stream, record(stream));
}

Word Gpu::site(py::handle reporter, py::handle label) {
  if (log_.is_full()) wait();
  return log_.site(reporter, label);
}

void Gpu::enable_prints() {
  if (prints_) return;
  Current current(context);
  Address address;
  // A record of zeros always follows the last one.
  prints_ = static_cast<Word*>(map_host_memory((print_words + 1) * sizeof(Word), address));
  finish_copy(
      driver().cuMemcpyHtoDAsync(status + 24, Address(&address), sizeof address, legacy_stream));
}

void Gpu::poll(Handle stream) {
  if (stream == legacy_stream) join_streams();
  Result result = driver().cuStreamQuery(stream);
  if (result != NotReady) return check(result, "finish its work");
  // Only the work so far counts: other threads may never leave the stream idle.
  Handle event = record(stream);
  for (bool is_first = true; result == NotReady; is_first = false) {
    if (!is_first && PyErr_CheckSignals()) {
      py::error_already_set interruption;
      spare_events_.push_back(event);
      abandon_work();
      throw interruption;
    }
    result = query_for(event, 50ms, is_first);
  }
  spare_events_.push_back(event);
  check(result, "finish its work");
}

// Long loops look at `cancel`, and stop as at a fault. If the queue is too long to drain here, the
// next wait reports any that did.
void Gpu::abandon_work() {
  Current current(context);
  mailbox_->cancel = mailbox_->attention = 1;
  join_streams();
  Handle event = record(legacy_stream);
  Result result = query_for(event, 500ms, false);
  spare_events_.push_back(event);
  if (result == Success) deliver_records(false);
}

void Gpu::forget_finished_work() {
  // A pool gives memory back only when a stream is synchronised, and a query does not count.
  if (std::exchange(has_released_, false)) {
    check(driver().cuStreamSynchronize(legacy_stream), "finish its work");
  }
  for (const Held& held : held_) spare_events_.push_back(held.event);
  newly_held_bytes_ = 0;
  // Dropping these can run Python, which must find all three empty.
  auto dropped =
      std::make_tuple(log_.take_sites(), std::exchange(held_, {}), std::exchange(newly_held_, {}));
}

void Gpu::wait(Handle stream) {
  Current current(context);
  i64 launches = log_.launches();
  poll(stream);
  if (mailbox_->attention) {
    poll(legacy_stream);
    deliver_records(true);
  } else if (stream == legacy_stream && launches == log_.launches()) {
    forget_finished_work();
  }
  log_.finish_wait(stream == legacy_stream);
}

void Gpu::deliver_records(bool raise_fault) {
  // With the GIL held, nothing new is launched, and what other threads have queued is soon done.
  join_streams();
  check(driver().cuStreamSynchronize(legacy_stream), "finish its work");
  std::vector<Word> records;
  if (prints_) {
    Word* end = prints_;
    while (*end) end += 3 + end[2];
    records.assign(prints_, end);
    std::fill(prints_, end, 0);
  }
  if (Word* fault = mailbox_->fault; *fault) {
    if (raise_fault) records.insert(records.end(), fault, fault + 3 + fault[2]);
    *fault = 0;
    log_.note_fault();
  }
  bool lost_prints = mailbox_->lost_prints;
  mailbox_->attention = mailbox_->cancel = mailbox_->lost_prints = 0;
  check(driver().cuMemsetD8Async(status, 0, 16, legacy_stream), "clear a fault");

  auto sites = log_.take_sites();
  forget_finished_work();
  log_.deliver(sites, records, lost_prints && raise_fault);
}

}  // namespace pkport::cuda
