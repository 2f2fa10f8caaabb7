// The part of Gpu that waits for kernels, and hands what they reported to Python.
#include <sched.h>

#include <chrono>

#include "device.hpp"

namespace pkport::cuda {
namespace {

using namespace std::chrono_literals;
using SteadyClock = std::chrono::steady_clock;

constexpr size_t print_words = size_t{1} << 20;  // PK_PRINT_WORDS in templates/cuda.h
constexpr size_t most_sites = 4096;

// For each device, its count of faults when this thread first gave it work that it has not yet
// waited for; else -1.
i64& faults_before_my_work(int device) {
  thread_local std::vector<i64> counts;
  if (counts.size() <= static_cast<size_t>(device)) counts.resize(device + 1, -1);
  return counts[device];
}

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
  ++launches_;
  if (i64& seen = faults_before_my_work(number); seen < 0) seen = faults_;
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
  for (size_t k = sites_.size(); k-- && k + 32 >= sites_.size();) {
    if (sites_[k].reporter.is(reporter) && sites_[k].label.is(label)) return k;
  }
  if (sites_.size() >= most_sites) wait();
  sites_.push_back({borrow(reporter), borrow(label)});
  return sites_.size() - 1;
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
  std::make_tuple(std::exchange(sites_, {}), std::exchange(held_, {}),
                  std::exchange(newly_held_, {}));
}

void Gpu::wait(Handle stream) {
  Current current(context);
  i64 launches = launches_;
  poll(stream);
  if (mailbox_->attention) {
    poll(legacy_stream);
    deliver_records(true);
  } else if (stream == legacy_stream && launches == launches_) {
    forget_finished_work();
  }
  i64& seen = faults_before_my_work(number);
  bool was_skipped = seen >= 0 && seen != faults_;
  if (was_skipped || stream == legacy_stream) seen = -1;
  if (was_skipped) {
    raise_error(PyExc_RuntimeError,
                "GPU %d may have skipped this thread's launches: another thread's launch faulted "
                "there, or was interrupted",
                number);
  }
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
    ++faults_;
    faults_before_my_work(number) = -1;
  }
  bool lost_prints = mailbox_->lost_prints;
  mailbox_->attention = mailbox_->cancel = mailbox_->lost_prints = 0;
  check(driver().cuMemsetD8Async(status, 0, 16, legacy_stream), "clear a fault");

  std::vector<LaunchSource> sites = std::exchange(sites_, {});
  forget_finished_work();
  for (const Word* record = records.data(); record < records.data() + records.size();
       record += 3 + record[2]) {
    Word place = record[0] - 1;
    py::object step;
    if (place >= family_size) {
      py::int_ family(place / family_size);
      step = py::int_(place % family_size);
      auto is_family = [&](const LaunchSource& site) { return family.equal(site.label); };
      place = std::find_if(sites.begin(), sites.end(), is_family) - sites.begin();
    }
    const LaunchSource& site = sites.at(place);
    py::bytes values(reinterpret_cast<const char*>(record + 3), record[2] * sizeof(Word));
    site.reporter.attr("report")(number, step ? step : site.label, record[1], values);
  }
  if (lost_prints && raise_fault) {
    raise_error(PyExc_RuntimeError,
                "kernels printed more than 8 MiB of values since the last wait, and the rest is "
                "lost. Their results are whole. Print less, or call pk.fence() more often.");
  }
}

}  // namespace pkport::cuda
