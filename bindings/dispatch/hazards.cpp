
#include "variant.hpp"

namespace pkport {

void Hazards::add_inputs(const std::vector<GuardInstruction>& guard) {
  for (const GuardInstruction& step : guard) {
    if (step.op == GuardOp::Argument && !std::count(inputs_.begin(), inputs_.end(), step.a)) {
      inputs_.push_back(step.a);
    }
  }
  recent_ = {};
}

bool Hazards::matches(const Recent& recent, const Word* arguments, const Box& box) const {
  const i64* value = recent.values.data();
  for (int axis = 0; axis < box.rank; ++axis) {
    if (*value++ != box.begin[axis] || *value++ != box.end[axis]) return false;
  }
  return std::all_of(inputs_.begin(), inputs_.end(),
                     [&](i64 word) { return *value++ == arguments[word]; });
}

Variant* Hazards::version(Variant& usual, const Word* arguments, const Box& box) {
  for (const Recent& recent : recent_) {
    if (recent.version && matches(recent, arguments, box)) return recent.version;
  }
  Variant* version = guard_holds(test, arguments, box) ? &usual : review(usual, arguments, box);
  Recent& oldest = recent_[misses_++ % recent_.size()];
  oldest.version = nullptr;
  oldest.values.resize(2 * box.rank + inputs_.size());
  i64* value = oldest.values.data();
  for (int axis = 0; axis < box.rank; ++axis) *value++ = box.begin[axis], *value++ = box.end[axis];
  for (i64 word : inputs_) *value++ = arguments[word];
  return oldest.version = version;
}

Variant* Hazards::review(Variant& usual, const Word* arguments, const Box& box) {
  // A review takes milliseconds. After this many, a version with every remedy runs without one.
  constexpr size_t most_reviews = 256;
  if (!review_key_) add_inputs(*(review_key_ = to_guard(usual.owner.attr("review_key")())));
  std::vector<i64> begin(box.begin, box.begin + box.rank), end(box.end, box.end + box.rank);
  std::vector<i64> key = begin;
  key.insert(key.end(), end.begin(), end.end());
  guard_holds(*review_key_, arguments, box, &key);
  if (reviewed_.size() >= most_reviews && !reviewed_.count(key)) key.clear();
  if (auto earlier = reviewed_.find(key); earlier != reviewed_.end()) return earlier->second;
  std::vector<Word> words(arguments, arguments + usual.words);
  py::object version = key.empty() ? usual.owner.attr("unreviewed_version")()
                                   : usual.owner.attr("reviewed_version")(key, words, begin, end);
  return reviewed_[key] = version.is_none() ? &usual : version.cast<Variant*>();
}

}  // namespace pkport
