// What Tensors do for every call: record it, find its gradients, and queue it. The classes are
// those of pkport/tensors, where the meaning of each field is given.
#include <structmember.h>

#include <unordered_map>

#include "../dispatch/dispatch.hpp"
#include "../views/small.hpp"
#include "record.hpp"

namespace pkport::tensors {
namespace {

// One of the `__slots__` of a Python class.
class Slot {
 public:
  Slot(py::handle type, const char* name) : type_(reinterpret_cast<PyTypeObject*>(type.ptr())) {
    py::object member = type.attr(name);
    if (Py_TYPE(member.ptr()) != &PyMemberDescr_Type) throw py::type_error("expected a slot");
    offset_ = reinterpret_cast<PyMemberDescrObject*>(member.ptr())->d_member->offset;
  }

  py::object operator()(py::handle object) const {
    if (!place(object)) throw py::attribute_error("a part of this Tensor was never set");
    return borrow(place(object));
  }

  void set(py::handle object, py::handle value) const {
    Py_XSETREF(place(object), value.inc_ref().ptr());
  }

 private:
  PyObject*& place(py::handle object) const {
    if (Py_TYPE(object.ptr()) != type_)
      throw py::type_error(std::string("not a ") + type_->tp_name);
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object.ptr()) + offset_);
  }

  PyTypeObject* type_;
  Py_ssize_t offset_;
};

// The classes, fields and hooks that pkport/tensors/tensor.py passes to `introduce`.
struct Names {
  py::dict hooks;
  py::object Tensor = hooks["Tensor"], LazyValue = hooks["LazyValue"],
             TapeEntry = hooks["TapeEntry"], TracedCall = hooks["TracedCall"],
             PendingWork = hooks["PendingWork"], local = hooks["local"], serials = hooks["serials"],
             is_recording = hooks["is_recording"], number_types = hooks["number_types"],
             pending = py::str("pending");
  Slot value{Tensor, "_value"}, entry{Tensor, "_entry"};
  Slot type{LazyValue, "type"}, data{LazyValue, "data"}, call{LazyValue, "call"},
      inputs{LazyValue, "inputs"}, position{LazyValue, "serial"};
  Slot links{TapeEntry, "links"}, keeps_grad{TapeEntry, "keeps_grad"}, grad{TapeEntry, "grad"},
      serial{TapeEntry, "serial"};
  Slot run{TracedCall, "run"}, result{TracedCall, "type"}, rules{TracedCall, "rules"},
      is_view{TracedCall, "is_view"}, converters{TracedCall, "converters"},
      moves_operands{TracedCall, "moves_operands"}, faulting_device{TracedCall, "faulting_device"};
  Slot holders{PendingWork, "holders"}, room{PendingWork, "room"};
};

const Names* python = nullptr;

bool is_a(py::handle object, py::handle type) { return py::type::handle_of(object).is(type); }

// The TensorType of a Python number, or null for anything else.
PyObject* number_type(py::handle object) {
  return PyDict_GetItem(python->number_types.ptr(), py::type::handle_of(object).ptr());
}

py::object blank(py::handle type) {
  auto* kind = reinterpret_cast<PyTypeObject*>(type.ptr());
  return or_throw(kind->tp_alloc(kind, 0));
}

py::object new_value(py::handle type, py::handle data, py::handle call, py::handle inputs) {
  py::object value = blank(python->LazyValue);
  python->type.set(value, type);
  python->data.set(value, data);
  python->call.set(value, call);
  python->inputs.set(value, inputs);
  python->position.set(value, or_throw(PyIter_Next(python->serials.ptr())));
  return value;
}

class ThreadState {
 public:
  bool is_full() const { return room() < 0; }
  void count() { python->room.set(state_, py::int_(room() - 1)); }
  py::list holders() const { return python->holders(state_); }
  void hold(py::handle holder) {
    holders().append(or_throw(PyWeakref_NewRef(holder.ptr(), nullptr)));
  }

 private:
  long room() const { return PyLong_AsLong(python->room(state_).ptr()); }

  py::object state_ = or_throw(PyObject_GetAttr(python->local.ptr(), python->pending.ptr()));
};

bool is_recording() {
  PyObject* flag;
  if (PyContextVar_Get(python->is_recording.ptr(), nullptr, &flag)) throw py::error_already_set();
  return or_throw(flag).ptr() == Py_True;
}

// The TapeEntry of `value`, or None if none of the operands passes it a gradient.
py::object new_entry(py::handle value, py::handle call, const py::tuple& operands,
                     const py::tuple& values, ThreadState& state) {
  if (python->rules(call).is_none()) {
    throw py::type_error(
        "a complex result cannot carry a gradient; .detach() the operand that requires one");
  }
  py::tuple rules = python->rules(call);
  py::list links;
  bool saves = false;
  for (size_t k = 0; k < std::min(operands.size(), rules.size()); ++k) {
    if (rules[k].is_none() || !is_a(operands[k], python->Tensor)) continue;
    py::object parent = python->entry(operands[k]);
    if (parent.is_none()) continue;
    py::tuple rule = rules[k], reads = rule[1], saved(reads.size());
    for (size_t n = 0; n < reads.size(); ++n) {
      long place = PyLong_AsLong(reads[n].ptr());
      saved[n] = place < 0 ? value : py::handle(values[place]);
    }
    saves |= !reads.empty();
    links.append(py::make_tuple(parent, rule[0], saved));
  }
  if (links.empty()) return py::none();
  py::object entry = blank(python->TapeEntry);
  python->links.set(entry, links);
  python->keeps_grad.set(entry, Py_False);
  python->grad.set(entry, Py_None);
  python->serial.set(entry, or_throw(PyIter_Next(python->serials.ptr())));
  if (saves) state.hold(entry);
  return entry;
}

// As `apply` in pkport/tensors/calls.py describes.
py::object apply(py::handle trace, const py::tuple& settings, const py::tuple& operands) {
  ThreadState state;
  if (recorder || state.is_full()) python->hooks["make_room"]();
  py::tuple values(operands.size()), key(settings.size() + operands.size());
  for (size_t k = 0; k < settings.size(); ++k) key[k] = settings[k];
  bool is_tracked = false;
  for (size_t k = 0; k < operands.size(); ++k) {
    py::object operand = operands[k], value;
    if (is_a(operand, python->Tensor)) {
      is_tracked |= !python->entry(operand).is_none();
      value = python->value(operand);
    } else if (PyObject* type = number_type(operand)) {
      value = new_value(type, operand, Py_None, py::tuple());
    } else {
      value = python->hooks["snapshot"](operand);
    }
    values[k] = value;
    key[settings.size() + k] = python->type(value);
  }
  py::object call = or_throw(PyObject_Call(trace.ptr(), key.ptr(), nullptr));
  py::object type = python->result(call);
  if (python->moves_operands(call).ptr() == Py_True) {
    return apply(trace, settings, python->hooks["move_operands"](operands, type.attr("device")));
  }
  py::tuple converters = python->converters(call);
  for (size_t k = 0, next = 0; next < converters.size(); ++k) {
    if (!number_type(operands[k])) continue;
    py::object converter = converters[next++];
    if (converter.is_none()) continue;
    py::object number = converter(operands[k]);
    if (number.is_none()) return number;
    python->data.set(values[k], number);
  }
  py::object tensor = blank(python->Tensor), value, entry = py::none();
  bool waits = python->is_view(call).ptr() != Py_True || python->data(values[0]).is_none();
  value = waits ? new_value(type, Py_None, call, values)
                : new_value(type, python->run(call)(python->data(values[0])), Py_None, py::tuple());
  if (is_tracked && is_recording()) entry = new_entry(value, call, operands, values, state);
  python->value.set(tensor, value);
  python->entry.set(tensor, entry);
  if (waits) {
    state.hold(tensor);
    state.count();
  }
  return tensor;
}

// `last` and the entries that it depends on, newest first.
std::vector<py::object> in_reverse_order(const py::object& last) {
  std::vector<py::object> entries{last};
  std::unordered_map<PyObject*, i64> serials{{last.ptr(), python->serial(last).cast<i64>()}};
  for (size_t k = 0; k < entries.size(); ++k) {
    py::object links = python->links(entries[k]);
    if (links.is_none()) {
      throw std::runtime_error(
          "backward has been through these operations before, and freed their values. Pass "
          "retain_graph=True the first time, or .detach() what is carried between steps.");
    }
    for (py::handle link : links) {
      py::object parent = link.cast<py::tuple>()[0];
      if (serials.emplace(parent.ptr(), python->serial(parent).cast<i64>()).second) {
        entries.push_back(parent);
      }
    }
  }
  std::sort(entries.begin(), entries.end(),
            [&](auto& a, auto& b) { return serials[a.ptr()] > serials[b.ptr()]; });
  return entries;
}

py::list gradients(const py::object& last, const py::object& seed, bool retains) {
  std::vector<py::object> entries = in_reverse_order(last);
  ThreadState state;
  py::dict flowing, kept;
  flowing[last] = seed;
  for (const py::object& entry : entries) {
    py::object gradient = flowing[entry];
    PyDict_DelItem(flowing.ptr(), entry.ptr());
    if (python->keeps_grad(entry).ptr() == Py_True) kept[entry] = gradient;
    for (py::handle item : python->links(entry)) {
      auto link = item.cast<py::tuple>();
      py::object parent = link[0], how = link[1], part = gradient;
      if (!how.is_none()) {
        py::object inputs = py::make_tuple(gradient) + link[2];
        part = is_a(how, python->TracedCall) ? new_value(python->result(how), Py_None, how, inputs)
                                             : how(*inputs);
      }
      flowing[parent] =
          flowing.contains(parent) ? python->hooks["add"](flowing[parent], part) : part;
      state.count();
    }
  }
  for (const py::object& entry : entries) {
    if (!retains && py::bool_(python->links(entry))) python->links.set(entry, Py_None);
  }
  return or_throw(PyDict_Items(kept.ptr()));
}

// The values that this thread's live Tensors and tape entries refer to.
py::list held() {
  py::list values;
  for (py::handle reference : ThreadState().holders()) {
    py::object holder = or_throw(PyObject_CallNoArgs(reference.ptr()));
    if (is_a(holder, python->Tensor)) values.append(python->value(holder));
    if (!is_a(holder, python->TapeEntry) || python->links(holder).is_none()) continue;
    for (py::handle link : python->links(holder)) {
      for (py::handle value : link.cast<py::tuple>()[2]) values.append(value);
    }
  }
  return values;
}

// The pending values that some wanted ones need, as calls in a queue of their own.
struct Batch {
  explicit Batch(const py::iterable& wanted) {
    queue->is_pure = true;
    std::unordered_map<PyObject*, py::object> views;
    std::vector<std::pair<i64, py::object>> pending;
    auto visit = [&](py::handle value) {
      if (!python->data(value).is_none() || !views.emplace(value.ptr(), py::object()).second)
        return;
      pending.emplace_back(PyLong_AsLongLong(python->position(value).ptr()), borrow(value));
    };
    for (py::handle value : wanted) visit(value);
    for (const auto& [position, value] : pending) results.emplace_back(value, py::object());
    // Another thread may compute a value meanwhile, and then clears its inputs.
    std::unordered_map<PyObject*, py::tuple> inputs;
    for (size_t k = 0; k < pending.size(); ++k) {
      PyObject* value = pending[k].second.ptr();
      for (py::handle input : inputs[value] = python->inputs(value)) visit(input);
    }
    // In the order that they were made, the passes of a loop look alike.
    std::sort(pending.begin(), pending.end(), [](auto& a, auto& b) { return a.first < b.first; });
    for (const auto& [position, value] : pending) {
      views[value.ptr()] = enqueue(python->call(value), inputs[value.ptr()], views);
    }
    for (auto& [value, data] : results) data = views[value.ptr()];
  }

  py::object enqueue(py::handle call, const py::tuple& inputs,
                     const std::unordered_map<PyObject*, py::object>& views) {
    std::vector<PyObject*> operands;
    for (py::handle input : inputs) {
      auto view = views.find(input.ptr());
      operands.push_back(view == views.end() ? python->data(input).ptr() : view->second.ptr());
    }
    py::object run = python->run(call), device = python->faulting_device(call);
    if (!device.is_none()) faulting_devices.add(device);
    {
      OpenQueue open(*queue);
      py::object data = record(Form::OfScalars, run.ptr(), operands.data(), operands.size());
      if (data) return data;
    }
    ScopedValue suspended(current_queue, nullptr);
    return or_throw(PyObject_Vectorcall(run.ptr(), operands.data(), operands.size(), nullptr));
  }

  std::shared_ptr<CallQueue> queue = std::make_shared<CallQueue>();
  // Drops what has not run, also if the constructor throws.
  std::unique_ptr<CallQueue, void (*)(CallQueue*)> guard{queue.get(),
                                                         [](CallQueue* calls) { calls->drop(); }};
  std::vector<std::pair<py::object, py::object>> results;  // each wanted value, and its View
  py::set faulting_devices;
};

void compute_values(const py::iterable& wanted) {
  Batch batch(wanted);
  batch.queue->flush();
  // A kernel's output must not count as a value if that kernel faulted.
  for (py::handle device : batch.faulting_devices) device.attr("wait")();
  for (const auto& [value, data] : batch.results) find_array(data.ptr(), false);
  for (const auto& [value, data] : batch.results) {
    python->data.set(value, data);
    python->inputs.set(value, py::tuple());
  }
}

// A plain CPython function, since resolving overloads is most of the cost of a pybind11 call.
py::object quick_apply(PyObject* const* args, Py_ssize_t count) {
  if (count != 3) throw py::type_error("apply takes a tracing function, settings and operands");
  return apply(args[0], borrow(args[1]), borrow(args[2]));
}

}  // namespace
}  // namespace pkport::tensors

namespace pkport {

void add_tensors(py::module_& module) {
  using namespace tensors;
  py::module_ inner = module.def_submodule("tensors");
  add_functions(inner, {fast_function<quick_apply>("apply")});
  inner.def("introduce", [](const py::kwargs& hooks) {
    python = new Names{hooks};
    tensor_type = reinterpret_cast<PyTypeObject*>(python->Tensor.ptr());
  });
  inner.def("gradients", &gradients);
  inner.def("held", &held);
  inner.def("compute", &compute_values);
  inner.def("plans", [](const py::iterable& wanted) { return Batch(wanted).queue->plans(); });
}

}  // namespace pkport
