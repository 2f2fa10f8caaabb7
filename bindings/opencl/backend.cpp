// The OpenCL back end: how a launch is arranged, and what Python sees of it.
#include "backend.hpp"

#include <cmath>

#include "../dispatch/dispatch.hpp"
#include "../steps/frozen.hpp"
#include "queue.hpp"

namespace pkport::opencl {
namespace {

using gpu::divide_up;
using gpu::Geometry;

PyObject* const function_name = intern("function");

struct OpenCLVariant final : gpu::GpuVariant {
  using GpuVariant::GpuVariant;

  Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) override {
    return enqueue(domain, packed, label, timing, pattern != Pattern::For && returns);
  }

  Totals enqueue(const Domain& domain, Packed& packed, py::handle label, Timing* timing,
                 bool waits) {
    py::object staging = stage(packed, domain);
    Loaded loaded = find_kernel(packed, domain);
    auto& program = loaded.kernel.attr(function_name).cast<Program&>();
    Geometry geometry = arrange(packed, domain, program);
    std::vector<const Allocation*> arrays;
    arrays.reserve(packed.spans.size());
    for (const Packed::Span& span : packed.spans) {
      Word& address = packed.words[span.word];
      arrays.push_back(span.bytes ? &Allocation::at(address) : nullptr);
      address %= Allocation::range;
    }
    packed.words.insert(packed.words.end(), domain.box.begin, domain.box.begin + domain.box.rank);

    Queue& queue = *program.queue;
    if (timing) queue.wait();
    std::optional<Stopwatch> stopwatch(std::in_place, timing);
    KernelCall call{loaded,     label,    packed.words,
                    arrays,     geometry, phases,
                    slot_bytes, is_flat,  domain.items ? domain.items * item_cost : 0};
    Totals total = queue.launch(program, call, waits || timing);
    stopwatch.reset();
    if (staging) staging.attr("copy_back")();
    return total;
  }

  Geometry arrange(Packed& packed, const Domain& domain, const Program& program) const {
    i64 most_threads = program.most_threads, local_bytes = program.local_bytes;
    while (most_threads > 1 && 2 * most_threads * slot_bytes > local_bytes) most_threads /= 2;
    // A CPU's driver keeps a group's frames on one thread's stack, which may have only 2 MiB.
    constexpr i64 stack_bytes = 1 << 20;
    while (program.queue->is_cpu && most_threads > 1 && most_threads * frame_bytes > stack_bytes) {
      most_threads /= 2;
    }
    // A group on a CPU is one core's task, so a few heavy items must not share one.
    if (is_for_cpu && team == TeamKind::None && std::isinf(item_cost) && domain.items < 1024) {
      most_threads = 1;
    }
    // A CPU's driver compiles again for each size of group. Only a wide kernel loops over its grid.
    i64 least_threads = is_for_cpu ? most_threads : 32;
    i64 grid = gpu::is_narrow(packed, domain.items) ? i64{1} << 31 : 1 << 10;
    gpu::Limits limits{least_threads, most_threads, local_bytes, grid, grid};
    if (team != TeamKind::None) {
      i64 threads = has_lanes ? most_threads : domain.team.size ? domain.team.size : 128;
      constexpr i64 ballot_bytes = 1024;
      limits.shared_bytes -= ballot_bytes + std::min(threads, most_threads) * slot_bytes;
      limits.grid_x = 1 << 20;
      Geometry geometry = arrange_teams(*this, packed, domain, limits);
      geometry.scratch[0] += ballot_bytes;
      return geometry;
    }
    if (ordered) return {};
    bool is_capped = pattern == Pattern::Reduce || !binned.empty();
    Geometry geometry =
        runs ? arrange_runs(domain.items, limits) : arrange_grid(*this, domain, limits, is_capped);
    if (is_for_cpu && pattern == Pattern::For && !binned.empty()) {
      // Merging a group's bins should take a small part of its time.
      double merging = 16.0 * bin_bytes(*this, packed, domain.items, 1, local_bytes);
      double worthwhile = merging ? domain.items * item_cost / merging : INFINITY;
      geometry.grid_x = std::clamp<double>(worthwhile, 1, geometry.grid_x);
    }
    i64 room = local_bytes - geometry.block_x * geometry.block_y * slot_bytes;
    geometry.scratch[0] = bin_bytes(*this, packed, domain.items, geometry.blocks(), room);
    return geometry;
  }

  // Each work-item takes one run of neighbouring items.
  Geometry arrange_runs(i64 items, const gpu::Limits& limits) const {
    constexpr double least_nanoseconds = 20'000;  // on a CPU, for a group to be worth scheduling
    constexpr i64 most_scan_groups = 1 << 14;
    i64 run = is_for_cpu ? 1 + least_nanoseconds / std::max(item_cost, 1.0) : shape.rounds * width;
    i64 most = std::min(shape.threads, limits.most_threads);
    Geometry geometry;
    geometry.block_x =
        gpu::power_of_two_from(divide_up(items, run), std::min(limits.least_threads, most), most);
    bool is_capped = is_for_cpu || pattern != Pattern::Scan;
    geometry.grid_x = std::min(divide_up(items, geometry.block_x * run),
                               is_capped ? shape.blocks : most_scan_groups);
    return geometry;
  }

  int phases = field<int>("phases");
  i64 slot_bytes = field<i64>("slot_bytes");
  i64 frame_bytes = field<i64>("frame_bytes");
  bool is_flat = field<bool>("is_flat");
  bool runs = field<bool>("runs");
  bool is_for_cpu = field<bool>("is_for_cpu");
};

// Queues the launches one by one, since OpenCL 1.2 has no graphs.
class OpenCLReplayer : public Replayer {
 public:
  OpenCLReplayer(const StepList& steps, py::list labels, py::object wait)
      : Replayer(steps), labels_(std::move(labels)), wait_(std::move(wait)) {}

  void load(size_t k) { variant_of(k).find_kernel(launches_[k]->packed, *launches_[k]); }

 private:
  OpenCLVariant& variant_of(size_t k) const {
    return static_cast<OpenCLVariant&>(*launches_.at(k)->variant);
  }

  void repeat(i64 iterations, const std::vector<Word>& counts, std::vector<double>*) override {
    for (i64 iteration = 0, queued = 0; iteration < iterations; ++iteration) {
      for (size_t k = 0; k < launches_.size(); ++k) {
        launches_[k]->set_counters(counts, iteration);
        Packed arguments = launches_[k]->packed;
        variant_of(k).enqueue(*launches_[k], arguments, labels_[k], nullptr, false);
        if (++queued % 4096 == 0) wait_();  // only a wait notices a fault
      }
    }
  }

  py::list labels_;
  py::object wait_;
};

struct OpenCLBackend : Backend {
  std::shared_ptr<Variant> make_variant(const py::kwargs& fields) const override {
    return std::make_shared<OpenCLVariant>(fields);
  }

  int current_device() const override {
    int& number = chosen_devices[OpenCLKind];
    if (number < 0 && node_rank) {
      auto count = py::module_::import("pkport.backends.opencl.devices").attr("count");
      number = node_rank % std::max(count().cast<int>(), 1);
    }
    return OpenCLKind * codes_per_kind + std::max(number, 0);
  }

  void add_to_module(py::module_& module) const override {
    py::class_<Allocation, DeviceMemory>(module, "OpenCLAllocation")
        .def(py::init<py::object>())
        .def_readonly("address", &Allocation::address)
        .def_static("locate", [](Address address) {
          return py::make_tuple(Allocation::at(address).buffer, address % Allocation::range);
        });
    py::class_<OpenCLReplayer, Replayer>(module, "OpenCLReplayer")
        .def(py::init<const StepList&, py::list, py::object>())
        .def("load", &OpenCLReplayer::load);
    py::class_<Program>(module, "OpenCLProgram")
        .def(py::init<py::object, py::object, i64, i64>())
        .def_readonly("kernel", &Program::kernel);
    py::class_<Queue>(module, "OpenCLQueue")
        .def(py::init<std::string, py::object, py::object, py::object, py::object>())
        .def(
            "wait", [](Queue& self, StreamHandle) { self.wait(); }, py::arg("stream") = 0)
        .def("ends_within", &Queue::ends_within)
        .def("note_fault", [](Queue& self) { self.log.note_fault(); })
        .def("deliver",
             [](Queue& self, const gpu::Records& prints, const gpu::Records& fault,
                bool lost_prints) {
               self.log.deliver(self.log.take_sites(), prints, fault, lost_prints);
             })
        .def_readwrite("is_inherited", &Queue::is_inherited)
        .def_readwrite("is_cpu", &Queue::is_cpu)
        .def_readwrite("is_cancelled", &Queue::is_cancelled);
    module.def("get_opencl_device", [this] { return current_device(); });
    module.def("set_opencl_device", [](int number) { chosen_devices[OpenCLKind] = number; });
  }
};

}  // namespace

const Backend& backend() {
  static const OpenCLBackend instance;
  return instance;
}

}  // namespace pkport::opencl
