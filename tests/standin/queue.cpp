#include "queue.h"

#include <algorithm>

namespace standin {
namespace {

Word ticks = 0;

void note(Task& task, const TaskPtr& earlier) {
  if (earlier->finished) return;
  for (TaskPtr& known : task.after) {
    if (known->stream != earlier->stream) continue;
    if (known->issued < earlier->issued) known = earlier;
    return;
  }
  task.after.push_back(earlier);
}

void order_after(Task& task, const TaskPtr& earlier) {
  note(task, earlier);
  for (const TaskPtr& indirect : earlier->after) note(task, indirect);
}

bool is_ready(const Task& task) {
  return std::all_of(task.after.begin(), task.after.end(),
                     [](const TaskPtr& earlier) { return earlier->finished != 0; });
}

void run_first(Stream& stream, Clock::time_point deadline) {
  const TaskPtr task = stream.pending.front();
  Context& context = *stream.context;
  try {
    if (task->work && !context.sticky && !task->work(task, deadline)) return;
  } catch (const Failure& failure) {
    poison(context, failure);
  }
  task->finished = ++ticks;
  task->finish_time = Clock::now();
  task->work = nullptr;
  task->after.clear();
  stream.pending.pop_front();
  if (stream.pending.empty()) {
    context.busy.erase(std::find(context.busy.begin(), context.busy.end(), task->stream));
  }
}

}  // namespace

bool Task::follows(const Task& earlier) const {
  if (earlier.finished && earlier.finished < issued) return true;
  if (earlier.stream == stream) return earlier.issued <= issued;
  return std::any_of(after.begin(), after.end(), [&](const TaskPtr& known) {
    return known->stream == earlier.stream && known->issued >= earlier.issued;
  });
}

StreamPtr make_stream(Context& context, bool blocking) {
  return std::make_shared<Stream>(Stream{&context, blocking, {}});
}

TaskPtr enqueue(const StreamPtr& stream, Work work, const TaskPtr& awaited) {
  Context& context = *stream->context;
  auto task = std::make_shared<Task>();
  task->stream = stream;
  task->work = std::move(work);
  task->issued = ++ticks;
  if (awaited) order_after(*task, awaited);
  for (const StreamPtr& other : context.busy) {
    const bool implicit = (stream == context.legacy && other->blocking) ||
                          (other == context.legacy && stream->blocking);
    if (other == stream || implicit) order_after(*task, other->pending.back());
  }
  if (stream->pending.empty()) context.busy.push_back(stream);
  stream->pending.push_back(task);
  return task;
}

bool run_until(const TaskPtr& goal, Clock::time_point deadline) {
  std::vector<TaskPtr> needed = goal->after;
  needed.push_back(goal);
  while (!goal->finished) {
    for (const TaskPtr& task : needed) {
      if (!task->finished && is_ready(*task->stream->pending.front())) {
        run_first(*task->stream, deadline);
      }
    }
    if (Clock::now() >= deadline) break;
  }
  return goal->finished != 0;
}

void poison(Context& context, const Failure& failure) {
  std::fprintf(stderr, "stand-in: device %d: %s\n", context.ordinal, failure.cause.c_str());
  if (!context.sticky) context.sticky = failure.status;
}

}  // namespace standin
