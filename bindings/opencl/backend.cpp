// The core's half of the OpenCL back end. It arranges a launch, and PyOpenCL queues it: see
// pkport/backends/opencl/work_queue.py.
#include "backend.hpp"

#include <cmath>

#include "../dispatch/dispatch.hpp"
#include "../gpu/geometry.hpp"
#include "../gpu/launch_log.hpp"
#include "../steps/frozen.hpp"
#include "allocation.hpp"

namespace pkport::opencl {
namespace {

using gpu::divide_up;
using gpu::Geometry;

PyObject* const function_name = intern("function");
PyObject* const limits_name = intern("limits");
PyObject* const launch_name = intern("launch");

struct OpenCLVariant final : gpu::GpuVariant {
  using GpuVariant::GpuVariant;

  Totals launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) override {
    return enqueue(domain, packed, label, timing, pattern != Pattern::For && returns);
  }

  Totals enqueue(const Domain& domain, Packed& packed, py::handle label, Timing* timing,
                 bool waits) {
    py::object staging = stage(packed, domain);
    py::object kernel = find_kernel(packed, domain).kernel, program = kernel.attr(function_name);
    auto [most_threads, local_bytes] = program.attr(limits_name).cast<std::pair<i64, i64>>();
    Geometry geometry = arrange(packed, domain, most_threads, local_bytes);

    std::vector<Word>& words = packed.words;
    py::tuple buffers(packed.spans.size());
    for (size_t k = 0; k < buffers.size(); ++k) {
      Word& address = words[packed.spans[k].word];
      buffers[k] = packed.spans[k].bytes ? Allocation::buffer_at(address) : py::none();
      address %= Allocation::range;
    }
    words.insert(words.end(), domain.box.begin, domain.box.begin + domain.box.rank);
    py::bytes bytes(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(Word));
    auto arranged = py::make_tuple(geometry.grid_x, geometry.grid_y, geometry.block_x,
                                   geometry.block_y, geometry.scratch[0], geometry.scratch[1]);

    if (timing) program.attr("wait")();
    std::optional<Stopwatch> stopwatch(std::in_place, timing);
    py::object result =
        program.attr(launch_name)(kernel, label, plan, bytes, buffers, arranged, waits || timing);
    stopwatch.reset();
    if (staging) staging.attr("copy_back")();
    Totals total{};
    if (waits) result.cast<std::string>().copy(reinterpret_cast<char*>(&total), sizeof total);
    return total;
  }

  Geometry arrange(Packed& packed, const Domain& domain, i64 most_threads, i64 local_bytes) const {
    while (most_threads > 1 && 2 * most_threads * slot_bytes > local_bytes) most_threads /= 2;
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
      limits.shared_bytes -= std::min(threads, most_threads) * slot_bytes;
      limits.grid_x = 1 << 20;
      return arrange_teams(*this, packed, domain, limits);
    }
    if (ordered) return {};
    bool is_capped = pattern == Pattern::Reduce || !binned.empty();
    Geometry geometry =
        runs ? arrange_runs(domain.items, limits) : arrange_grid(*this, domain, limits, is_capped);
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

  py::object plan = fields["plan"];  // a `LaunchPlan`
  i64 slot_bytes = plan.attr("slot_bytes").cast<i64>();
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
          return py::make_tuple(Allocation::buffer_at(address), address % Allocation::range);
        });
    py::class_<OpenCLReplayer, Replayer>(module, "OpenCLReplayer")
        .def(py::init<const StepList&, py::list, py::object>())
        .def("load", &OpenCLReplayer::load);
    using gpu::LaunchLog;
    py::class_<LaunchLog>(module, "LaunchLog")
        .def(py::init<std::string>())
        .def("add",
             [](LaunchLog& self, py::handle reporter, py::handle label) {
               self.note_launch();
               return self.site(reporter, label);
             })
        .def("is_full", &LaunchLog::is_full)
        .def("launches", &LaunchLog::launches)
        .def("note_fault", &LaunchLog::note_fault)
        .def("deliver",
             [](LaunchLog& self, const std::vector<Word>& records, bool lost_prints) {
               self.deliver(self.take_sites(), records, lost_prints);
             })
        .def("finish_wait", [](LaunchLog& self) { self.finish_wait(true); });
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
