// pkport._core: what Python sees of the core. Its types are described in pkport/_core.pyi.
#include <dlfcn.h>
#include <link.h>
#include <omp.h>
#include <pybind11/stl.h>

#include <cstring>

#include "cpu/blas.hpp"
#include "cpu/replay.hpp"
#include "cpu/threads.hpp"
#include "cuda/launch.hpp"
#include "dispatch/dispatch.hpp"
#include "recording/fused.hpp"
#include "recording/record.hpp"
#include "recording/tensors.hpp"
#include "steps/share.hpp"
#include "steps/steps.hpp"
#include "views/pages.hpp"
#include "views/small.hpp"
#include "views/view.hpp"
#include "views/writes.hpp"

namespace pkport {
namespace {

[[gnu::no_sanitize_address]] int read_constant_pages(dl_phdr_info* library, size_t, void* base) {
  if (reinterpret_cast<void*>(library->dlpi_addr) != base) return 0;
  for (int k = 0; k < library->dlpi_phnum; ++k) {
    const auto& segment = library->dlpi_phdr[k];
    if (segment.p_type != PT_LOAD || segment.p_flags != PF_R) continue;
    auto* start = static_cast<volatile char*>(base) + segment.p_vaddr;
    for (size_t offset = 0; offset < segment.p_memsz; offset += 4096) (void)start[offset];
  }
  return 1;
}

// A masked load with no lane on does not map its page, and on an unmapped one it takes 200 ns each
// time. Compilers load vector constants that way.
void map_constants(void* symbol) {
  if (Dl_info found; dladdr(symbol, &found)) dl_iterate_phdr(read_constant_pages, found.dli_fbase);
}

// A library stays loaded for the life of the process: a daemon thread may be running it.
Entries load_library(const py::bytes& path) {
  void* library = dlopen(std::string(path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    PyErr_Format(PyExc_OSError, "%s", dlerror());
    throw py::error_already_set();
  }
  map_constants(dlsym(library, "pk_run"));
  return {reinterpret_cast<StartFunction>(dlsym(library, "pk_start")),
          reinterpret_cast<BlockFunction>(dlsym(library, "pk_run")),
          reinterpret_cast<BlockFunction>(dlsym(library, "pk_sum")),
          reinterpret_cast<JoinFunction>(dlsym(library, "pk_join")),
          reinterpret_cast<StartFunction>(dlsym(library, "pk_finish"))};
}

py::object describe(py::handle value) {
  if (std::optional<Array> array = peek_array(value.ptr())) {
    if (array->kind == Unsupported) return py::none();
    return py::make_tuple(static_cast<int>(array->kind), unit_axis(*array));
  }
  Word words[2];
  Kind kind = read_scalar(value.ptr(), words);
  if (kind == Unsupported) return py::none();
  return py::make_tuple(static_cast<int>(kind), -1);
}

Variant::Bins make_bins(const py::dict& fields) {
  auto integer = [&](const char* name) { return fields[name].cast<int>(); };
  Variant::Bins bins{};
  bins.word = integer("word");
  bins.rank = integer("rank");
  bins.unit_axis = integer("unit_axis");
  bins.kind = Kind{integer("kind")};
  bins.is_implied = fields["is_implied"].cast<bool>();
  if (fields.contains("op")) {
    bins.op = Merge{integer("op")};
    fields["identity"].cast<std::string>().copy(bins.identity, sizeof bins.identity);
  }
  if (fields.contains("scatter")) {
    auto [indexes, kind, item_axis, extent] = fields["scatter"].cast<std::array<int, 4>>();
    bins.scatter = {indexes, Kind{kind}, item_axis, extent};
  }
  return bins;
}

std::shared_ptr<Variant> make_variant(const py::kwargs& fields) {
  auto variant = std::make_shared<Variant>();
  auto integer = [](py::handle value) { return value.cast<int>(); };
  variant->pattern = static_cast<Pattern>(integer(fields["pattern"]));
  variant->space = integer(fields["space"]);
  variant->keywords = integer(fields["keywords"]);
  variant->overlap = fields["overlap"].cast<bool>();
  for (py::handle read : fields["reads"]) {
    variant->reads.push_back(
        {integer(read.attr("parent")), static_cast<Step>(integer(read.attr("step"))),
         read.attr("key"), static_cast<Expect>(integer(read.attr("expect"))), read.attr("expected"),
         integer(read.attr("kind")), integer(read.attr("size")), integer(read.attr("unit_axis")),
         read.attr("written").cast<bool>(), read.attr("is_atomic").cast<bool>()});
  }
  variant->guard = to_guard(fields["guard"]);
  variant->words = integer(fields["words"]);
  variant->races.hazard_test = to_guard(fields["hazard_test"]);
  variant->races.tests_rows = fields["tests_rows"].cast<bool>();
  if (fields["is_watched"].cast<bool>()) variant->races.watched_items = 1;
  variant->ordered = fields["ordered"].cast<bool>();
  variant->order = fields["order"].cast<std::vector<int>>();
  variant->rank = static_cast<int>(variant->order.size());
  variant->tile = fields["tile"].cast<std::vector<i64>>();
  variant->group = fields["group"].cast<std::vector<i64>>();
  for (py::handle axis : fields["threaded"]) variant->threaded |= 1u << integer(axis);
  variant->width = integer(fields["width"]);
  variant->item_cost = fields["item_cost"].cast<double>();
  variant->extras = integer(fields["extras"]);
  variant->team = static_cast<TeamKind>(integer(fields["team"]));
  if (fields.contains("bins")) {
    for (py::handle entry : fields["bins"])
      variant->bins.push_back(make_bins(entry.cast<py::dict>()));
    variant->slowdown_by_atomics = fields["slowdown_by_atomics"].cast<double>();
    variant->always_bins = fields["always_bins"].cast<bool>();
    variant->large_items = fields["large_items"].cast<double>();
    variant->shares_rows = fields["shares_rows"].cast<bool>();
  }
  if (fields.contains("shape")) {
    auto of_shape = [&](const char* name) { return integer(fields["shape"].attr(name)); };
    variant->shape = {of_shape("threads"), of_shape("row_threads"), of_shape("blocks"),
                      of_shape("alignment"), integer(fields["rounds"])};
    variant->binned = fields["binned"].cast<std::vector<int>>();
    variant->has_lanes = fields["has_lanes"].cast<bool>();
    variant->gains_from_threads = fields["gains_from_threads"].cast<bool>();
  }
  auto* identity = reinterpret_cast<char*>(&variant->identity);
  variant->accumulator_words =
      fields["identity"].cast<std::string>().copy(identity, sizeof(Accumulator)) / sizeof(Word);
  for (auto [word, stored, result] : fields["parts"].cast<std::vector<std::array<int, 3>>>()) {
    variant->parts.push_back({word, static_cast<Kind>(stored), static_cast<Kind>(result)});
  }
  variant->is_exact = fields["is_exact"].cast<bool>();
  variant->keeps_order = fields["keeps_order"].cast<bool>();
  variant->returns = fields["returns"].cast<bool>();
  variant->shape_result = fields["shape_result"];
  variant->owner = fields["owner"];
  return variant;
}

void set_hooks(py::object adapt, py::object as_policy, py::object specialise,
               py::object interpret) {
  adapt_hook = adapt.release().ptr();
  dispatcher.as_policy = as_policy.release().ptr();
  dispatcher.specialise = specialise.release().ptr();
  dispatcher.interpret = interpret.release().ptr();
}

void set_observer(py::object observe, bool is_timing) {
  dispatcher.is_timing = is_timing;
  Py_XSETREF(dispatcher.observe, observe.is_none() ? nullptr : observe.release().ptr());
}

}  // namespace
}  // namespace pkport

PYBIND11_MODULE(_core, module) {
  using namespace pkport;
  using namespace pybind11::literals;
  init_values();
  init_calls();
  release_threads_before_forks();
  add_dispatch_functions(module);
  add_small_functions(module);
  add_replay(module);
  add_blas(module);
  add_fused(module);
  add_steps(module);
  add_queue(module);
  add_record(module);
  add_tensors(module);
  add_pages(module);
  add_writes(module);
  add_halo(module);
  add_shares(module);
  cuda::add_to_module(module);
  module.attr("ViewBase") = make_view_type();
  py::class_<Entries>(module, "Entries").def(py::init(&load_library));
  py::class_<Variant, std::shared_ptr<Variant>>(module, "Variant").def(py::init(&make_variant));
  module.def("set_view_class", [](py::type kind) {
    slice_type = reinterpret_cast<PyTypeObject*>(kind.release().ptr());
  });
  module.def("describe", &describe);
  module.def("set_hooks", &set_hooks, "adapt"_a, "as_policy"_a, "specialise"_a, "interpret"_a);
  module.def("set_observer", &set_observer);
  module.def("size_class", &size_class);
  module.def("forget_stored_schedules", [] { ++dispatcher.stored_version; });
  module.def("get_default_space", [] { return default_space(); });
  module.def("set_own_space", [](int space) { return std::exchange(own_space, space); });
  module.def("set_default_space", [](int space) { dispatcher.default_space = space; });
  // Under OMP_PROC_BIND the main thread is already pinned, so its own affinity says too little.
  module.def("usable_cores", [] { return omp_get_num_procs(); });
  module.def("get_threads", [] { return dispatcher.threads; });
  module.def("set_threads", [](int threads) { dispatcher.threads = threads; });
}
