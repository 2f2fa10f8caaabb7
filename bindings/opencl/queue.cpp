#include "queue.hpp"

#include <sched.h>

#include <cmath>
#include <cstring>

namespace pkport::opencl {
namespace {

enum Argument { Words, Status, Cancel, Prints, Workspace, Level1, Local, FirstBuffer };
// `LAUNCH_WORDS` of codegen.py.
enum LaunchWord { Site, HasBins, Phase, Parts, BlockX, LaunchWords };

// The start of `pk_status` in templates/opencl.h.
struct StatusHead {
  std::uint32_t faulted, words_printed;
  Totals result;
};

constexpr size_t most_argument_words = 128;  // as `fits_in_arguments` of codegen.py has it
constexpr i64 launches_between_marks = 256;

py::bytes bytes_of(const std::vector<Word>& words) {
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word)};
}

}  // namespace

Queue::Queue(const std::string& title, py::object queue, py::object status, py::object cancel,
             py::object lock)
    : log(title),
      queue_(queue),
      flush_(queue.attr("flush")),
      status_(std::move(status)),
      cancel_(std::move(cancel)),
      acquire_(lock.attr("acquire")),
      release_(lock.attr("release")) {}

// Also turns PyOpenCL's exceptions into pkport's.
template <class Act>
auto Queue::locked(Act act) {
  if (is_inherited) method("require_own_process")();
  acquire_();
  try {
    auto result = act();
    release_();
    return result;
  } catch (py::error_already_set& error) {
    release_();
    if (error.matches(cl_.attr("Error"))) method("explain")(error.value());
    throw;
  }
}

Totals Queue::launch(Program& program, const KernelCall& call, bool waits) {
  if (waits) return finish(locked([&] { return enqueue(program, call), read_status(); }));
  py::object event = locked([&] {
    py::object last = enqueue(program, call);
    flush_();
    return last;
  });
  // The host stays less than two marks ahead, so that a loop of launches cannot fill its memory.
  if (log.is_full()) {
    wait();
  } else if (log.launches() % launches_between_marks == 0) {
    if (py::object earlier = std::exchange(mark_, event)) await(earlier);
  }
  return {};
}

py::object Queue::enqueue(Program& program, const KernelCall& call) {
  const gpu::Geometry& shape = call.geometry;
  auto set = [&](int argument, py::handle value) { program.set_object(argument, value); };
  i64 threads = shape.block_x * shape.block_y, parts = shape.blocks();
  i64 local_bytes = std::max<i64>(threads * call.slot_bytes + shape.scratch[0], 16);
  if (local_bytes != program.local_bytes_set) {
    set(Status, status_);
    set(Cancel, cancel_);
    set(Prints, call.loaded.prints ? method("print_buffer")() : py::none());
    for (Argument unused : {Workspace, Level1}) set(unused, py::none());
    set(Local, cl_.attr("LocalMemory")(local_bytes));
    program.local_bytes_set = local_bytes;
  }
  program.serials_set.resize(call.arrays.size(), -1);
  for (size_t k = 0; k < call.arrays.size(); ++k) {
    const Allocation* array = call.arrays[k];
    i64 serial = array ? array->serial : 0;
    if (serial != program.serials_set[k]) set(FirstBuffer + k, array ? array->buffer : py::none());
    program.serials_set[k] = serial;
  }
  // A kernel keeps no buffer alive, so any that it may have lost is set for each launch.
  py::object level_1 = py::none(), words_buffer;
  if (shape.scratch[1]) level_1 = method("take")(shape.grid_x * shape.scratch[1]);
  if (call.is_flat) set(Level1, level_1);
  if (call.phases > 1) {
    i64 bytes = parts * (call.phases == 3 ? 1 + threads : 1) * call.slot_bytes;
    if (bytes > workspace_bytes_) workspace_ = method("take")(bytes), workspace_bytes_ = bytes;
    set(Workspace, workspace_);
  }

  i64 size_x = call.is_flat ? threads : shape.block_x, size_y = threads / size_x;
  py::tuple group = py::make_tuple(size_x, size_y);
  py::tuple all = py::make_tuple(shape.grid_x * size_x, shape.grid_y * size_y);
  log.note_launch();
  queued_nanoseconds_ += call.nanoseconds;
  std::vector<Word>& words = call.words;
  words.insert(words.end(), {log.site(call.loaded.kernel, call.label), 0, 0, parts, shape.block_x});
  Word* last = &words[words.size() - LaunchWords];
  py::object event;
  for (int phase = 0; phase < (call.phases == 2 && parts == 1 ? 1 : call.phases); ++phase) {
    last[HasBins] = shape.scratch[0] && !phase;
    last[Phase] = phase;
    if (words.size() + FirstBuffer + call.arrays.size() > most_argument_words) {
      set(Words, words_buffer = method("filled")(bytes_of(words)));
    } else if (words != program.words_set) {
      program.set_bytes(int{Words}, bytes_of(words));
      program.words_set = words;
    }
    event = enqueue_(queue_, program.kernel, phase == 1 ? group : all, group);
  }
  return event;
}

Queue::StatusRead Queue::read_status() {
  return locked([&] {
    py::object bytes = or_throw(PyByteArray_FromStringAndSize(nullptr, sizeof(StatusHead)));
    StatusRead read{read_(queue_, status_, bytes, 0, py::none(), false), bytes, log.launches()};
    flush_();
    return read;
  });
}

Totals Queue::finish(const StatusRead& read) {
  await(read.event);
  StatusHead head;
  std::memcpy(&head, PyByteArray_AsString(read.bytes.ptr()), sizeof head);
  if (head.faulted || head.words_printed || is_cancelled) {
    method("deliver_records")(true);
  } else if (read.launches == log.launches()) {
    log.take_sites();
    queued_nanoseconds_ = 0;
  }
  log.finish_wait(true);
  return head.result;
}

void Queue::await(const py::object& event) {
  constexpr double too_brief_to_interrupt = 2e8;
  try {
    if (queued_nanoseconds_ < too_brief_to_interrupt) event.attr("wait")();
    ends_within(event, INFINITY);
  } catch (py::error_already_set& error) {
    if (error.matches(cl_.attr("Error"))) method("explain")(error.value());
    if (!error.matches(py::module_::import("pkport.errors").attr("OpenCLError"))) {
      method("abandon_work")(event);
    }
    throw;
  }
}

bool Queue::ends_within(py::handle event, double seconds) const {
  const double eager_seconds = is_cpu ? 0 : 200e-6, longest_sleep = 2e-3;
  py::object get_info = event.attr("get_info");
  for (double start = Stopwatch::now();;) {
    int state = get_info(state_).cast<int>();
    if (state < 0) {
      raise_error("OpenCLError", "OpenCL ended a command with the error " + std::to_string(state));
    }
    double waited = Stopwatch::now() - start;
    if (state == 0 || waited > seconds) return state == 0;
    if (PyErr_CheckSignals()) throw py::error_already_set();
    WithoutGil released;
    // A sleep is short beside the wait so far.
    waited < eager_seconds ? sched_yield() : usleep(1e6 * std::min(waited / 32, longest_sleep));
  }
}

}  // namespace pkport::opencl
