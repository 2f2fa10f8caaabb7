#include "record.hpp"

#include "../dispatch/dispatch.hpp"
#include "../views/view.hpp"

namespace pkport {
namespace {

constexpr size_t most_operations = 1 << 12;

auto& operations = *new std::unordered_map<Key, std::shared_ptr<Operation>, KeyHash>;
PyObject *describe_call, *describe_launch;

Operation::Result as_result_of(const py::tuple& fields) {
  Operation::Result result{fields[0].cast<int>(), nullptr, 0, false, false, false, py::object()};
  if (fields[1].is_none()) return result;
  ViewBase* view = as_view(fields[1].ptr());
  auto layout = std::make_shared<ArrayLayout>(*peek_array(view->array));
  layout->device = fields[3].is_none() ? on_host : fields[3].cast<int>();
  py::dict attributes = fields[1].attr("__dict__");
  return {result.source,
          std::move(layout),
          fields[2].cast<i64>(),
          bool(view->is_element),
          bool(view->is_owner),
          bool(view->is_atomic),
          attributes.empty() ? py::object() : attributes};
}

std::shared_ptr<Operation> as_operation(py::object description) {
  static i64 serials = 0;
  auto operation = std::make_shared<Operation>();
  operation->serial = ++serials;
  operation->description = description;
  if (description.is_none()) return operation;
  for (py::handle writes : description.attr("writes")) {
    operation->writes.push_back(writes.cast<bool>());
  }
  operation->converters = description.attr("converters").cast<std::vector<py::object>>();
  operation->constant_exponents =
      description.attr("constant_exponents").cast<std::vector<double>>();
  operation->new_buffers = description.attr("made").cast<size_t>();
  for (py::handle fields : description.attr("results")) {
    operation->results.push_back(as_result_of(fields.cast<py::tuple>()));
  }
  operation->finish = description.attr("finish");
  operation->has_steps = description.attr("has_steps").cast<bool>();
  operation->may_fault = description.attr("may_fault").cast<bool>();
  return operation;
}

// One call on its way into the queue.
class Recording {
 public:
  explicit Recording(CallKey key) : key_(std::move(key)) {
    for (PyObject* array : key_.arrays) call_.operands.push_back(*as_deferred(array));
  }

  // NumPy does arithmetic on single elements faster than a kernel could be launched.
  bool is_on_known_elements() const {
    return std::all_of(call_.operands.begin(), call_.operands.end(), [](const Deferred& operand) {
      return !operand.layout->rank() && operand.layout->device == on_host &&
             operand.buffer->memory() && !current_queue->conflicts(operand.extent(), true);
    });
  }

  bool is_all_on(int device) const {
    return std::all_of(call_.operands.begin(), call_.operands.end(),
                       [&](const Deferred& operand) { return operand.layout->device == device; });
  }

  // `describe(operands)` gives the Python object, for a call that has not been seen before.
  template <class Describe>
  const Operation& find_operation(Describe describe) {
    if (auto cached = operations.find(key_.words); cached != operations.end()) {
      return *(call_.operation = cached->second);
    }
    ScopedValue suspended(current_queue, nullptr);
    call_.operation = as_operation(describe(key_.layouts()));
    call_.operation->key_parts = std::move(key_.objects);
    if (operations.size() >= most_operations) std::exchange(operations, {});
    operations.emplace(key_.words, call_.operation);
    return *call_.operation;
  }

  py::object finish() && {
    std::shared_ptr<Operation> operation = call_.operation;
    if (operation->description.is_none() || (operation->may_fault && !current_queue->is_pure) ||
        !key_.convert_numbers(operation->converters)) {
      return {};  // for a number that does not fit, the plain call raises
    }
    call_.numbers = std::move(key_.numbers);
    for (size_t k = 0; k < operation->new_buffers; ++k) {
      call_.new_buffers.push_back(std::make_shared<LazyBuffer>(current_queue));
    }
    bool is_plain = operation->finish.is_none();
    py::object result = is_plain ? py::object(py::none()) : py::list();
    for (const Operation::Result& source : operation->results) {
      is_plain ? void(result = view_of(source)) : void(result.attr("append")(view_of(source)));
    }
    if (operation->has_steps || operation->new_buffers) current_queue->push(std::move(call_));
    return is_plain ? result : operation->finish(result);
  }

 private:
  py::object view_of(const Operation::Result& result) const {
    if (!result.layout) return borrow(key_.arrays[result.source]);
    Deferred part = result.source < 0 ? Deferred{call_.new_buffers[~result.source], {}}
                                      : call_.operands[result.source];
    part.layout = result.layout;
    part.offset += result.offset;
    py::object object = deferred_view(std::move(part));
    ViewBase* view = as_view(object.ptr());
    view->is_element = result.is_element;
    view->is_owner = result.is_owner;
    view->is_atomic = result.is_atomic;
    if (result.attributes) object.attr("__dict__").attr("update")(result.attributes);
    return object;
  }

  CallKey key_;
  QueuedCall call_;
};

// queue_assignment(target, value): whether it was queued.
py::bool_ queue_write(PyObject* const* args, Py_ssize_t count) {
  return is_queueing() && count == 2 && record(Form::Assignment, Py_None, args, 2);
}

}  // namespace

py::object record(Form form, PyObject* function, PyObject* const* args, size_t count,
                  PyObject* names, bool fixes_exponent) {
  CallKey key(static_cast<i64>(form), function);
  if (!key.add_call(form, args, count, names, fixes_exponent)) return {};
  Recording recording(std::move(key));
  size_t total = count + (names ? PyTuple_GET_SIZE(names) : 0);
  if (form != Form::Function && form != Form::OfScalars && recording.is_on_known_elements()) {
    return {};
  }
  const Operation& operation = recording.find_operation([&](const py::list& operands) {
    py::tuple values(total);
    for (size_t k = 0; k < total; ++k) values[k] = py::handle(args[k]);
    return py::handle(describe_call)(static_cast<int>(form), py::handle(function), values,
                                     names ? py::handle(names) : py::tuple(), operands,
                                     fixes_exponent);
  });
  if (const std::vector<double>& exponents = operation.constant_exponents; !exponents.empty()) {
    double exponent = PyFloat_AsDouble(args[1]);
    if (std::count(exponents.begin(), exponents.end(), exponent)) {
      return record(form, function, args, count, names, true);
    }
  }
  return std::move(recording).finish();
}

py::object record_launch(const LaunchCall& call, const Variant& variant, const Packed& packed) {
  // A launch that may fault, race or warn of a race does so at once.
  auto holds = [&](const auto& guard) { return guard_holds(guard, packed.words.data(), call.box); };
  if (!call.items || !holds(variant.guard) || !holds(variant.hazards.test) ||
      variant.depends_on_data(call.items)) {
    return {};
  }
  CallKey key(-1, variant.owner.ptr());
  call.label == Py_None ? key.add_object(Py_None) : key.add_text(call.label);
  for (int axis = 0; axis < call.box.rank; ++axis) {
    key.add_word(call.box.begin[axis]);
    key.add_word(call.box.end[axis]);
  }
  for (size_t k = 0; k < variant.reads.size(); ++k) {
    const RecordedRead& read = variant.reads[k];
    PyObject* value = packed.slots[k + 1].ptr();
    if (read.expect == Expect::Array && !key.add_array(value)) return {};
    // A number that is written counts a random pool's launches.
    if (read.expect == Expect::Scalar && (read.written || !key.add_number(value))) return {};
  }
  key.add_word(call.device);
  Recording recording(std::move(key));
  if (!recording.is_all_on(call.device)) return {};
  recording.find_operation([&](const py::list& operands) {
    return py::handle(describe_launch)(variant.owner, to_request(call), operands);
  });
  return std::move(recording).finish();
}

void add_record(py::module_& module) {
  add_functions(module,
                {fast_function<queue_write>("queue_assignment"),
                 {"is_recording",
                  [](PyObject*, PyObject*) { return PyBool_FromLong(current_queue || recorder); },
                  METH_NOARGS, nullptr}});
  module.def("set_describers", [](py::object call, py::object launch, py::tuple constants) {
    describe_call = call.release().ptr();
    describe_launch = launch.release().ptr();
    for (py::handle type : constants) {
      constant_types.push_back(reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr()));
    }
  });
}

}  // namespace pkport
