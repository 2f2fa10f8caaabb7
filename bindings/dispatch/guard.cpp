#include "guard.hpp"

#include <limits>

namespace pkport {
namespace {

using Wide = __int128;

constexpr i64 lowest = std::numeric_limits<i64>::min(), highest = std::numeric_limits<i64>::max();

struct Interval {
  i64 low, high;  // inclusive
  bool empty() const { return low > high; }
};

constexpr Interval nothing{1, 0}, anything{lowest, highest};

// A kernel's integers wrap, so a result that overflows could be anything.
Interval interval_of(Wide low, Wide high) {
  if (low > high) return nothing;
  if (low < lowest || high > highest) return anything;
  return {static_cast<i64>(low), static_cast<i64>(high)};
}

template <class Operation>
Interval corners(Interval a, Interval b, Operation operation) {
  auto [low, high] = std::minmax({operation(a.low, b.low), operation(a.low, b.high),
                                  operation(a.high, b.low), operation(a.high, b.high)});
  return interval_of(low, high);
}

Interval either(Interval a, Interval b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Interval range_values(Interval start, Interval stop, Interval step) {
  if (step.empty()) return nothing;
  Wide last = Wide{stop.high} - 1;
  if (start.low == start.high && step.low == step.high && step.low > 1 && last >= start.low) {
    last -= (last - start.low) % step.low;
  }
  return either(step.high > 0 ? interval_of(start.low, last) : nothing,
                step.low < 0 ? interval_of(Wide{stop.low} + 1, start.high) : nothing);
}

Interval combine(GuardOp op, Interval a, Interval b) {
  switch (op) {
    case GuardOp::Add:
      return interval_of(Wide{a.low} + b.low, Wide{a.high} + b.high);
    case GuardOp::Subtract:
      return interval_of(Wide{a.low} - b.high, Wide{a.high} - b.low);
    case GuardOp::Multiply:
      return corners(a, b, [](Wide x, Wide y) { return x * y; });
    case GuardOp::FloorDivide:
      if (b.low <= 0) return anything;
      return corners(a, b, [](i64 x, i64 y) { return Wide{x / y - (x % y < 0)}; });
    case GuardOp::Remainder:
      if (b.low <= 0) return anything;
      return a.low >= 0 && a.high < b.low ? a : Interval{0, b.high - 1};
    case GuardOp::BitwiseAnd:
      if (a.low < 0 && b.low < 0) return anything;
      return {0, std::min(a.low < 0 ? highest : a.high, b.low < 0 ? highest : b.high)};
    case GuardOp::Minimum:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case GuardOp::Maximum:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case GuardOp::AtLeast:
      return {std::max(a.low, b.low), a.high};
    case GuardOp::AtMost:
      return {a.low, std::min(a.high, b.high)};
    case GuardOp::Above:
      return interval_of(std::max<Wide>(a.low, Wide{b.low} + 1), a.high);
    case GuardOp::Below:
      return interval_of(a.low, std::min<Wide>(a.high, Wide{b.high} - 1));
    case GuardOp::Except:
      if (b.low != b.high) return a;
      return interval_of(Wide{a.low} + (a.low == b.low), Wide{a.high} - (a.high == b.low));
    default:
      return anything;
  }
}

}  // namespace

std::vector<GuardInstruction> to_guard(py::handle instructions) {
  std::vector<GuardInstruction> guard;
  for (auto [op, a, b, c] : instructions.cast<std::vector<std::array<i64, 4>>>()) {
    guard.push_back({static_cast<GuardOp>(op), a, b, c});
  }
  return guard;
}

bool guard_holds(const std::vector<GuardInstruction>& guard, const Word* arguments, const Box& box,
                 std::vector<i64>* notes) {
  constexpr size_t few = 128;
  Interval on_stack[few];
  std::unique_ptr<Interval[]> on_heap(guard.size() > few ? new Interval[guard.size()] : nullptr);
  Interval* values = on_heap ? on_heap.get() : on_stack;
  for (size_t k = 0; k < guard.size(); ++k) {
    const GuardInstruction& step = guard[k];
    switch (step.op) {
      case GuardOp::Constant:
        values[k] = {step.a, step.a};
        continue;
      case GuardOp::Argument:
        values[k] = {arguments[step.a], arguments[step.a]};
        continue;
      case GuardOp::Axis:
        values[k] = {box.begin[step.a], box.end[step.a] - 1};
        continue;
      case GuardOp::First:
        values[k] = {box.begin[step.a], box.begin[step.a]};
        continue;
      case GuardOp::Last:
        values[k] = {box.end[step.a] - 1, box.end[step.a] - 1};
        continue;
      case GuardOp::Note:
        notes->insert(notes->end(), {values[step.a].low, values[step.a].high});
        continue;
      case GuardOp::Anything:
        values[k] = anything;
        continue;
      default:
        break;
    }
    Interval a = values[step.a], b = values[step.b];
    if (step.op == GuardOp::Either) {
      values[k] = either(a, b);
    } else if (a.empty() || b.empty()) {
      values[k] = nothing;
    } else if (step.op == GuardOp::Range) {
      values[k] = range_values(a, b, values[step.c]);
    } else if (step.op == GuardOp::Within) {
      if (a.low < 0 || a.high >= b.low) return false;
    } else {
      values[k] = combine(step.op, a, b);
    }
  }
  return true;
}

std::optional<Box> guarded_inside(const std::vector<GuardInstruction>& guard, const Word* arguments,
                                  const Box& box) {
  for (i64 margin = 1; margin <= 16; margin *= 2) {
    Box inside = box;
    for (int axis = 0; axis < box.rank; ++axis) {
      if (box.end[axis] - box.begin[axis] <= 2 * margin) continue;
      inside.begin[axis] += margin;
      inside.end[axis] -= margin;
    }
    if (!guard_holds(guard, arguments, inside)) continue;
    for (int axis = 0; axis < box.rank; ++axis) {
      for (auto side : {&Box::begin, &Box::end}) {
        Box wider = inside;
        (wider.*side)[axis] = (box.*side)[axis];
        if (guard_holds(guard, arguments, wider)) inside = wider;
      }
    }
    return inside;
  }
  return {};
}

}  // namespace pkport
