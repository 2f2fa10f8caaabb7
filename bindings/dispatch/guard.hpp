// The test that replaces per-access index checks: interval arithmetic over a box of items and the
// launch's arguments. pkport/analysis/guard.py writes these programs.
#pragma once

#include "../abi.hpp"
#include "../python.hpp"

namespace pkport {

enum class GuardOp {
  Constant,  // a
  Argument,  // word a
  Axis,      // the box along axis a
  First,     // its first index
  Last,
  Anything,
  // From here on, a, b and c name earlier instructions.
  Add,
  Subtract,
  Multiply,
  FloorDivide,
  Remainder,
  BitwiseAnd,
  Minimum,
  Maximum,
  Either,
  AtLeast,
  AtMost,
  Above,
  Below,
  Except,
  Range,   // the values of range(a, b, c)
  Within,  // the guard fails unless 0 <= a < b
  Note,    // a is appended to the notes
};

struct GuardInstruction {
  GuardOp op;
  i64 a, b, c;
};

// True if every hoisted index is in bounds, and not negative, for every item of `box`.
bool guard_holds(const std::vector<GuardInstruction>& guard, const Word* arguments, const Box& box,
                 std::vector<i64>* notes = nullptr);

// From a list of pkport.analysis.guard.GuardInstruction.
std::vector<GuardInstruction> to_guard(py::handle instructions);

// The box without a few layers at its edges, if the guard holds for that. A stencil that wraps
// around fails it only at the edges.
std::optional<Box> guarded_inside(const std::vector<GuardInstruction>& guard, const Word* arguments,
                                  const Box& box);

}  // namespace pkport
