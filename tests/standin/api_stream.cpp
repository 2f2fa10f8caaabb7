// Entry points for streams and events, and the ways to wait.
#include <thread>

#include "graph.h"

namespace standin {
namespace {

constexpr Handle kLegacy = 1, kPerThread = 2;
constexpr unsigned kNonBlocking = 1, kDisableTiming = 2;
constexpr std::chrono::milliseconds kSlice{20};

// The lock is not fair, so a caller in a loop must stand aside for others to get it.
void let_others_in() {
  driver().lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(50));
  driver().lock.lock();
}

void trim_pools(const Context& context) {
  for (auto& [handle, pool] : driver().pools) {
    if (pool.context == &context) pool.trim(pool.release_threshold);
  }
}

void poll(TaskPtr task) {
  const bool finished = run_until(task, Clock::now() + kSlice);
  healthy(*task->stream->context);
  if (finished) return;
  let_others_in();
  throw Failure{NOT_READY, ""};
}

// The legacy stream is done only when the blocking streams before it are. Null if nothing is left.
TaskPtr tail_of(const StreamPtr& stream) {
  const Context& context = *stream->context;
  if (stream != context.legacy) return stream->pending.empty() ? nullptr : stream->pending.back();
  for (const StreamPtr& other : context.busy) {
    if (!other->blocking || other == stream) continue;
    if (stream->pending.empty() || !stream->pending.back()->follows(*other->pending.back())) {
      return enqueue(stream);
    }
  }
  return stream->pending.empty() ? nullptr : stream->pending.back();
}

// For a call that asks about the event's work.
Event& resolve_event(Handle handle) {
  Event& event = resolve(driver().events, handle);
  forbid_in_capture(event);
  healthy(*event.context);
  return event;
}

}  // namespace

StreamPtr find_stream(Handle handle) {
  if (handle <= kLegacy) return current_context().legacy;
  if (handle == kPerThread) {
    thread_local std::map<Context*, StreamPtr> per_thread;
    Context& context = current_context();
    StreamPtr& stream = per_thread[&context];
    if (!stream) stream = make_stream(context, true);
    return stream;
  }
  const StreamPtr& stream = resolve(driver().streams, handle);
  healthy(*stream->context);
  return stream;
}

StreamPtr resolve_stream(Handle handle) {
  const StreamPtr stream = find_stream(handle);
  forbid_in_capture(stream);
  return stream;
}

void wait_for(TaskPtr task) {
  while (!run_until(task, Clock::now() + kSlice)) let_others_in();
  healthy(*task->stream->context);
}

void synchronize(Context& context) {
  // One task that follows every stream, so that kernels which wait for each other all get turns.
  const StreamPtr all = make_stream(context, false);
  TaskPtr last = enqueue(all);
  for (const StreamPtr& stream : std::vector(context.busy))
    last = enqueue(all, {}, stream->pending.back());
  wait_for(last);
  trim_pools(context);
}

STANDIN_API Status cuStreamCreate(Handle* stream, unsigned flags) {
  return serve(__func__, [&] {
    require(flags <= kNonBlocking, INVALID_VALUE, "unknown flags");
    output(stream) = add_handle(driver().streams, make_stream(current_context(), !flags));
  });
}

STANDIN_API Status cuStreamDestroy_v2(Handle stream) {
  return serve(__func__, [&] {
    resolve(driver().streams, stream);
    driver().streams.erase(stream);
  });
}

STANDIN_API Status cuStreamGetCtx(Handle stream, Context** context) {
  return serve(__func__, [&] { output(context) = find_stream(stream)->context; });
}

STANDIN_API Status cuStreamSynchronize(Handle handle) {
  return serve(__func__, [&] {
    const StreamPtr stream = resolve_stream(handle);
    if (const TaskPtr tail = tail_of(stream)) wait_for(tail);
    trim_pools(*stream->context);
  });
}

STANDIN_API Status cuStreamQuery(Handle stream) {
  return serve(__func__, [&] {
    if (const TaskPtr tail = tail_of(resolve_stream(stream))) poll(tail);
  });
}

STANDIN_API Status cuStreamWaitEvent(Handle stream_handle, Handle event_handle, unsigned flags) {
  return serve(__func__, [&] {
    require(flags == 0, INVALID_VALUE, "unknown flags");
    const StreamPtr stream = find_stream(stream_handle);
    const Event& event = resolve(driver().events, event_handle);
    if (event.capture || capture_of(stream)) return wait_in_capture(stream, event);
    enqueue(resolve_stream(stream_handle), {}, event.record);
  });
}

STANDIN_API Status cuEventCreate(Handle* event, unsigned flags) {
  return serve(__func__, [&] {
    require(flags < 4, INVALID_VALUE, "unknown flags");
    output(event) =
        add_handle(driver().events, Event{&current_context(), !(flags & kDisableTiming), {}});
  });
}

STANDIN_API Status cuEventRecord(Handle event_handle, Handle stream_handle) {
  return serve(__func__, [&] {
    Event& event = resolve(driver().events, event_handle);
    const StreamPtr stream = find_stream(stream_handle);
    require(event.context == stream->context, INVALID_HANDLE,
            "the event and the stream belong to different contexts");
    if (capture_of(stream)) return record_in_capture(event, stream);
    event.record = enqueue(resolve_stream(stream_handle));
    event.capture = nullptr;
  });
}

STANDIN_API Status cuEventQuery(Handle event) {
  return serve(__func__, [&] {
    if (const TaskPtr record = resolve_event(event).record) poll(record);
  });
}

STANDIN_API Status cuEventSynchronize(Handle event) {
  return serve(__func__, [&] {
    const TaskPtr record = resolve_event(event).record;
    if (!record) return;
    wait_for(record);
    trim_pools(*record->stream->context);
  });
}

STANDIN_API Status cuEventElapsedTime_v2(float* milliseconds, Handle first, Handle second) {
  return serve(__func__, [&] {
    const Event &start = resolve_event(first), &end = resolve_event(second);
    require(start.timed && end.timed && start.record && end.record && start.context == end.context,
            INVALID_HANDLE, "both events must be timed, recorded and of one context");
    require(start.record->finished && end.record->finished, NOT_READY);
    const auto elapsed = end.record->finish_time - start.record->finish_time;
    output(milliseconds) = std::chrono::duration<float, std::milli>(elapsed).count();
  });
}

STANDIN_API Status cuEventDestroy_v2(Handle event) {
  return serve(__func__, [&] {
    resolve(driver().events, event);
    driver().events.erase(event);
  });
}

}  // namespace standin
