// Queues a list of frozen launches on a GPU, many times over: as a graph, or as one kernel.
// pkport/backends/cuda/replay.py compiles the kernels.

#include "../steps/frozen.hpp"
#include "cupy.hpp"
#include "graph.hpp"

namespace pkport::cuda {
namespace {

// The control block, in words: `pk_control` of templates/cuda_replay.h, the place for
// results that nobody reads, each pool's count, and then a `pk_counter` for each counter.
constexpr size_t result_word = 48, pools_word = result_word + sizeof(Totals) / sizeof(Word);

[[noreturn]] void refuse_persistent(const std::string& reason) {
  raise_error("DeviceError",
              "these steps cannot be one kernel: " + reason + ". Use persistent=False.");
}

class CudaReplayer : public Replayer {
 public:
  // `put` is `pk_put`. Faults and prints go to `reporter.report`, with a step's number for a label.
  CudaReplayer(Gpu& device, const StepList& steps, Handle put, py::object reporter)
      : Replayer(steps), device_(device), put_(put), reporter_(std::move(reporter)) {
    Word family = new_family();
    family_ = py::int_(family);
    first_site_ = family * gpu::LaunchLog::family_size;
    // One step runs at a time, so they all share one workspace and one scratch.
    size_t workspace = 0, level_1 = 0;
    for (const auto& step : launches_) {
      const auto& variant = static_cast<const CudaVariant&>(*step->variant);
      Geometry shape = settle_geometry(variant, step->packed, *step);
      planned_.push_back({shape, step->packed.words, zeroed_bytes(variant, shape)});
      workspace = std::max(workspace, workspace_bytes(variant, shape));
      level_1 = std::max<size_t>(level_1, shape.grid_x * shape.scratch[1]);
      for (const Packed::Span& span : step->packed.spans) {
        if (span.foreign) foreign_.push_back(&span);
      }
      bytes_ += step->packed.bytes();
    }
    device.zero(workspace_.emplace(device, workspace).address, workspace);
    level_1_.emplace(device, level_1);
    make_control();
    for (size_t k = 0; k < launches_.size(); ++k) {
      append_launch_words(planned_[k].words,
                          static_cast<const CudaVariant&>(*launches_[k]->variant),
                          launches_[k]->box, planned_[k].shape,
                          {device.status, first_site_ + static_cast<Word>(k), workspace_->address,
                           control_->address + result_word * sizeof(Word), level_1_->address});
    }
  }

  // For each step, the fields of Python's `_KernelVersion`.
  py::list versions() const {
    py::list versions;
    for (const auto& step : launches_) {
      py::list counters;
      for (const FrozenLaunch::Counter& counter : step->counters) counters.append(counter.word);
      versions.append(py::make_tuple(step->variant->owner, step->guard_always_holds(),
                                     gpu::is_narrow(step->packed, step->items),
                                     py::tuple(counters)));
    }
    return versions;
  }

  // For each step: its block, its shared bytes, and its count of words.
  py::list shapes() const {
    py::list shapes;
    for (const auto& [shape, words, zeroed_bytes] : planned_) {
      shapes.append(py::make_tuple(py::make_tuple(shape.block_x, shape.block_y), shape.scratch[0],
                                   words.size()));
    }
    return shapes;
  }

  // Call `make_graph` and then, if the driver has loops in graphs, `make_loop`; or
  // `make_persistent`.
  void make_graph(const std::vector<Handle>& functions) {
    Current current(device_.context);
    once_ = std::make_unique<CudaGraph>(device_.context);
    add_steps(*once_, functions);
    once_->finish();
  }

  void make_loop(const std::vector<Handle>& functions, Handle next) {
    Current current(device_.context);
    auto graph = std::make_unique<CudaGraph>(device_.context);
    Word condition = graph->repeat();
    add_steps(*graph, functions);
    graph->add_kernel(next, {},
                      {condition, Word(control_->address), Word(device_.status),
                       first_site_ + Word(launches_.size())});
    graph->finish();
    loop_ = std::move(graph);
  }

  void make_persistent(Handle function, const std::vector<Word>& kinds, int threads,
                       int shared_bytes) {
    constexpr int multiprocessors = 16, cooperative_launch = 95, most_shared_bytes = 97;
    constexpr int static_shared_bytes = 1, dynamic_shared_bytes = 8;
    const Driver& cu = driver();
    const char* action = "fit a kernel to the device";
    Current current(device_.context);
    if (!device_.attribute(cooperative_launch, action))
      refuse_persistent("this GPU has no cooperative launches");
    int fixed, resident;
    check(cu.cuFuncGetAttribute(&fixed, static_shared_bytes, function), action);
    int room = device_.attribute(most_shared_bytes, action) - fixed;
    if (shared_bytes > room) {
      refuse_persistent("they need " + std::to_string(fixed + shared_bytes) +
                        " bytes of shared memory, and a block may have " +
                        std::to_string(fixed + room));
    }
    // Allow all the room, since replays with other needs share the function.
    check(cu.cuFuncSetAttribute(function, dynamic_shared_bytes, room), action);
    check(
        cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(&resident, function, threads, shared_bytes),
        action);
    if (!resident) refuse_persistent("a block of it does not fit on a multiprocessor");

    i64 blocks = 1;
    for (const PlacedStep& step : planned_) blocks = std::max(blocks, step.shape.blocks());
    blocks = std::min<i64>(blocks, resident * device_.attribute(multiprocessors, action));
    std::vector<Word> table = table_of(kinds);
    table_.emplace(device_, table.size() * sizeof(Word));
    device_.upload(table_->address, Address(table.data()), table_->bytes);
    std::vector<Word> words{Word(table_->address),     Word(launches_.size()),
                            Word(workspace_->address), Word(control_->address),
                            Word(device_.status),      first_site_ + Word(launches_.size())};
    persistent_ = {function, static_cast<int>(blocks), threads, shared_bytes, std::move(words), {}};
    persistent_->pointers = pointers_to(persistent_->words);
  }

 private:
  struct PlacedStep {
    Geometry shape;
    std::vector<Word> words;
    size_t zeroed_bytes;
  };
  struct Persistent {
    Handle function;
    int blocks, threads, shared_bytes;
    std::vector<Word> words;
    std::vector<void*> pointers;
  };

  void repeat(i64 iterations, const std::vector<Word>& counts, std::vector<double>*) override {
    Current current(device_.context);
    bool is_looping = persistent_ || (loop_ && iterations > 1);
    for (i64 later = iterations - 1; later >= 0; --later) {
      queue([&] {
        if (is_looping || !strides_.empty()) put(control_->address, later);
        for (size_t pool = 0; pool < strides_.size(); ++pool) {
          put(control_->address + (pools_word + pool) * sizeof(Word),
              std::uint64_t(iterations - 1) * strides_[pool] + counts.at(pool));
        }
        if (!persistent_) return (is_looping ? loop_ : once_)->launch(legacy_stream);
        Persistent& kernel = *persistent_;
        require(driver().cuLaunchCooperativeKernel(kernel.function, kernel.blocks, 1, 1,
                                                   kernel.threads, 1, 1, kernel.shared_bytes,
                                                   legacy_stream, kernel.pointers.data()),
                "launch a cooperative kernel");
      });
      if (is_looping) return;
      // The driver has no loops in graphs. Only a wait notices a fault or Ctrl-C.
      if (later && later % 32 == 0) {
        device_.wait();
        if (PyErr_CheckSignals()) throw py::error_already_set();
      }
    }
  }

  // A graph's parameters are fixed, so each counter's word becomes the address of a `pk_counter`.
  void make_control() {
    size_t counters = 0;
    for (const auto& step : launches_) {
      for (const FrozenLaunch::Counter& counter : step->counters) {
        strides_.resize(std::max(strides_.size(), counter.pool + 1));
        strides_[counter.pool] = counter.stride;
        ++counters;
      }
    }
    std::vector<Word> words(pools_word + strides_.size());
    control_.emplace(device_, (words.size() + 4 * counters) * sizeof(Word));
    auto address = [&](size_t word) -> Word { return control_->address + word * sizeof(Word); };
    for (size_t k = 0; k < launches_.size(); ++k) {
      for (const FrozenLaunch::Counter& counter : launches_[k]->counters) {
        planned_[k].words[counter.word] = address(words.size());
        words.insert(words.end(), {address(0), address(pools_word + counter.pool), counter.offset,
                                   counter.stride});
      }
    }
    device_.upload(control_->address, Address(words.data()), control_->bytes);
  }

  void add_steps(CudaGraph& graph, const std::vector<Handle>& functions) const {
    for (size_t k = 0; k < planned_.size(); ++k) {
      const PlacedStep& step = planned_[k];
      if (step.zeroed_bytes) graph.add_zeroing(workspace_->address, step.zeroed_bytes);
      graph.add_kernel(functions.at(k), step.shape, step.words);
    }
  }

  // For each step, a `pk_table_row` and its words.
  std::vector<Word> table_of(const std::vector<Word>& kinds) const {
    std::vector<Word> table;
    for (size_t k = 0; k < planned_.size(); ++k) {
      const PlacedStep& step = planned_[k];
      // Steps of one block all run in the first, so the others need not wait between them.
      bool follows_alone = k && step.shape.blocks() == 1 && planned_[k - 1].shape.blocks() == 1;
      table.insert(table.end(), {kinds.at(k), step.shape.grid_x, step.shape.grid_y,
                                 Word(step.zeroed_bytes / sizeof(Word)), k && !follows_alone,
                                 Word(step.words.size())});
      table.insert(table.end(), step.words.begin(), step.words.end());
    }
    return table;
  }

  void put(Address place, Word value) const {
    void* parameters[] = {&place, &value};
    require(driver().cuLaunchKernel(put_, 1, 1, 1, 1, 1, 1, 0, legacy_stream, parameters, nullptr),
            "launch a kernel");
  }

  template <class Function>
  void queue(Function launch) {
    // CuPy's stream is the current one, as in a launch. The one at freezing may be gone.
    std::vector<Handle> streams;
    bool has_cupy = false;
    for (const Packed::Span* span : foreign_) {
      bool is_of_cupy = is_cupy(span->object);
      if (is_of_cupy && std::exchange(has_cupy, true)) continue;
      Handle stream = is_of_cupy ? current_cupy_stream() : span->foreign->stream;
      if (stream && !std::count(streams.begin(), streams.end(), stream)) streams.push_back(stream);
    }
    for (Handle stream : streams)
      refuse_if_captured(stream, "a pk.Graph or a replay cannot run on its arrays");
    bool may_fault = reporter_.attr("may_fault").cast<bool>();
    device_.site(reporter_, family_);
    device_.launch(legacy_stream, streams, may_fault, launch);
    device_.hold(py::cast(this), bytes_);
  }

  Gpu& device_;
  Handle put_;
  py::object reporter_;
  Word first_site_;
  py::object family_;
  std::vector<PlacedStep> planned_;
  std::vector<const Packed::Span*> foreign_;
  std::vector<Word> strides_;  // for each random pool
  i64 bytes_ = 0;
  std::optional<Allocation> workspace_, level_1_, control_, table_;
  std::unique_ptr<CudaGraph> once_, loop_;
  std::optional<Persistent> persistent_;
};

}  // namespace

void add_replayer(py::module_& module) {
  py::class_<CudaReplayer, Replayer>(module, "CudaReplayer")
      .def(py::init<Gpu&, const StepList&, Address, py::object>())
      .def("versions", &CudaReplayer::versions)
      .def("shapes", &CudaReplayer::shapes)
      .def("make_graph", &CudaReplayer::make_graph)
      .def("make_loop", &CudaReplayer::make_loop)
      .def("make_persistent", &CudaReplayer::make_persistent);
}

}  // namespace pkport::cuda
