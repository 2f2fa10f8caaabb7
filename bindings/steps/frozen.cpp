#include "frozen.hpp"

namespace pkport {

py::list Frozen::int_attributes() const {
  py::list found;
  size_t word = packed.words.size();
  for (auto read = variant->reads.rbegin(); read != variant->reads.rend(); ++read) {
    if (read->expect == Expect::Array) word -= 1 + 2 * read->size;
    if (read->expect != Expect::Scalar) continue;
    word -= size_shift(static_cast<Kind>(read->kind)) > 3 ? 2 : 1;
    if (read->step == Step::Attribute && (read->kind == PythonInt || read->written)) {
      found.append(py::make_tuple(packed.slots[read->parent], read->key, word, read->written));
    }
  }
  return found;
}

bool Frozen::guard_moves() const {
  for (const GuardStep& step : variant->guard) {
    for (const Counter& counter : counters) {
      if (step.op == GuardOp::Argument && step.a == static_cast<i64>(counter.word)) return true;
    }
  }
  return false;
}

bool Frozen::guard_always_holds() const {
  return !items || (!guard_moves() && guard_holds(variant->guard, packed.words.data(), box));
}

void Frozen::set_counters(const std::vector<Word>& counts, i64 iteration) {
  for (const Counter& counter : counters) {
    packed.words[counter.word] =
        std::uint64_t(iteration) * counter.stride + counts[counter.pool] + counter.offset;
  }
}

}  // namespace pkport
