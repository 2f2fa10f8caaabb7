#include "queue.hpp"

#include <chrono>
#include <cstring>

#include "../dispatch/dispatch.hpp"
#include "../views/aliases.hpp"
#include "../views/small.hpp"
#include "../views/view.hpp"
#include "segments.hpp"

namespace pkport {

namespace {

// A full queue keeps its latest calls, so that a loop's last passes are still seen as a loop.
constexpr size_t most_calls = 2048, kept_calls = 768;
constexpr i64 most_garbage = 64 << 20;
constexpr i64 largest_snapshot = 64 << 10;
constexpr size_t most_snapshots = 16, most_plans = 1024;

struct BackgroundRun {
  std::vector<ByteRange> extents;
  py::object task;  // of pkport/runtime/background.py
};

auto& busy_queues = *new std::vector<std::shared_ptr<CallQueue>>;
auto& background_runs = *new std::vector<BackgroundRun>;
auto& plans_by_structure = *new std::unordered_map<Key, py::object, KeyHash>;
PyObject *make_plan = nullptr, *compile_plans = nullptr;

// Set while this thread runs a queue. Its conflicts were settled when each call was recorded.
thread_local bool is_running_queue = false;

// For a scope, this thread's calls run at once and wait for nothing.
struct WithoutQueue {
  ScopedValue<CallQueue*> no_queue{current_queue, nullptr};
  ScopedValue<PyObject*> no_recorder{recorder, nullptr};
  ScopedValue<bool> is_running{is_running_queue, true};
};

void wait_for_range(const ByteRange& extent, bool writes, const CallQueue* except) {
  // Both lists may change while this waits.
  for (const auto& queue : std::vector(busy_queues)) {
    if (queue.get() != except && queue->conflicts(extent, writes)) queue->flush();
  }
  std::vector<py::object> tasks;
  for (const BackgroundRun& run : background_runs) {
    auto overlaps = [&](const ByteRange& used) { return used.overlaps(extent); };
    if (std::any_of(run.extents.begin(), run.extents.end(), overlaps)) tasks.push_back(run.task);
  }
  for (const py::object& task : tasks) task.attr("wait")();
}

void save(py::object observer, py::handle array) {
  WithoutQueue unobserved;
  observer.attr("save")(array);
}

py::object settled(PyObject* array) {
  if (pending_work) find_array(array);
  return borrow(array);
}

}  // namespace

bool fits_snapshot(const Deferred& operand) {
  ByteRange extent = operand.extent();
  return operand.layout->device == on_host && extent.high - extent.low <= largest_snapshot;
}

size_t KeyHash::operator()(const Key& key) const {
  size_t hash = key.size();
  for (i64 word : key) hash = ((hash << 5 | hash >> 59) ^ word) * 0x9e3779b97f4a7c15;
  return hash;
}

// Consecutive calls, as a plan sees them.
struct CallQueue::Segment {
  std::vector<const Deferred*> inputs;  // the distinct arrays that come from outside it
  std::vector<LazyBuffer*> outputs;     // the buffers that it makes and that are used afterwards
  bool writes_inputs = false, is_new = false;
  py::object plan;
};

bool CallQueue::is_exposed(const LazyBuffer& buffer) {
  if (is_pure || !buffer.memory()) return false;
  i64 count = aliases::count(buffer.memory());
  if (!count) return false;
  auto allowed = trusted_.find(aliases::root_of(buffer.memory()));
  return allowed == trusted_.end() || count > allowed->second;
}

void CallQueue::trust(py::handle array) {
  std::optional<Deferred> part = as_deferred(array.ptr());
  if (PyObject* memory = part ? part->buffer->memory() : nullptr) {
    trusted_[aliases::root_of(memory)] = aliases::count(memory);
  }
}

void CallQueue::distrust_gpu_memory(PyObject* array) { trusted_.erase(aliases::root_of(array)); }

void CallQueue::take_snapshot(Deferred& operand) {
  ByteRange extent = operand.extent();
  size_t bytes = extent.high - extent.low;
  auto is_current = [&](const Snapshot& earlier) {
    return earlier.extent.low == extent.low && earlier.extent.high == extent.high &&
           !std::memcmp(earlier.copy->address(), extent.low, bytes);
  };
  auto snapshot = std::find_if(snapshots_.begin(), snapshots_.end(), is_current);
  if (snapshot == snapshots_.end()) {
    py::array_t<std::uint8_t> copy(bytes);
    std::memcpy(copy.mutable_data(), extent.low, bytes);
    if (snapshots_.size() == most_snapshots) snapshots_.erase(snapshots_.begin());
    snapshot = snapshots_.insert(snapshots_.end(), {extent, std::make_shared<LazyBuffer>(copy)});
    note_garbage(bytes);
  }
  operand = {snapshot->copy, operand.layout, operand.address() - extent.low};
}

void CallQueue::push(QueuedCall call) {
  const std::vector<char>& writes = call.operation->writes;
  bool runs_now = false;
  for (size_t k = 0; k < writes.size(); ++k) {
    const Deferred& operand = call.operands[k];
    LazyBuffer& buffer = *operand.buffer;
    if (buffer.maker == this) continue;
    compute(buffer);
    if (busy_queues.size() > !calls_.empty() || !background_runs.empty()) {
      wait_for_range(operand.extent(), writes[k], this);
    }
    if (writes[k] && observer) save(observer, operand.to_array());
    runs_now |= writes[k] && !is_pure && aliases::count(buffer.memory());
  }
  for (size_t k = 0; k < writes.size() && !runs_now; ++k) {
    Deferred& operand = call.operands[k];
    if (!is_exposed(*operand.buffer)) continue;
    ByteRange extent = operand.extent();
    // Memory may have gained its alias in another thread, after a write to it was queued.
    runs_now = !fits_snapshot(operand) || conflicts(extent, false);
    if (!runs_now && extent.low) take_snapshot(operand);
  }
  relies_on_trust_ |= !trusted_.empty() || runs_now;
  if (calls_.empty()) {
    busy_queues.push_back(shared_from_this());
    ++pending_work;
  }
  calls_.push_back(std::move(call));
  if (is_pure) return;
  if (runs_now || garbage_ > most_garbage) {
    flush();
  } else if (calls_.size() >= most_calls) {
    run(kept_calls);
  }
}

bool CallQueue::conflicts(const ByteRange& extent, bool writes) const {
  for (const QueuedCall& call : calls_) {
    for (size_t k = 0; k < call.operands.size(); ++k) {
      const Deferred& operand = call.operands[k];
      if ((writes || call.operation->writes[k]) && operand.buffer->memory() &&
          operand.extent().overlaps(extent)) {
        return true;
      }
    }
  }
  return false;
}

std::vector<size_t> CallQueue::ends() const {
  std::vector<CallSummary> summaries;
  summaries.reserve(calls_.size());
  for (const QueuedCall& call : calls_) {
    size_t position = summaries.size();
    summaries.push_back({call.operation->serial, position});
    for (const Deferred& operand : call.operands) {
      if (operand.buffer->maker == this) summaries[operand.buffer->number].last_use = position;
    }
    for (const auto& buffer : call.new_buffers) buffer->number = position;
  }
  return segment_ends(summaries);
}

CallQueue::Segment CallQueue::segment(size_t begin, size_t end) const {
  static i64 segments = 0;
  i64 serial = ++segments;
  Segment segment;
  std::vector<const std::shared_ptr<LazyBuffer>*> new_buffers;
  std::vector<char> is_written;
  // For each call, its operation and then two words for each operand: a buffer and an offset.
  Key key;
  key.reserve(8 * (end - begin));
  for (size_t position = begin; position < end; ++position) {
    const QueuedCall& call = calls_[position];
    key.push_back(call.operation->serial);
    for (size_t k = 0; k < call.operands.size(); ++k) {
      const Deferred& operand = call.operands[k];
      if (LazyBuffer& buffer = *operand.buffer; buffer.segment == serial) {
        ++buffer.uses;
        key.insert(key.end(), {~buffer.number, operand.offset});
        continue;
      }
      auto is_same = [&](const Deferred* input) {
        return input->address() == operand.address() && *input->layout == *operand.layout;
      };
      auto& inputs = segment.inputs;
      size_t input = std::find_if(inputs.begin(), inputs.end(), is_same) - inputs.begin();
      if (input == inputs.size()) inputs.push_back(&operand), is_written.push_back(false);
      is_written[input] |= call.operation->writes[k];
      key.insert(key.end(), {i64(input), 0});
    }
    for (const auto& buffer : call.new_buffers) {
      buffer->segment = serial, buffer->number = new_buffers.size(), buffer->uses = 1;
      new_buffers.push_back(&buffer);
    }
  }
  size_t call_words = key.size();
  key.push_back(0);  // which is no operation's serial
  std::vector<i64> outputs;
  for (const std::shared_ptr<LazyBuffer>* buffer : new_buffers) {
    key.push_back(buffer->use_count() > (*buffer)->uses);
    if (!key.back()) continue;
    segment.outputs.push_back(buffer->get());
    outputs.push_back((*buffer)->number);
  }
  // How a written input lies within the others decides what may be fused.
  for (size_t k = 0; k < is_written.size(); ++k) {
    if (!is_written[k]) continue;
    segment.writes_inputs = true;
    ByteRange extent = segment.inputs[k]->extent();
    for (size_t other = 0; other < is_written.size(); ++other) {
      if (ByteRange near = segment.inputs[other]->extent(); other != k && near.overlaps(extent)) {
        key.insert(key.end(), {i64(k), i64(other), near.low - extent.low});
      }
    }
  }

  if (auto cached = plans_by_structure.find(key); cached != plans_by_structure.end()) {
    segment.plan = cached->second;
    return segment;
  }
  py::list calls, inputs;
  for (size_t position = begin, word = 0; word < call_words; ++position) {
    const QueuedCall& call = calls_[position];
    py::list operands;
    for (++word; operands.size() < call.operands.size(); word += 2) {
      operands.append(py::make_tuple(key[word], key[word + 1]));
    }
    calls.append(py::make_tuple(call.operation->description, operands));
  }
  for (const Deferred* input : segment.inputs)
    inputs.append(input->layout->traced(input->address()));
  segment.plan = py::handle(make_plan)(calls, inputs, outputs);
  segment.is_new = true;
  if (plans_by_structure.size() >= most_plans) std::exchange(plans_by_structure, {});
  plans_by_structure.emplace(std::move(key), segment.plan);
  return segment;
}

void CallQueue::run_segment(const Segment& segment, size_t count, bool& may_repeat) {
  if (observer) observer.attr("note_plan")(segment.plan);
  py::list inputs(segment.inputs.size()), numbers;
  for (size_t k = 0; k < segment.inputs.size(); ++k) {
    compute(*segment.inputs[k]->buffer);
    inputs[k] = segment.inputs[k]->to_array();
  }
  for (size_t position = 0; position < count; ++position) {
    for (const py::object& number : calls_[position].numbers) numbers.append(number);
  }
  may_repeat = !segment.writes_inputs;
  py::list outputs = segment.plan(inputs, numbers);
  for (size_t k = 0; k < segment.outputs.size(); ++k) segment.outputs[k]->set_memory(outputs[k]);
  pop(count);
}

void CallQueue::pop(size_t count) {
  if (!count) return;
  // Freeing memory can run Python, which must find the queue in order.
  std::vector<QueuedCall> done(std::make_move_iterator(calls_.begin()),
                               std::make_move_iterator(calls_.begin() + count));
  calls_.erase(calls_.begin(), calls_.begin() + count);
  for (const QueuedCall& call : done) {
    for (const auto& buffer : call.new_buffers) buffer->maker = nullptr;
  }
  if (!calls_.empty()) return;
  busy_queues.erase(std::find(busy_queues.begin(), busy_queues.end(), shared_from_this()));
  --pending_work;
  garbage_ = 0;
  relies_on_trust_ = false;
}

void CallQueue::fail() {
  failed_elsewhere_ |= owner_ != std::this_thread::get_id();
  pop(calls_.size());
}

void CallQueue::wait_for_other_runner() {
  if (runner_ == std::this_thread::get_id()) {
    throw std::runtime_error("a signal handler or a finaliser used a View that is being computed");
  }
  while (runner_ != std::thread::id()) {
    {
      py::gil_scoped_release released;
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    if (PyErr_CheckSignals()) throw py::error_already_set();
  }
}

void CallQueue::run(size_t keep) {
  auto alive = shared_from_this();
  wait_for_other_runner();
  if (owner_ == std::this_thread::get_id() && std::exchange(failed_elsewhere_, false)) {
    pop(calls_.size());
    throw std::runtime_error(
        "this fused function's kernels were stopped by an exception in another thread, which "
        "needed their results");
  }
  if (calls_.size() <= keep) return;
  ScopedValue runner(runner_, std::this_thread::get_id());
  WithoutQueue unqueued;
  bool may_repeat = false, has_looked_ahead = false;
  try {
    size_t done = 0, limit = calls_.size() - keep;
    std::vector<size_t> cuts = ends();
    cuts.erase(std::upper_bound(cuts.begin(), cuts.end(), limit), cuts.end());
    for (auto end = cuts.begin(); end != cuts.end(); done = *end++) {
      may_repeat = true;
      Segment first = segment(0, *end - done);
      if (first.is_new && !std::exchange(has_looked_ahead, true)) {
        // Later segments probably need new kernels too, and all can be compiled side by side.
        py::list plans;
        plans.append(first.plan);
        for (auto later = end + 1; later != cuts.end(); ++later) {
          Segment next = segment(later[-1] - done, *later - done);
          if (next.is_new) plans.append(next.plan);
        }
        py::handle{compile_plans}(plans);
      }
      run_segment(first, *end - done, may_repeat);
    }
  } catch (py::error_already_set& error) {
    // After Ctrl-C, a View that the program has kept can still be computed when it is next used.
    if (!error.matches(PyExc_KeyboardInterrupt) || !may_repeat || relies_on_trust_) fail();
    throw;
  } catch (...) {
    fail();
    throw;
  }
}

void CallQueue::close(bool was_interrupted) {
  if (!was_interrupted || relies_on_trust_) flush();
}

py::list CallQueue::plans() {
  wait_for_other_runner();
  ScopedValue runner(runner_, std::this_thread::get_id());
  WithoutQueue unqueued;
  py::list plans;
  size_t done = 0;
  for (size_t end : ends()) plans.append(segment(std::exchange(done, end), end).plan);
  return plans;
}

void CallQueue::drop() {
  if (runner_ == std::thread::id()) pop(calls_.size());
}

void CallQueue::forget_other_thread() {
  if (runner_ == std::thread::id() || runner_ == std::this_thread::get_id()) return;
  runner_ = {};
  pop(calls_.size());
}

void wait_for_array(const ArrayRef& array, bool writes) {
  if (is_running_queue || array.device < on_host) return;
  auto object = borrow(array.object);
  wait_for_range(extent_of(array), writes, nullptr);
  if (!current_queue || !writes) return;
  if (array.device != on_host) current_queue->distrust_gpu_memory(array.object);
  if (current_queue->observer) save(current_queue->observer, object);
}

void compute(LazyBuffer& buffer) {
  if (buffer.maker) buffer.maker->flush();
  if (buffer.memory()) return;
  throw std::runtime_error(
      "this View has no elements: an exception stopped its fused function before they were "
      "computed");
}

void add_queue(py::module_& module) {
  py::class_<CallQueue, std::shared_ptr<CallQueue>>(module, "CallQueue")
      .def(py::init([](py::handle observer) {
        auto queue = std::make_shared<CallQueue>();
        if (!observer.is_none()) queue->observer = borrow(observer);
        return queue;
      }))
      .def("trust", &CallQueue::trust);
  module.def("set_planner", [](py::object planner, py::object compiler) {
    Py_XSETREF(make_plan, planner.release().ptr());
    Py_XSETREF(compile_plans, compiler.release().ptr());
  });
  module.def("flush_own_queue", [] {
    if (current_queue) current_queue->flush();
  });
  module.def("flush_all_queues", [] {
    if (is_running_queue) return;
    for (const auto& queue : std::vector(busy_queues)) queue->flush();
  });
  module.def("forget_other_threads", [] {
    for (const auto& queue : std::vector(busy_queues)) queue->forget_other_thread();
    pending_work -= std::exchange(background_runs, {}).size();
  });
  module.def("add_background_run", [](py::object task, const py::list& arrays) {
    BackgroundRun run{{}, std::move(task)};
    for (py::handle array : arrays) run.extents.push_back(extent_of(*peek_array(array.ptr())));
    background_runs.push_back(std::move(run));
    ++pending_work;
  });
  module.def("remove_background_run", [](py::handle task) {
    auto run = std::find_if(background_runs.begin(), background_runs.end(),
                            [&](const BackgroundRun& run) { return run.task.is(task); });
    if (run == background_runs.end()) return;
    background_runs.erase(run);
    --pending_work;
  });
  module.def("add_owner_type", &aliases::add_owner_type);
  add_functions(module, {unary_function<settled>("settled"),
                         {"has_pending_work",
                          [](PyObject*, PyObject*) { return PyBool_FromLong(pending_work); },
                          METH_NOARGS, nullptr}});
}

}  // namespace pkport
