// What every file needs: pybind11, the standard containers, and helpers for Python's C API.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace pkport {

namespace py = pybind11;

inline py::object borrow(py::handle object) { return py::reinterpret_borrow<py::object>(object); }

// An interned string that lives as long as the process.
inline PyObject* intern(const char* text) { return PyUnicode_InternFromString(text); }

// The arguments after the type are those of `PyErr_Format`.
template <class... Values>
[[noreturn]] void raise_error(PyObject* type, const char* format, Values... values) {
  PyErr_Format(type, format, values...);
  throw py::error_already_set();
}

// Raises the exception of this name from pkport/errors.py.
[[noreturn]] inline void raise_error(const char* name, const std::string& text) {
  raise_error(py::module_::import("pkport.errors").attr(name).ptr(), "%s", text.c_str());
}

// Takes over the result of a call of Python's C API, and throws if that failed.
inline py::object or_throw(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// Returns a new reference to the result of `act`, or null with Python's error set if it throws.
template <class Act>
PyObject* raising_in_python(Act act) noexcept {
  try {
    return act().release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <class Function>
PyCFunction as_cfunction(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function));
}

// The Python function `name(*arguments)`, which calls `function(arguments, count)`.
template <auto function>
PyMethodDef fast_function(const char* name) {
  auto entry = [](PyObject*, PyObject* const* args, Py_ssize_t count) {
    return raising_in_python([&] { return function(args, count); });
  };
  return {name, as_cfunction(+entry), METH_FASTCALL, nullptr};
}

// The Python function `name(argument)`, which calls `function(argument)`.
template <auto function>
PyMethodDef unary_function(const char* name) {
  auto entry = [](PyObject*, PyObject* value) {
    return raising_in_python([&] { return function(value); });
  };
  return {name, entry, METH_O, nullptr};
}

// Adds plain C functions, which take much less time to call than pybind11's.
inline void add_functions(py::module_& module, std::vector<PyMethodDef> functions) {
  functions.push_back({});
  auto* kept = new std::vector(std::move(functions));  // Python goes on using the definitions
  if (PyModule_AddFunctions(module.ptr(), kept->data())) throw py::error_already_set();
}

// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which would
// run our destructors without the GIL. Such a thread sleeps until the process is gone instead.
template <class Function>
auto or_sleep_forever(Function call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

// Gives a variable another value for a scope.
template <class T>
class ScopedValue {
 public:
  ScopedValue(T& variable, std::common_type_t<T> value)
      : variable_(variable), outer_(std::exchange(variable, value)) {}
  ScopedValue(const ScopedValue&) = delete;
  ~ScopedValue() { variable_ = outer_; }

 private:
  T& variable_;
  T outer_;
};

class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() {
    or_sleep_forever([this] { PyEval_RestoreThread(state_); });
  }
  WithoutGil(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

}  // namespace pkport
