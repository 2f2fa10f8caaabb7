#include "dispatch.hpp"

#include <unordered_map>

#include "../recording/record.hpp"

namespace pkport {
namespace {

constexpr size_t most_variants = 256;

using Variants = std::vector<std::shared_ptr<Variant>>;  // most recently used first

// Keyed by code object, so that every closure of one `def` shares its variants.
auto& tables = *new std::unordered_map<PyObject*, Variants>;

PyObject* table_key(PyObject* work) {
  if (PyMethod_Check(work)) work = PyMethod_GET_FUNCTION(work);
  return PyFunction_Check(work) ? PyFunction_GET_CODE(work) : work;
}

bool serves_call(const Variant& variant, const LaunchCall& call, Packed& packed) {
  if (variant.pattern != call.pattern || variant.space != call.space ||
      variant.rank != call.box.rank || variant.keywords != call.inputs.keywords.size() ||
      variant.extras != call.inputs.extra_count || variant.team != call.team_kind ||
      variant.schedule.ptr() != call.schedule) {
    return false;
  }
  packed.words.clear();
  for (int axis = 0; axis < call.box.rank; ++axis) {
    packed.words.push_back(call.box.end[axis] - call.box.begin[axis]);
  }
  if (call.team_kind != TeamKind::None) {
    packed.words.push_back(std::max<i64>(call.team.size, 1));
    for (const auto& level : call.team.scratch)
      packed.words.insert(packed.words.end(), level, level + 2);
  }
  return match_reads(variant.reads, call.inputs, packed) &&
         variant.overlap == packed.written_memory_overlaps();
}

void remember(const py::object& key, std::shared_ptr<Variant> variant) {
  if (!tables.count(key.ptr())) {
    py::cpp_function forget([address = key.ptr()](py::handle reference) {
      auto doomed = tables.extract(address);
      reference.dec_ref();
    });
    py::weakref(key, forget).release();
  }
  Variants& variants = tables[key.ptr()];
  variants.insert(variants.begin(), std::move(variant));
  if (variants.size() > most_variants) {
    auto doomed = std::move(variants.back());
    variants.pop_back();
  }
}

std::shared_ptr<Variant> find_variant(const LaunchCall& call, Packed& packed) {
  auto key = borrow(table_key(call.inputs.work));
  if (auto table = tables.find(key.ptr()); table != tables.end()) {
    // A property can run Python, and so other threads, which may reorder the table meanwhile.
    Variants& variants = table->second;
    for (size_t k = 0; k < variants.size(); ++k) {
      std::shared_ptr<Variant> variant = variants[k];
      if (!serves_call(*variant, call, packed)) continue;
      if (k && k < variants.size()) {
        std::rotate(variants.begin(), variants.begin() + k, variants.begin() + k + 1);
      }
      return variant;
    }
  }
  for (int attempt = 0; attempt < 3; ++attempt) {
    auto variant =
        py::handle(dispatcher.specialise)(to_request(call)).cast<std::shared_ptr<Variant>>();
    variant->schedule = borrow(call.schedule);
    remember(key, variant);
    if (serves_call(*variant, call, packed)) return variant;
  }
  refuse(call, PyExc_RuntimeError,
         "a global or an attribute that the workunit uses changes its type each time it is read");
}

// The same code under the schedule that tuning stored for launches of this size, if there is one.
std::shared_ptr<Variant> stored_variant(Variant& variant, int size, int device) {
  if (variant.stored_version != dispatcher.stored_version) {
    variant.stored_version = dispatcher.stored_version;
    auto doomed = std::exchange(variant.stored, {});
  }
  for (const Variant::Stored& stored : variant.stored) {
    if (stored.size_class == size && stored.device == device) return stored.variant;
  }
  i64 version = dispatcher.stored_version;
  auto tuned = variant.owner.attr("stored_variant")(size, device).cast<std::shared_ptr<Variant>>();
  // Another thread may have stored a schedule meanwhile.
  if (version == variant.stored_version) variant.stored.push_back({size, device, tuned});
  return tuned;
}

std::shared_ptr<Variant> find_tuned_variant(const LaunchCall& call, Packed& packed) {
  std::shared_ptr<Variant> variant = find_variant(call, packed);
  if (call.schedule != Py_None) return variant;
  if (auto tuned = stored_variant(*variant, size_class(call.items), call.device)) return tuned;
  return variant;
}

struct LaunchTiming : Timing {
  double bytes = 0;  // stays 0 if the launch raises
};

py::object run_compiled(const LaunchCall& call, LaunchTiming* measured) {
  Packed packed;
  std::shared_ptr<Variant> variant = choose_variant(call, packed);
  advance_counters(variant->reads, packed, 1);
  packed.note_writes();
  ++launches_so_far;

  Totals total = variant->launch(call, packed, call.label, measured);
  if (measured) measured->bytes = packed.bytes();
  if (!variant->returns) return py::none();
  auto number = [&](const Variant::ResultPart& part) {
    return to_python(total.words + part.word, part.stored, part.result);
  };
  if (variant->shape_result.is_none()) return number(variant->parts[0]);
  py::list numbers;
  for (const Variant::ResultPart& part : variant->parts) numbers.append(number(part));
  return variant->shape_result(numbers);
}

// The executable that would run the call, as far as can be told without compiling.
py::object executable_of(const LaunchCall& call) {
  Packed packed;
  return choose_variant(call, packed)->likely_version(call, packed).owner;
}

// Out of line, so that it adds nothing to the path of a launch that nobody observes.
[[gnu::noinline]] py::object run_observed(const LaunchCall& call) {
  LaunchTiming measured;
  bool is_timing = dispatcher.is_timing;
  auto observe = borrow(dispatcher.observe);
  py::object observation = observe(py::handle(call.label), py::handle(call.inputs.work));
  auto end = [&] { observation.attr("end")(measured.start, measured.seconds, measured.bytes); };
  py::object result;
  try {
    result = run_compiled(call, is_timing ? &measured : nullptr);
  } catch (const std::exception&) {
    end();
    throw;
  }
  end();
  return result;
}

py::object run_now(const LaunchCall& call) {
  return dispatcher.observe ? run_observed(call) : run_compiled(call, nullptr);
}

// A launch inside a fused function. An array function comes here only if it was not recorded.
[[gnu::noinline]] py::object queue_or_run(const LaunchCall& call) {
  py::object observer = current_queue->observer;
  PyObject* work = call.inputs.work;
  bool may_wait = (PyFunction_Check(work) || PyMethod_Check(work)) &&
                  call.team_kind == TeamKind::None && call.stream == default_stream;
  if (!may_wait && !observer) return run_now(call);
  Packed packed;
  packed.peeks = true;
  std::shared_ptr<Variant> variant = find_variant(call, packed);
  if (py::object result = may_wait ? record_launch(call, *variant, packed) : py::object()) {
    return result;
  }
  py::object result = run_now(call);
  if (observer) observer.attr("note_launch")(to_request(call), variant->owner);
  return result;
}

// Compiles what the call would run on the host. Its arrays may be traced.
py::object load_ahead(const LaunchCall& call) {
  Packed packed;
  packed.peeks = true;
  std::shared_ptr<Variant> variant = find_tuned_variant(call, packed);
  variant->load(!call.items || guard_holds(variant->guard, packed.words.data(), call.box));
  return py::none();
}

// Whether a variant with these reads would serve these arguments. It waits for no View.
bool reads_match(py::handle reads, bool overlap, py::handle work, py::handle initial,
                 const py::tuple& extras, const py::dict& keywords) {
  Inputs inputs{work.ptr(), initial.ptr(), PySequence_Fast_ITEMS(extras.ptr()), extras.size(), {}};
  for (auto [name, value] : keywords) inputs.keywords.push_back({name.ptr(), value.ptr()});
  Packed packed;
  packed.peeks = true;
  return match_reads(to_reads(reads), inputs, packed) &&
         overlap == packed.written_memory_overlaps();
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

constexpr const char* for_doc = R"(parallel_for([label,] policy, workunit, **arguments)

Run `workunit(i, **arguments)` for each index of `policy`, in any order.

>>> @pk.workunit
... def square(i, out):
...     out[i] = i * i
>>> out = pk.View([4], pk.int64)
>>> pk.parallel_for(4, square, out=out)
>>> print(out)
[0 1 4 9]
)";

constexpr const char* reduce_doc =
    R"(parallel_reduce([label,] policy, workunit[, initial_value], **arguments)

Run `workunit(i, acc, **arguments)` for each index, and return the combined accumulator. After the
workunit may come, for each accumulator, an initial value, a reducer, or a View for the result.

>>> @pk.workunit
... def add_squares(i, acc):
...     acc += i * i
>>> pk.parallel_reduce(4, add_squares)
14
)";

constexpr const char* scan_doc =
    R"(parallel_scan([label,] policy, workunit[, initial_value], **arguments)

Run `workunit(i, acc, final, **arguments)` with `acc` holding the total of all earlier items, and
return the total of all.

>>> @pk.workunit
... def offsets(i, acc, final, out):
...     if final:
...         out[i] = acc
...     acc += i
>>> out = pk.View([4], pk.int64)
>>> pk.parallel_scan(4, offsets, out=out)
6
>>> print(out)
[0 0 1 3]
)";

}  // namespace

std::shared_ptr<Variant> choose_variant(const LaunchCall& call, Packed& packed) {
  std::shared_ptr<Variant> variant = find_tuned_variant(call, packed);
  for (const Packed::Span& span : packed.spans) {
    if (span.device < on_host) refuse_traced();
  }
  if (call.device == on_host && !packed.is_all_on(on_host)) {
    variant->owner.attr("refuse")(packed.arrays());
  }
  if (variant->hazards.test.empty() || !call.items) return variant;
  Variant* version = variant->hazards.version(*variant, packed.words.data(), call.box);
  if (version != variant.get()) variant = {variant, version};
  return variant;
}

py::object launch(const LaunchCall& call) {
  bool is_list = PyList_CheckExact(call.inputs.work) || PyTuple_CheckExact(call.inputs.work);
  if (recorder && !is_list) return py::handle(recorder).attr("launch")(to_request(call));
  if (call.space == Debug || is_list) return py::handle(dispatcher.interpret)(to_request(call));
  return pending_work && current_queue ? queue_or_run(call) : run_now(call);
}

void add_dispatch(py::module_& module) {
  add_functions(module, {method<launch, Pattern::For>("parallel_for", for_doc),
                         method<launch, Pattern::Reduce>("parallel_reduce", reduce_doc),
                         method<launch, Pattern::Scan>("parallel_scan", scan_doc),
                         method<load_ahead>("load_ahead"), method<to_request>("to_request"),
                         method<executable_of>("executable_of")});
  using namespace pybind11::literals;
  py::class_<Variant, std::shared_ptr<Variant>>(module, "Variant")
      .def(py::init([](const py::kwargs& fields) {
        return backend_of(fields["space"].cast<int>()).make_variant(fields);
      }));
  module.def("set_hooks", &set_hooks, "adapt"_a, "as_policy"_a, "specialise"_a, "interpret"_a);
  module.def("set_observer", &set_observer);
  module.def("may_collide", [](py::handle a, py::handle b) {
    Packed packed;
    for (py::handle value : {a, b}) {
      ArrayRef array = peek_array(value.ptr()).value();
      if (array.kind == Unsupported) array.kind = array.packed_kind;
      packed.add(array, false);
    }
    return packed.may_collide(packed.spans.end()[-2], packed.spans.back());
  });
  module.def("reads_match", &reads_match);
  module.def("size_class", &size_class);
  module.def("forget_stored_schedules", [] { ++dispatcher.stored_version; });
  module.def("get_default_space", [] { return default_space(); });
  module.def("set_own_space", [](int space) { return std::exchange(thread_space, space); });
  module.def("set_default_space", [](int space) { dispatcher.default_space = space; });
  module.def("get_threads", [] { return dispatcher.threads; });
  module.def("set_threads", [](int threads) { dispatcher.threads = threads; });
}

}  // namespace pkport
