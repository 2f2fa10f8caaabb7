// The executor's list of steps. pkport/runtime/steps.py builds it, and says what each step means.
#pragma once

#include <variant>

#include "../views/values.hpp"

namespace pkport {

struct FrozenLaunch;

// A constant, or a value that comes from one slot of the frame.
struct StepArgument {
  struct SlotWindow {
    std::vector<Py_ssize_t> shape, strides;
    Py_ssize_t offset;
  };

  std::optional<size_t> slot;
  py::object object;  // the constant; with a slot, a function to apply to its value, or None
  std::optional<SlotWindow> window;

  py::object value(const py::list& frame) const;
};

struct StepList {
  using Body = std::shared_ptr<StepList>;

  struct CallStep {
    py::object function;
    std::vector<StepArgument> arguments;
    py::tuple names;  // of the last arguments
    std::optional<size_t> result;
    bool is_brief;
  };
  struct ReleaseStep {
    size_t slot;
  };
  struct ForStep {
    size_t counter;
    StepArgument start, stop, step;
    py::object counter_type;
    Body body;
  };
  struct WhileStep {
    Body header;
    StepArgument condition;
    Body body;
  };
  struct BranchStep {
    StepArgument condition;
    Body then, otherwise;
  };
  using Step = std::variant<CallStep, ReleaseStep, ForStep, WhileStep, BranchStep,
                            std::shared_ptr<FrozenLaunch>>;

  std::vector<Step> steps;

  void run(const py::list& frame) const;
};

}  // namespace pkport
