#include "frozen.hpp"

#include "../dispatch/dispatch.hpp"

namespace pkport {
namespace {

// The int attributes that a launch reads: (object, name, word, whether the launch adds one to it).
py::list int_attributes(const Variant& variant, const Packed& packed) {
  py::list attributes;
  size_t word = packed.words.size();
  for (auto read = variant.reads.rbegin(); read != variant.reads.rend(); ++read) {
    if (read->expect == Expect::Array) word -= 1 + 2 * read->size;
    if (read->expect != Expect::Scalar) continue;
    word -= size_shift(static_cast<Kind>(read->kind)) > 3 ? 2 : 1;
    if (read->step == ReadSource::Attribute && (read->kind == PythonInt || read->written)) {
      attributes.append(py::make_tuple(packed.slots[read->parent], read->key, word, read->written));
    }
  }
  return attributes;
}

// Returns the FrozenLaunch, and its `int_attributes`.
py::tuple freeze(const LaunchCall& call) {
  auto frozen = std::make_shared<FrozenLaunch>();
  static_cast<Domain&>(*frozen) = call;
  frozen->stream = default_stream;  // nothing here keeps the policy's stream alive
  Packed& packed = frozen->packed;
  frozen->variant = choose_variant(call, packed);
  py::list attributes = int_attributes(*frozen->variant, packed);
  std::vector<py::object> arrays;
  for (const Packed::Span& span : packed.spans) arrays.push_back(borrow(span.object));
  packed.slots = std::move(arrays);
  return py::make_tuple(frozen, attributes);
}

}  // namespace

bool FrozenLaunch::guard_moves() const {
  for (const GuardInstruction& step : variant->guard) {
    for (const Counter& counter : counters) {
      if (step.op == GuardOp::Argument && step.a == static_cast<i64>(counter.word)) return true;
    }
  }
  return false;
}

bool FrozenLaunch::guard_always_holds() const {
  return !items || (!guard_moves() && guard_holds(variant->guard, packed.words.data(), box));
}

void FrozenLaunch::set_counters(const std::vector<Word>& counts, i64 iteration) {
  for (const Counter& counter : counters) {
    packed.words[counter.word] =
        std::uint64_t(iteration) * counter.stride + counts[counter.pool] + counter.offset;
  }
}

void FrozenLaunch::launch(const py::list& frame) const {
  Packed arguments = packed;
  for (const Counter& counter : counters) {
    arguments.words[counter.word] = frame[counter.pool].cast<std::uint64_t>() + counter.offset;
  }
  packed.note_writes();
  variant->launch(*this, arguments, Py_None, nullptr);
}

std::vector<std::shared_ptr<FrozenLaunch>> frozen_launches(const StepList& steps) {
  std::vector<std::shared_ptr<FrozenLaunch>> launches;
  for (const auto& step : steps.steps)
    launches.push_back(std::get<std::shared_ptr<FrozenLaunch>>(step));
  return launches;
}

std::vector<double> Replayer::run(i64 iterations, const std::vector<Word>& counts, bool is_timed) {
  for (const auto& launch : launches_) launch->packed.note_writes();
  std::vector<double> seconds;
  stopped_at.reset();
  repeat(iterations, counts, is_timed ? &seconds : nullptr);
  return seconds;
}

void add_frozen(py::module_& module) {
  py::class_<FrozenLaunch, std::shared_ptr<FrozenLaunch>>(module, "FrozenLaunch")
      .def("load", [](FrozenLaunch& self) { self.variant->load(self.guard_always_holds()); })
      .def("add_counter",
           [](FrozenLaunch& self, size_t word, size_t pool, Word offset, Word stride) {
             self.counters.push_back({word, pool, offset, stride});
           })
      .def_property_readonly("executable",
                             [](const FrozenLaunch& self) { return self.variant->owner; })
      .def_property_readonly("arrays",
                             [](const FrozenLaunch& self) { return self.packed.arrays(); })
      .def_property_readonly("bytes", [](const FrozenLaunch& self) { return self.packed.bytes(); });
  add_functions(module, {method<freeze>("freeze")});
  py::class_<Replayer>(module, "Replayer")
      .def("run", &Replayer::run)
      .def("cancel", &Replayer::cancel)
      .def_readonly("stopped_at", &Replayer::stopped_at);
}

}  // namespace pkport
