#include "dispatch.hpp"

#include <algorithm>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "cuda/launch.hpp"
#include "execute.hpp"
#include "frozen.hpp"
#include "fused.hpp"
#include "small.hpp"

namespace pkport {

Dispatcher dispatcher;
thread_local int own_space = -1;

namespace {

constexpr const char* pattern_names[] = {"parallel_for", "parallel_reduce", "parallel_scan"};
constexpr size_t most_variants = 256;

PyObject* cells_name;
PyObject* initial_value_name;
PyObject* packed_name;
PyObject* queue_name;
PyObject* schedule_name;
PyObject* team_name;

struct Call {
  Pattern pattern;
  PyObject* label = Py_None;
  int space;
  int device = -1;  // the current one
  cuda::Handle stream = cuda::legacy_stream;
  Box box;
  i64 items = 1;
  TeamKind team_kind = TeamKind::None;
  TeamShape team;
  PyObject* policy;
  PyObject* schedule = Py_None;
  Inputs inputs;
};

using Variants = std::vector<std::shared_ptr<Variant>>;  // most recently used first

// Keyed by code object, so that every closure of one `def` shares its variants.
auto& tables = *new std::unordered_map<PyObject*, Variants>;

[[noreturn]] void refuse(const Call& call, PyObject* type, const std::string& problem) {
  PyErr_Format(type, "%s: %s", pattern_names[static_cast<int>(call.pattern)], problem.c_str());
  throw py::error_already_set();
}

void parse_policy(Call& call, PyObject* policy) {
  Box& box = call.box;
  int overflow = 1;
  if (PyLong_CheckExact(policy)) box.end[0] = PyLong_AsLongLongAndOverflow(policy, &overflow);
  if (!overflow) {
    call.space = default_space();
    box.rank = 1;
    box.begin[0] = 0;
  } else {
    auto packed = py::reinterpret_steal<py::object>(PyObject_GetAttr(policy, packed_name));
    if (!packed || !PyTuple_CheckExact(packed.ptr())) {
      PyErr_Clear();
      packed = py::handle(dispatcher.as_policy)(py::handle(policy)).attr(packed_name);
    } else if (py::object team = py::handle(policy).attr(team_name); !team.is_none()) {
      auto field = [&](int k) { return py::cast<i64>(PyTuple_GetItem(team.ptr(), k)); };
      call.team = {field(0), field(1), {{field(2), field(3)}, {field(4), field(5)}}};
      call.team_kind = TeamKind::Many;
    }
    // (space, begin, end, begin, end, ...)
    auto field = [&](int k) { return py::cast<i64>(PyTuple_GetItem(packed.ptr(), k)); };
    call.space = static_cast<int>(field(0));
    if (call.space != Cuda && call.team_kind == TeamKind::Many && call.team.size <= 1) {
      call.team_kind = TeamKind::Solo;
    }
    if (call.space == Cuda) {
      // (device, stream, what keeps the stream alive)
      py::object queue = py::getattr(policy, queue_name, py::none());
      if (!queue.is_none()) {
        call.device = py::cast<int>(PyTuple_GetItem(queue.ptr(), 0));
        call.stream = PyLong_AsVoidPtr(PyTuple_GetItem(queue.ptr(), 1));
      }
    }
    box.rank = std::min<int>(PyTuple_Size(packed.ptr()) / 2, max_rank);
    for (int axis = 0; axis < box.rank; ++axis) {
      box.begin[axis] = field(1 + 2 * axis);
      box.end[axis] = field(2 + 2 * axis);
    }
  }
  for (int axis = 0; axis < box.rank; ++axis) {
    if (box.end[axis] <= box.begin[axis]) {
      box.end[axis] = box.begin[axis];
      call.items = 0;
    }
  }
  for (int axis = 0; axis < box.rank; ++axis) {
    i64 extent;
    if (__builtin_sub_overflow(box.end[axis], box.begin[axis], &extent) ||
        __builtin_mul_overflow(call.items, extent, &call.items)) {
      refuse(call, PyExc_OverflowError, "the range has more than 2**63 - 1 items");
    }
  }
}

void parse(Call& call, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  bool accumulates = call.pattern != Pattern::For;
  PyObject* const* values = args + count;
  if (count && (PyUnicode_Check(*args) || *args == Py_None)) {
    call.label = *args++;
    --count;
  }
  if (count < 2) {
    refuse(call, PyExc_TypeError,
           "expected ([label,] policy, workunit), followed by the workunit's own arguments as "
           "keywords");
  }
  parse_policy(call, call.policy = args[0]);
  call.inputs.work = args[1];
  call.inputs.extras = args + 2;
  call.inputs.extra_count = count - 2;
  Py_ssize_t keywords = names ? PyTuple_GET_SIZE(names) : 0;
  call.inputs.keywords.reserve(keywords);
  for (Py_ssize_t k = 0; k < keywords; ++k) {
    PyObject* name = PyTuple_GET_ITEM(names, k);
    if (name == schedule_name) {
      call.schedule = values[k];
    } else if (accumulates && PyUnicode_Compare(name, initial_value_name) == 0) {
      call.inputs.initial = values[k];
    } else {
      call.inputs.keywords.push_back({name, values[k]});
    }
  }
}

int device_of(const Call& call) {
  return call.space != Cuda ? 0 : call.device < 0 ? cuda::current_device() : call.device;
}

// The fields of pkport.parallel.request.Request.
py::tuple to_request(const Call& call) {
  py::tuple begin(call.box.rank), end(call.box.rank);
  for (int axis = 0; axis < call.box.rank; ++axis) {
    begin[axis] = call.box.begin[axis];
    end[axis] = call.box.end[axis];
  }
  py::tuple extras(call.inputs.extra_count);
  for (size_t k = 0; k < extras.size(); ++k) extras[k] = py::handle(call.inputs.extras[k]);
  py::dict keywords;
  for (const Keyword& keyword : call.inputs.keywords)
    keywords[keyword.name] = py::handle(keyword.value);
  return py::make_tuple(static_cast<int>(call.pattern), py::handle(call.label), call.space, begin,
                        end, py::handle(call.inputs.work),
                        py::handle(call.inputs.initial ? call.inputs.initial : Py_None), keywords,
                        extras, py::handle(call.policy), static_cast<int>(call.team_kind),
                        py::handle(call.schedule),
                        call.space == Cuda ? device_of(call) : std::max(cuda::chosen_device, 0));
}

PyObject* table_key(PyObject* work) {
  if (PyMethod_Check(work)) work = PyMethod_GET_FUNCTION(work);
  return PyFunction_Check(work) ? PyFunction_GET_CODE(work) : work;
}

bool fits(const Variant& variant, const Call& call, Packed& packed) {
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
  return replay(variant.reads, call.inputs, packed) &&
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

std::shared_ptr<Variant> find_variant(const Call& call, Packed& packed) {
  auto key = py::reinterpret_borrow<py::object>(table_key(call.inputs.work));
  if (auto table = tables.find(key.ptr()); table != tables.end()) {
    // A property can run Python, and so other threads, which may reorder the table meanwhile.
    Variants& variants = table->second;
    for (size_t k = 0; k < variants.size(); ++k) {
      std::shared_ptr<Variant> variant = variants[k];
      if (!fits(*variant, call, packed)) continue;
      if (k && k < variants.size()) {
        std::rotate(variants.begin(), variants.begin() + k, variants.begin() + k + 1);
      }
      return variant;
    }
  }
  for (int attempt = 0; attempt < 3; ++attempt) {
    auto variant =
        py::handle(dispatcher.specialise)(to_request(call)).cast<std::shared_ptr<Variant>>();
    variant->schedule = py::reinterpret_borrow<py::object>(call.schedule);
    remember(key, variant);
    if (fits(*variant, call, packed)) return variant;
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
  for (const Variant::Stored& each : variant.stored) {
    if (each.size_class == size && each.device == device) return each.variant;
  }
  i64 version = dispatcher.stored_version;
  auto found = variant.owner.attr("stored_variant")(size, device).cast<std::shared_ptr<Variant>>();
  // Another thread may have stored a schedule meanwhile.
  if (version == variant.stored_version) variant.stored.push_back({size, device, found});
  return found;
}

std::shared_ptr<Variant> choose_variant(const Call& call, Packed& packed) {
  packed.words.reserve(48);
  std::shared_ptr<Variant> variant = find_variant(call, packed);
  if (call.schedule == Py_None) {
    auto tuned = stored_variant(*variant, size_class(call.items), device_of(call));
    if (tuned) variant = tuned;
  }
  for (const Packed::Span& span : packed.spans) {
    if (span.device < on_host) refuse_traced();
  }
  if (call.space != Cuda && !packed.is_all_on(on_host)) {
    variant->owner.attr("refuse")(packed.arrays());
  }
  return variant;
}

struct Measurement : Timing {
  double bytes = 0;  // stays 0 if the launch raises
};

py::object run_compiled(const Call& call, Measurement* measured) {
  cuda::Device* gpu = call.space == Cuda ? &cuda::Device::get(device_of(call)) : nullptr;
  Packed packed;
  std::shared_ptr<Variant> variant = choose_variant(call, packed);
  advance_counters(variant->reads, packed);

  Accumulator total = gpu ? cuda::launch(*variant, packed, call.box, call.items, call.team,
                                         {*gpu, call.stream}, call.label, measured)
                          : execute(*variant, packed.words.data(), call.box, call.items,
                                    step_is_brief ? 1 : dispatcher.threads, measured);
  if (measured) measured->bytes = packed.bytes();
  if (!variant->returns) return py::none();
  auto number = [&](const Variant::Part& part) {
    return to_python(total.words + part.word, part.stored, part.result);
  };
  if (variant->shape_result.is_none()) return number(variant->parts[0]);
  py::list numbers;
  for (const Variant::Part& part : variant->parts) numbers.append(number(part));
  return variant->shape_result(numbers);
}

// Out of line, so that it adds nothing to the path of a launch that nobody observes.
[[gnu::noinline]] py::object run_observed(const Call& call) {
  Measurement measured;
  bool is_timing = dispatcher.is_timing;
  auto observe = py::reinterpret_borrow<py::object>(dispatcher.observe);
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

py::object launch(const Call& call) {
  bool is_list = PyList_CheckExact(call.inputs.work) || PyTuple_CheckExact(call.inputs.work);
  if (recorder && !is_list) return py::handle(recorder).attr("launch")(to_request(call));
  if (call.space == Debug || is_list) return py::handle(dispatcher.interpret)(to_request(call));
  return dispatcher.observe ? run_observed(call) : run_compiled(call, nullptr);
}

// What pkport.distributed must know before it launches: the executable, the distributed Views in
// the order of the kernel's arrays, and (pool, attribute, count) for each random pool.
py::object survey(const Call& call) {
  Packed packed;
  std::shared_ptr<Variant> variant = choose_variant(call, packed);
  py::list views, counters;
  for (size_t k = 0; k < variant->reads.size(); ++k) {
    const Read& read = variant->reads[k];
    const py::object& parent = packed.slots[read.parent];
    if (read.key.ptr() == cells_name) views.append(parent);
    if (read.written && read.expect == Expect::Scalar) {
      counters.append(py::make_tuple(parent, read.key, packed.slots[k + 1]));
    }
  }
  return py::make_tuple(variant->owner, views, counters);
}

template <Pattern pattern, auto act>
PyObject* entry(PyObject*, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  try {
    Call call;
    call.pattern = pattern;
    parse(call, args, count, names);
    return act(call).release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_SystemError, error.what());
  }
  return nullptr;
}

template <Pattern pattern, auto act = launch>
PyMethodDef method(const char* name, const char* doc = nullptr) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry<pattern, act>)),
          METH_FASTCALL | METH_KEYWORDS, doc};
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

py::tuple freeze(int pattern, const py::tuple& values, const py::tuple& names) {
  Call call;
  call.pattern = static_cast<Pattern>(pattern);
  parse(call, PySequence_Fast_ITEMS(values.ptr()), values.size() - names.size(), names.ptr());
  auto frozen = std::make_shared<Frozen>();
  Packed& packed = frozen->packed;
  frozen->device = call.space == Cuda ? cuda::Device::get(device_of(call)).number : on_host;
  frozen->variant = choose_variant(call, packed);
  frozen->box = call.box;
  frozen->items = call.items;
  if (call.team_kind != TeamKind::None) frozen->team = call.team;
  py::list attributes = frozen->int_attributes();
  std::vector<py::object> arrays;
  for (const Packed::Span& span : packed.spans) {
    arrays.push_back(py::reinterpret_borrow<py::object>(span.object));
  }
  packed.slots = std::move(arrays);
  return py::make_tuple(frozen, attributes);
}

void add_dispatch_functions(py::module_& module) {
  cells_name = PyUnicode_InternFromString("_pkport_cells");
  initial_value_name = PyUnicode_InternFromString("initial_value");
  queue_name = PyUnicode_InternFromString("_pkport_queue");
  schedule_name = PyUnicode_InternFromString("_pkport_schedule");
  team_name = PyUnicode_InternFromString("_pkport_team");
  packed_name = PyUnicode_InternFromString("_pkport_range");
  static PyMethodDef methods[] = {method<Pattern::For>("parallel_for", for_doc),
                                  method<Pattern::Reduce>("parallel_reduce", reduce_doc),
                                  method<Pattern::Scan>("parallel_scan", scan_doc),
                                  method<Pattern::For, to_request>("parse_for"),
                                  method<Pattern::Reduce, to_request>("parse_reduce"),
                                  method<Pattern::Scan, to_request>("parse_scan"),
                                  method<Pattern::For, survey>("survey_for"),
                                  method<Pattern::Reduce, survey>("survey_reduce"),
                                  {}};
  if (PyModule_AddFunctions(module.ptr(), methods)) throw py::error_already_set();
}

}  // namespace pkport
