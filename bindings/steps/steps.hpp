// The executor's list of steps. pkport/runtime/steps.py builds it, and says what each step means.
#pragma once

#include <variant>
#include <vector>

#include "../views/values.hpp"

namespace pkport {

struct Frozen;

// A constant, or a value that comes from one slot of the frame.
struct Argument {
  struct Window {
    std::vector<Py_ssize_t> shape, strides;
    Py_ssize_t offset;
  };

  std::optional<size_t> slot;
  py::object object;  // the constant; with a slot, a function to apply to its value, or None
  std::optional<Window> window;

  py::object value(const py::list& frame) const;
};

struct StepList {
  using Body = std::shared_ptr<StepList>;

  struct Call {
    py::object function;
    std::vector<Argument> arguments;
    py::tuple names;  // of the last arguments
    std::optional<size_t> result;
    bool is_brief;
  };
  struct Release {
    size_t slot;
  };
  struct For {
    size_t counter;
    Argument start, stop, step;
    py::object counter_type;
    Body body;
  };
  struct While {
    Body header;
    Argument condition;
    Body body;
  };
  struct Branch {
    Argument condition;
    Body then, otherwise;
  };
  using Step = std::variant<Call, Release, For, While, Branch, std::shared_ptr<Frozen>>;

  std::vector<Step> steps;

  void run(const py::list& frame) const;
};

}  // namespace pkport
