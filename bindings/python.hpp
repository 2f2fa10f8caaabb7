// Helpers for Python's C API and the GIL.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

namespace pkport {

namespace py = pybind11;

inline py::object borrow(py::handle object) { return py::reinterpret_borrow<py::object>(object); }

// Raises the exception of this name from pkport/errors.py.
[[noreturn]] inline void raise_error(const char* name, const std::string& text) {
  py::set_error(py::module_::import("pkport.errors").attr(name), text.c_str());
  throw py::error_already_set();
}

// Takes over the result of a call of Python's C API, and throws if that failed.
inline py::object checked(PyObject* result) {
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

// Adds plain C functions, which take much less time to call than pybind11's.
inline void add_functions(py::module_& module, PyMethodDef* methods) {
  if (PyModule_AddFunctions(module.ptr(), methods)) throw py::error_already_set();
}

// At exit, Python ends a daemon thread that asks for the GIL by unwinding its stack, which would
// run our destructors without the GIL. Such a thread sleeps until the process is gone instead.
template <class Call>
auto or_sleep_forever(Call call) {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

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
