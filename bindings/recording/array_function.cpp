// The callable around a Python array function, which takes the calls that need none of its code.

#include <structmember.h>

#include "../views/view.hpp"
#include "plans.hpp"
#include "record.hpp"

namespace pkport {
namespace {

// The decorators in pkport/runtime/recording.py explain the flags.
struct ArrayFunction {
  PyObject_HEAD vectorcallfunc call;
  PyObject* function;
  PyObject* attributes;
  PyObject* weak_references;
  PyObject* table;  // for `call_small`, if it is an elementwise function of `arity` operands
  int arity;
  bool is_overridable, is_recordable, is_planned;
  bool is_conversion;  // a View by itself is the result, and only arrays are worth a plan
};

// A null object leaves the call to the Python function.
py::object intercept(const ArrayFunction& self, PyObject* const* args, size_t count,
                     PyObject* names) {
  for (size_t k = 0; self.is_overridable && k < count; ++k) {
    if (Py_TYPE(args[k]) != tensor_type) continue;
    py::object name = py::handle(self.function).attr("__name__");
    py::object form = py::handle(args[k]).attr("__pkport_override__")(name);
    return form.is_none() ? py::object()
                          : or_throw(PyObject_Vectorcall(form.ptr(), args, count, names));
  }
  if (self.table) {
    return !names && int(count) == self.arity ? call_small(self.table, args, count) : py::object();
  }
  if (self.is_recordable && is_queueing()) {
    return record(Form::Function, self.function, args, count, names);
  }
  if (self.is_conversion && count == 1) {
    if (!names && as_view(args[0])) return borrow(args[0]);
    if (!peek_array(args[0])) return {};  // its key would hold every number of a list
  }
  if (!self.is_planned) return {};
  return call_by_plan(Form::Function, self.function, args, count, names).result;
}

PyObject* call_array_function(PyObject* object, PyObject* const* args, size_t flags,
                              PyObject* names) {
  const auto& self = *reinterpret_cast<ArrayFunction*>(object);
  PyObject* result =
      raising_in_python([&] { return intercept(self, args, PyVectorcall_NARGS(flags), names); });
  return result || PyErr_Occurred() ? result
                                    : PyObject_Vectorcall(self.function, args, flags, names);
}

// With `binds`, an instance in a class is a method, as a Python function is.
PyTypeObject* make_array_function_type(const char* name, bool binds) {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(ArrayFunction, call), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(ArrayFunction, attributes), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(ArrayFunction, weak_references), READONLY,
       nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}};
  static PyMethodDef methods[] = {
      {"__reduce__",
       [](PyObject* self, PyObject*) { return PyObject_GetAttrString(self, "__qualname__"); },
       METH_NOARGS, nullptr},
      {}};
  // With `__get__`, `inspect` and `help` take it for a function.
  descrgetfunc get = [](PyObject* self, PyObject*, PyObject*) { return Py_NewRef(self); };
  descrgetfunc bind = [](PyObject* self, PyObject* owner, PyObject*) {
    return owner && owner != Py_None ? PyMethod_New(self, owner) : Py_NewRef(self);
  };
  reprfunc repr = [](PyObject* self) {
    return PyObject_Repr(reinterpret_cast<ArrayFunction*>(self)->function);
  };
  destructor destroy = [](PyObject* object) {
    auto* self = reinterpret_cast<ArrayFunction*>(object);
    PyTypeObject* type = Py_TYPE(object);
    if (self->weak_references) PyObject_ClearWeakRefs(object);
    Py_XDECREF(self->attributes);
    type->tp_free(object);
    Py_DECREF(type);
  };
  PyType_Slot slots[] = {type_slot(Py_tp_call, PyVectorcall_Call),
                         type_slot(Py_tp_dealloc, destroy),
                         type_slot(Py_tp_descr_get, binds ? bind : get),
                         type_slot(Py_tp_repr, repr),
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  unsigned flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL |
                   Py_TPFLAGS_DISALLOW_INSTANTIATION | (binds ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec = {name, sizeof(ArrayFunction), 0, flags, slots};
  return reinterpret_cast<PyTypeObject*>(or_throw(PyType_FromSpec(&spec)).release().ptr());
}

}  // namespace

void add_array_function(py::module_& module) {
  PyTypeObject* function_type = make_array_function_type("pkport._core.ArrayFunction", false);
  PyTypeObject* method_type = make_array_function_type("pkport._core.ArrayMethod", true);
  auto make = [=](py::object function, bool is_overridable, bool is_recordable, bool is_planned,
                  bool is_conversion, py::object table, int arity) {
    PyTypeObject* type = is_overridable ? function_type : method_type;
    py::object object = or_throw(type->tp_alloc(type, 0));
    auto* wrapper = reinterpret_cast<ArrayFunction*>(object.ptr());
    wrapper->call = call_array_function;
    wrapper->function = function.release().ptr();  // it lasts as long as its module
    wrapper->table = table.is_none() ? nullptr : table.release().ptr();
    wrapper->arity = arity;
    wrapper->is_overridable = is_overridable;
    wrapper->is_recordable = is_recordable;
    wrapper->is_planned = is_planned;
    wrapper->is_conversion = is_conversion;
    return object;
  };
  module.def("array_function", make, py::arg("function"), py::arg("is_overridable") = false,
             py::arg("is_recordable") = false, py::arg("is_planned") = false,
             py::arg("is_conversion") = false, py::arg("table") = py::none(), py::arg("arity") = 0);
  module.attr("ArrayMethod") = py::handle(reinterpret_cast<PyObject*>(method_type));
}

}  // namespace pkport
