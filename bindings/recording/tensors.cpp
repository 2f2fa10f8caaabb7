#include "tensors.hpp"

#include <structmember.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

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
    return py::reinterpret_borrow<py::object>(place(object));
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

struct Names {
  py::dict given;
  py::object Tensor = given["Tensor"], Node = given["Node"], Origin = given["Origin"],
             Op = given["Op"], Spec = given["Spec"], DType = given["DType"],
             Pending = given["Pending"], local = given["local"], serials = given["serials"],
             is_recording = given["is_recording"], float_spec = given["float_spec"],
             pending = py::str("pending");
  Slot node{Tensor, "_node"}, origin{Tensor, "_origin"};
  Slot spec{Node, "spec"}, value{Node, "value"}, op{Node, "op"}, inputs{Node, "inputs"},
      position{Node, "serial"};
  Slot links{Origin, "links"}, keeps_grad{Origin, "keeps_grad"}, grad{Origin, "grad"},
      serial{Origin, "serial"};
  Slot run{Op, "run"}, result{Op, "spec"}, rules{Op, "rules"}, is_view{Op, "is_view"},
      converters{Op, "converters"}, may_fault{Op, "may_fault"};
  Slot dtype{Spec, "dtype"}, gpu{Spec, "gpu"}, kind{DType, "kind"};
  Slot holders{Pending, "holders"}, room{Pending, "room"};
};

const Names* the = nullptr;

bool is_a(py::handle object, py::handle type) { return py::type::handle_of(object).is(type); }

py::object blank(py::handle type) {
  auto* kind = reinterpret_cast<PyTypeObject*>(type.ptr());
  return checked(kind->tp_alloc(kind, 0));
}

py::object new_node(py::handle spec, py::handle value, py::handle op, py::handle inputs) {
  py::object node = blank(the->Node);
  the->spec.set(node, spec);
  the->value.set(node, value);
  the->op.set(node, op);
  the->inputs.set(node, inputs);
  the->position.set(node, checked(PyIter_Next(the->serials.ptr())));
  return node;
}

class State {
 public:
  bool is_full() const { return room() < 0; }
  void count() { the->room.set(state_, py::int_(room() - 1)); }
  py::list holders() const { return the->holders(state_); }
  void hold(py::handle holder) {
    holders().append(checked(PyWeakref_NewRef(holder.ptr(), nullptr)));
  }

 private:
  long room() const { return PyLong_AsLong(the->room(state_).ptr()); }

  py::object state_ = checked(PyObject_GetAttr(the->local.ptr(), the->pending.ptr()));
};

bool is_recording() {
  PyObject* found;
  if (PyContextVar_Get(the->is_recording.ptr(), nullptr, &found)) throw py::error_already_set();
  return checked(found).ptr() == Py_True;
}

// The Origin of `node`, or None if none of the operands passes it a gradient.
py::object origin_of(py::handle node, py::handle op, const py::tuple& given, const py::tuple& nodes,
                     State& state) {
  py::tuple rules = the->rules(op);
  py::list links;
  bool saves = false;
  for (size_t k = 0; k < std::min(given.size(), rules.size()); ++k) {
    if (rules[k].is_none() || !is_a(given[k], the->Tensor)) continue;
    py::object parent = the->origin(given[k]);
    if (parent.is_none()) continue;
    py::tuple rule = rules[k], reads = rule[1], saved(reads.size());
    for (size_t n = 0; n < reads.size(); ++n) {
      long place = PyLong_AsLong(reads[n].ptr());
      saved[n] = place < 0 ? node : py::handle(nodes[place]);
    }
    saves |= !reads.empty();
    links.append(py::make_tuple(parent, rule[0], saved));
  }
  if (links.empty()) return py::none();
  py::object origin = blank(the->Origin);
  the->links.set(origin, links);
  the->keeps_grad.set(origin, Py_False);
  the->grad.set(origin, Py_None);
  the->serial.set(origin, checked(PyIter_Next(the->serials.ptr())));
  if (saves) state.hold(origin);
  return origin;
}

py::object apply(py::handle make, const py::tuple& settings, const py::tuple& given) {
  State state;
  if (recorder || state.is_full()) the->given["make_room"]();
  py::tuple nodes(given.size()), key(settings.size() + given.size());
  for (size_t k = 0; k < settings.size(); ++k) key[k] = settings[k];
  bool is_tracked = false, uses_host = false;
  for (size_t k = 0; k < given.size(); ++k) {
    py::object node = given[k];
    if (is_a(node, the->Tensor)) {
      is_tracked |= !the->origin(node).is_none();
      node = the->node(node);
    } else if (PyFloat_CheckExact(node.ptr())) {
      node = new_node(the->float_spec, node, Py_None, py::tuple());
    } else if (!is_a(node, the->Node)) {
      node = the->given["snapshot"](node);
    }
    py::object spec = the->spec(node);
    uses_host |= the->gpu(spec).is_none() && is_a(the->dtype(spec), the->DType);
    nodes[k] = node;
    key[settings.size() + k] = spec;
  }
  py::object op = checked(PyObject_Call(make.ptr(), key.ptr(), nullptr)), spec = the->result(op);
  if (uses_host && !the->gpu(spec).is_none()) {
    return apply(make, settings, the->given["moved"](given, nodes, the->gpu(spec)));
  }
  py::tuple converters = the->converters(op);
  for (size_t k = 0; k < converters.size(); ++k) {
    if (converters[k].is_none()) continue;
    py::object number = converters[k](the->value(nodes[k]));
    nodes[k] = new_node(the->spec(nodes[k]), number, Py_None, py::tuple());
  }
  py::object tensor = blank(the->Tensor), node, origin = py::none();
  bool waits = the->is_view(op).ptr() != Py_True || the->value(nodes[0]).is_none();
  node = waits ? new_node(spec, Py_None, op, nodes)
               : new_node(spec, the->run(op)(the->value(nodes[0])), Py_None, py::tuple());
  if (is_tracked && is_recording()) {
    Py_UCS4 kind = PyUnicode_ReadChar(the->kind(the->dtype(spec)).ptr(), 0);
    if (kind == 'c') {
      throw py::type_error(
          "a complex result cannot carry a gradient; .detach() the operand that requires one");
    }
    if (kind == 'f') origin = origin_of(node, op, given, nodes, state);
  }
  the->node.set(tensor, node);
  the->origin.set(tensor, origin);
  if (waits) {
    state.hold(tensor);
    state.count();
  }
  return tensor;
}

// `last` and all that it came from, each before those that it was made from.
std::vector<py::object> behind(const py::object& last) {
  std::vector<py::object> found{last};
  std::unordered_map<PyObject*, i64> serials{{last.ptr(), the->serial(last).cast<i64>()}};
  for (size_t k = 0; k < found.size(); ++k) {
    py::object links = the->links(found[k]);
    if (links.is_none()) {
      throw std::runtime_error(
          "backward has been through these operations before, and freed their values. Pass "
          "retain_graph=True the first time, or .detach() what is carried between steps.");
    }
    for (py::handle link : links) {
      py::object parent = link.cast<py::tuple>()[0];
      if (serials.emplace(parent.ptr(), the->serial(parent).cast<i64>()).second) {
        found.push_back(parent);
      }
    }
  }
  std::sort(found.begin(), found.end(),
            [&](auto& a, auto& b) { return serials[a.ptr()] > serials[b.ptr()]; });
  return found;
}

py::list gradients(const py::object& last, const py::object& seed, bool retains) {
  std::vector<py::object> origins = behind(last);
  State state;
  py::dict flowing, kept;
  flowing[last] = seed;
  for (const py::object& origin : origins) {
    py::object gradient = flowing[origin];
    PyDict_DelItem(flowing.ptr(), origin.ptr());
    if (the->keeps_grad(origin).ptr() == Py_True) kept[origin] = gradient;
    for (py::handle each : the->links(origin)) {
      auto link = each.cast<py::tuple>();
      py::object parent = link[0], how = link[1], part = gradient;
      if (!how.is_none()) {
        py::object inputs = py::make_tuple(gradient) + link[2];
        part = is_a(how, the->Op) ? new_node(the->result(how), Py_None, how, inputs) : how(*inputs);
      }
      flowing[parent] =
          flowing.contains(parent) ? the->given["added"](flowing[parent], part) : part;
      state.count();
    }
  }
  for (const py::object& origin : origins) {
    if (!retains && py::bool_(the->links(origin))) the->links.set(origin, Py_None);
  }
  return checked(PyDict_Items(kept.ptr()));
}

py::list held() {
  py::list nodes;
  for (py::handle reference : State().holders()) {
    py::object holder = checked(PyObject_CallNoArgs(reference.ptr()));
    if (is_a(holder, the->Tensor)) nodes.append(the->node(holder));
    if (!is_a(holder, the->Origin) || the->links(holder).is_none()) continue;
    for (py::handle link : the->links(holder)) {
      for (py::handle node : link.cast<py::tuple>()[2]) nodes.append(node);
    }
  }
  return nodes;
}

// The pending nodes that some wanted ones need, as calls in a queue of their own.
struct Batch {
  explicit Batch(const py::iterable& wanted) {
    queue->is_pure = true;
    std::unordered_map<PyObject*, py::object> values;
    std::vector<std::pair<i64, py::object>> pending;
    auto visit = [&](py::handle node) {
      if (!the->value(node).is_none() || !values.emplace(node.ptr(), py::object()).second) return;
      pending.emplace_back(PyLong_AsLongLong(the->position(node).ptr()),
                           py::reinterpret_borrow<py::object>(node));
    };
    for (py::handle node : wanted) visit(node);
    for (const auto& [position, node] : pending) results.emplace_back(node, py::object());
    // Another thread may compute a node meanwhile, and then clears its inputs.
    std::unordered_map<PyObject*, py::tuple> inputs;
    for (size_t k = 0; k < pending.size(); ++k) {
      PyObject* node = pending[k].second.ptr();
      for (py::handle input : inputs[node] = the->inputs(node)) visit(input);
    }
    // In the order that they were made, the passes of a loop look alike.
    std::sort(pending.begin(), pending.end(), [](auto& a, auto& b) { return a.first < b.first; });
    for (const auto& [position, node] : pending) {
      values[node.ptr()] = queued(the->op(node), inputs[node.ptr()], values);
    }
    for (auto& [node, value] : results) value = values[node.ptr()];
  }

  py::object queued(py::handle op, const py::tuple& inputs,
                    const std::unordered_map<PyObject*, py::object>& values) {
    std::vector<PyObject*> operands;
    for (py::handle input : inputs) {
      auto own = values.find(input.ptr());
      operands.push_back(own == values.end() ? the->value(input).ptr() : own->second.ptr());
    }
    py::object run = the->run(op), gpu = the->gpu(the->result(op));
    if (the->may_fault(op).ptr() == Py_True && !gpu.is_none()) faulty_gpus.add(gpu);
    {
      OpenQueue open(*queue);
      py::object value = record(Form::OfScalars, run.ptr(), operands.data(), operands.size());
      if (value) return value;
    }
    UsingQueue suspended(nullptr);
    return checked(PyObject_Vectorcall(run.ptr(), operands.data(), operands.size(), nullptr));
  }

  std::shared_ptr<CallQueue> queue = std::make_shared<CallQueue>();
  // Drops what has not run, also if the constructor throws.
  std::unique_ptr<CallQueue, void (*)(CallQueue*)> guard{queue.get(),
                                                         [](CallQueue* own) { own->drop(); }};
  std::vector<std::pair<py::object, py::object>> results;  // each wanted node, and its View
  py::set faulty_gpus;
};

void compute_nodes(const py::iterable& wanted) {
  Batch batch(wanted);
  batch.queue->flush();
  // What a fault left must never count as a value.
  for (py::handle gpu : batch.faulty_gpus) the->given["wait_for_gpu"](gpu);
  for (const auto& [node, value] : batch.results) find_array(value.ptr(), false);
  for (const auto& [node, value] : batch.results) {
    the->value.set(node, value);
    the->inputs.set(node, py::tuple());
  }
}

// With no overloads to resolve, which is most of what a call through pybind11 costs.
PyObject* quick_apply(PyObject*, PyObject* const* args, Py_ssize_t count) {
  return raising_in_python([&] {
    if (count != 3) throw py::type_error("apply takes an operation, its settings and its operands");
    auto tuple = [](PyObject* items) {
      return py::tuple(py::reinterpret_borrow<py::object>(items));
    };
    return apply(args[0], tuple(args[1]), tuple(args[2]));
  });
}

}  // namespace
}  // namespace pkport::tensors

void pkport::add_tensors(py::module_& module) {
  using namespace tensors;
  static PyMethodDef methods[] = {
      {"apply", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(quick_apply)), METH_FASTCALL,
       nullptr},
      {}};
  py::module_ inner = module.def_submodule("tensors");
  if (PyModule_AddFunctions(inner.ptr(), methods)) throw py::error_already_set();
  inner.def("introduce", [](const py::kwargs& given) {
    the = new Names{given};
    tensor_type = reinterpret_cast<PyTypeObject*>(the->Tensor.ptr());
  });
  inner.def("gradients", &gradients);
  inner.def("held", &held);
  inner.def("compute", &compute_nodes);
  inner.def("plans", [](const py::iterable& wanted) { return Batch(wanted).queue->plans(); });
}
