// Streams of work that runs only when something waits for it.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <set>
#include <vector>

#include "status.h"

namespace standin {

using Clock = std::chrono::steady_clock;

struct Stream;
struct Task;
using TaskPtr = std::shared_ptr<Task>;
using StreamPtr = std::shared_ptr<Stream>;

// Returns false if it reached the deadline and must be called again.
using Work = std::function<bool(const TaskPtr&, Clock::time_point deadline)>;

// A device and its primary context.
struct Context {
  int ordinal = 0;
  int architecture = 0;
  Word capacity = 0;
  Word taken = 0;
  bool retained = false;
  Status sticky = SUCCESS;
  StreamPtr legacy;
  std::vector<StreamPtr> busy;
  std::set<const Context*> peers;  // whose memory it may reach, but for their pools
};

struct Stream {
  Context* context;
  bool blocking;
  std::deque<TaskPtr> pending;
};

struct Task {
  StreamPtr stream;
  Work work;
  // Ticks of one counter; `finished` is 0 until then.
  Word issued = 0;
  Word finished = 0;
  Clock::time_point finish_time;
  // For each stream, the latest unfinished task that this one follows, directly or not.
  std::vector<TaskPtr> after;

  bool follows(const Task& earlier) const;
};

StreamPtr make_stream(Context& context, bool blocking);
TaskPtr enqueue(const StreamPtr& stream, Work work = {}, const TaskPtr& awaited = {});

// Runs `goal` and what it follows, and nothing else. Returns whether it has finished.
bool run_until(const TaskPtr& goal, Clock::time_point deadline);

// Reports a violation by queued work and makes it the context's sticky error.
void poison(Context& context, const Failure& failure);

}  // namespace standin
