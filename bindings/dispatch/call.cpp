#include "call.hpp"

#include "dispatch.hpp"

namespace pkport {
namespace {

constexpr const char* pattern_names[] = {"parallel_for", "parallel_reduce", "parallel_scan"};

PyObject* initial_value_name;
PyObject* packed_name;
PyObject* queue_name;
PyObject* schedule_name;
PyObject* team_name;

void parse_policy(LaunchCall& call, PyObject* policy) {
  Box& box = call.box;
  int overflow = 1;
  if (PyLong_CheckExact(policy)) box.end[0] = PyLong_AsLongLongAndOverflow(policy, &overflow);
  if (!overflow) {
    call.space = default_space();
    call.device = backend_of(call.space).current_device();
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
    call.device = backend_of(call.space).current_device();
    if (call.device == on_host) {
      if (call.team_kind == TeamKind::Many && call.team.size <= 1) call.team_kind = TeamKind::Solo;
    } else if (py::object queue = py::getattr(policy, queue_name, py::none()); !queue.is_none()) {
      // (device, stream, what keeps the stream alive)
      call.device = py::cast<int>(PyTuple_GetItem(queue.ptr(), 0));
      call.stream = PyLong_AsVoidPtr(PyTuple_GetItem(queue.ptr(), 1));
    }
    box.rank = std::min<int>(PyTuple_Size(packed.ptr()) / 2, max_rank);
    for (int axis = 0; axis < box.rank; ++axis) {
      box.begin[axis] = field(1 + 2 * axis);
      box.end[axis] = field(2 + 2 * axis);
    }
  }
  count_items(call);
}

}  // namespace

void init_calls() {
  initial_value_name = PyUnicode_InternFromString("initial_value");
  queue_name = PyUnicode_InternFromString("_pkport_queue");
  schedule_name = PyUnicode_InternFromString("_pkport_schedule");
  team_name = PyUnicode_InternFromString("_pkport_team");
  packed_name = PyUnicode_InternFromString("_pkport_range");
}

void refuse(const LaunchCall& call, PyObject* type, const std::string& problem) {
  PyErr_Format(type, "%s: %s", pattern_names[static_cast<int>(call.pattern)], problem.c_str());
  throw py::error_already_set();
}

Pattern pattern_of(PyObject* dispatch) {
  std::string name = py::str(py::handle(dispatch).attr("__name__"));
  auto place = std::find(std::begin(pattern_names), std::end(pattern_names), name);
  if (place == std::end(pattern_names)) throw py::type_error(name + " does not launch a workunit");
  return static_cast<Pattern>(place - pattern_names);
}

void count_items(LaunchCall& call) {
  Box& box = call.box;
  call.items = 1;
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

void parse(LaunchCall& call, PyObject* const* args, Py_ssize_t count, PyObject* names) {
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

py::tuple to_request(const LaunchCall& call) {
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
                        py::handle(call.schedule), call.device);
}

}  // namespace pkport
