// The part of Gpu that waits for kernels, and hands what they reported to Python.
#include <sched.h>

#include <chrono>
#include <future>
#include <thread>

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

Word Gpu::site(py::handle reporter, py::handle label) {
  if (log_.is_full()) wait();
  return log_.site(reporter, label);
}

void Gpu::enable_prints() {
  if (prints_) return;
  Current current(context);
  RelaxedCapture relaxed;
  Address address;
  // A record of zeros always follows the last one.
  void* memory = map_host_memory((print_words + 1) * sizeof(Word), address);
  write_status(24, &address, sizeof address);
  prints_ = static_cast<Word*>(memory);
}

void Gpu::poll_until(const std::function<Result(bool)>& query) {
  Result result = query(true);
  for (; result == NotReady; result = query(false)) {
    if (!PyErr_CheckSignals()) continue;
    py::error_already_set interruption;
    abandon_work();
    throw interruption;
  }
  check(result, "finish its work");
}

void Gpu::poll(Handle stream) {
  Handle event = 0;
  submit([&] {
    if (stream == legacy_stream) streams.join();
    Result result = driver().cuStreamQuery(stream);
    if (result != NotReady) return require(result, "finish its work");
    // Only the work so far counts: other threads may never leave the stream idle.
    event = streams.record(stream);
  });
  if (!event) return;
  auto recycle = [this](Handle* used) { streams.recycle(*used); };
  std::unique_ptr<Handle, decltype(recycle)> recycled(&event, recycle);
  poll_until([&](bool is_first) { return query_for(event, 50ms, is_first); });
}

// Waits for other libraries' streams too. A context cannot be queried, so a thread does the
// waiting.
void Gpu::poll_context() {
  std::packaged_task<Result()> synchronize([&cu = driver(), context = context] {
    Handle popped;
    if (Result result = cu.cuCtxPushCurrent(context)) return result;
    Result result = cu.cuCtxSynchronize();
    cu.cuCtxPopCurrent(&popped);
    return result;
  });
  std::future<Result> outcome = synchronize.get_future();
  std::thread(std::move(synchronize)).detach();
  poll_until([&](bool) {
    WithoutGil released;
    return outcome.wait_for(50ms) == std::future_status::ready ? outcome.get() : NotReady;
  });
}

// Long loops look at `cancel`, and stop as at a fault. If the queue is too long to drain here, the
// next wait reports any that did.
void Gpu::abandon_work() {
  Current current(context);
  mailbox_->cancel = mailbox_->attention = 1;
  Handle event{};
  submit([&] {
    streams.join();
    event = streams.record(legacy_stream);
  });
  Result result = query_for(event, 500ms, false);
  streams.recycle(event);
  if (result == Success) deliver_records(false);
}

void Gpu::forget_finished_work() {
  for (const Held& held : held_) streams.recycle(held.event);
  newly_held_bytes_ = 0;
  may_fault_ = false;
  // Dropping these can run Python, which must find all three empty.
  auto dropped =
      std::make_tuple(log_.take_sites(), std::exchange(held_, {}), std::exchange(newly_held_, {}));
}

void Gpu::wait(Handle stream) {
  Current current(context);
  if (is_captured(stream)) {
    raise_error("CudaError",
                "a stream is being captured, so it cannot be waited for. Wait after the capture.");
  }
  captured_.drop_destroyed(mailbox_->attention);
  i64 launches = log_.launches();
  auto is_idle = [&] {
    return stream == legacy_stream && launches == log_.launches() && !submitting_;
  };
  poll(stream);
  if (stream == legacy_stream && !(retired_.empty() && captured_.empty())) {
    free_retired_after([&] { poll_context(); });
  }
  // A pool gives memory back only when a stream is synchronised, and a query does not count.
  if (is_idle() && std::exchange(has_released_, false)) {
    without_gil([] { require(driver().cuStreamSynchronize(legacy_stream), "finish its work"); });
  }
  if (mailbox_->attention) {
    poll(legacy_stream);
    deliver_records(true);
  } else if (is_idle()) {
    forget_finished_work();
  }
  log_.finish_wait(stream == legacy_stream);
}

void Gpu::deliver_records(bool raise_fault) {
  const Driver& cu = driver();
  // No kernel may run while the records are taken. So let the launches that are under way return,
  // while later ones keep the GIL. What other threads have queued is then soon done.
  Counted draining(draining_);
  while (submitting_) without_gil([] { usleep(100); });
  submit([&] {
    streams.join();
    require(captured_.empty() ? cu.cuStreamSynchronize(legacy_stream) : cu.cuCtxSynchronize(),
            "finish its work");
  });
  gpu::Records prints, fault;
  if (prints_) {
    Word* end = prints_;
    while (*end) end += 3 + end[2];
    prints.assign(prints_, end);
    std::fill(prints_, end, 0);
  }
  if (Word* record = mailbox_->fault; *record) {
    if (raise_fault) fault.assign(record, record + 3 + record[2]);
    *record = 0;
    log_.note_fault();
  }
  bool lost_prints = mailbox_->lost_prints;
  mailbox_->attention = mailbox_->cancel = mailbox_->lost_prints = 0;
  // A captured graph's next replay may be on any stream, so this must be done before it.
  check(cu.cuMemsetD8Async(status, 0, 16, legacy_stream), "clear a fault");
  check(cu.cuStreamSynchronize(legacy_stream), "clear a fault");

  auto sites = log_.take_sites();
  captured_.append_sites(sites);
  forget_finished_work();
  log_.deliver(sites, prints, fault, lost_prints && raise_fault);
}

}  // namespace pkport::cuda
