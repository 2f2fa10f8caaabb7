// The calls that a fused function has recorded and not yet run, and the barrier that runs them
// before anyone touches their memory. The GIL guards all of it.
#pragma once

#include <deque>
#include <thread>
#include <unordered_map>

#include "deferred.hpp"

namespace pkport {

using Key = std::vector<i64>;

struct KeyHash {
  size_t operator()(const Key& key) const;
};

// What one function does with arrays of certain layouts: an `Operation` of
// pkport/graph/operations.py, where each field is described.
struct Operation {
  struct Result {
    int source;  // an operand, or for ~k, the k-th buffer that the call makes
    std::shared_ptr<const ArrayLayout> layout;  // null for the very object that the operand is
    i64 offset;
    bool is_element, is_owner, is_atomic;
    py::object attributes;
  };

  i64 serial;
  py::object description;             // None if the call cannot be recorded
  std::vector<py::object> key_parts;  // keeps alive the objects whose addresses are in its key
  std::vector<char> writes;
  std::vector<py::object> converters;
  std::vector<double> constant_exponents;
  size_t new_buffers = 0;
  std::vector<Result> results;
  py::object finish;
  bool has_steps = false, may_fault = false;
};

struct QueuedCall {
  std::shared_ptr<Operation> operation;
  std::vector<Deferred> operands;
  std::vector<py::object> numbers;
  std::vector<std::shared_ptr<LazyBuffer>> new_buffers;
};

class CallQueue : public std::enable_shared_from_this<CallQueue> {
 public:
  // Set for Tensors, whose values never change and whose faults are raised when they are read.
  bool is_pure = false;
  PyTypeObject* view_class = nullptr;  // for the Views made while it is open, unless null
  py::object observer;                 // null, or a `Rehearsal` of pkport/graph/rehearsal.py

  // Adds a call, and runs the queue at once if Python could otherwise change or see its operands
  // unnoticed.
  void push(QueuedCall call);

  // The caller vouches that nothing will use the aliases that this array's memory has now.
  void trust(py::handle array);
  void distrust_gpu_memory(PyObject* array);

  // Memory that only the queue keeps alive. Too much of it makes the queue run.
  void note_garbage(i64 bytes) { garbage_ += bytes; }

  bool conflicts(const ByteRange& extent, bool writes) const;

  // Runs all that is queued, from any thread.
  void flush() { run(0); }

  // Flushes, unless Ctrl-C ended the recording and the calls can safely wait for their next use.
  void close(bool was_interrupted);

  py::list plans();  // those that `flush` would run
  void drop();       // forgets the calls, unless another thread is running them

  void forget_other_thread();  // in a forked child

 private:
  struct Segment;
  struct Snapshot {
    ByteRange extent;
    std::shared_ptr<LazyBuffer> copy;
  };

  bool is_exposed(const LazyBuffer& buffer);
  void take_snapshot(Deferred& operand);
  std::vector<size_t> ends() const;
  Segment segment(size_t begin, size_t end) const;
  void wait_for_other_runner();
  void run(size_t keep);
  void run_segment(const Segment& segment, size_t count, bool& may_repeat);
  void pop(size_t count);
  void fail();

  std::deque<QueuedCall> calls_;
  std::thread::id runner_, owner_ = std::this_thread::get_id();
  bool failed_elsewhere_ = false;  // another thread got the exception that dropped some calls
  i64 garbage_ = 0;
  bool relies_on_trust_ = false;
  std::unordered_map<PyObject*, i64> trusted_;  // the aliases that each root may have
  std::vector<Snapshot> snapshots_;             // the latest few
};

// The queue that takes this thread's calls, or null.
inline thread_local CallQueue* current_queue = nullptr;

// How many queues are open, plus how many hold calls, plus how many non-blocking runs are going.
// While it is 0, nothing else here need be looked at.
inline int pending_work = 0;

// Sends this thread's calls to a queue for a scope.
class OpenQueue {
 public:
  explicit OpenQueue(CallQueue& queue) : current_(current_queue, &queue) { ++pending_work; }
  ~OpenQueue() { --pending_work; }

 private:
  ScopedValue<CallQueue*> current_;
};

// Whether a copy of the operand costs no more than about a launch.
bool fits_snapshot(const Deferred& operand);

// Finishes the queued calls and non-blocking runs that write this memory or, if `writes`, read it.
void wait_for_array(const ArrayRef& array, bool writes);

// Runs the call that makes the buffer, or throws if that was dropped.
void compute(LazyBuffer& buffer);

}  // namespace pkport
