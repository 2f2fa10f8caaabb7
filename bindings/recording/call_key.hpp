// The words that tell one array call from another: its function, the layouts of its arrays, the
// types of its numbers and the values of its settings. Calls with equal keys do the same work.
#pragma once

#include "queue.hpp"

namespace pkport {

// As `Form` in pkport/graph/operations.py.
enum class Form { Function, Elementwise, InPlace, Assignment, OfScalars };

inline std::vector<PyTypeObject*>
    constant_types;  // whose instances are settings, and are compared by identity

struct CallKeyParts {
  Key words;
  std::vector<py::object> objects;  // whose addresses are among the words
  std::vector<PyObject*> arrays;
  std::vector<py::object> numbers;
};

struct CallKey : CallKeyParts {
  CallKey(i64 form, PyObject* function);
  CallKey(CallKey&&) = default;
  ~CallKey();

  // Those that return a bool give false for a value that no key can describe.
  void add_word(i64 word) { words.push_back(word); }
  void add_words(std::initializer_list<i64> more) {
    for (i64 word : more) add_word(word);
  }
  void add_object(PyObject* object);
  void add_text(PyObject* text);
  bool add_array(PyObject* object);
  bool add_number(PyObject* object);    // its type is in the key, and its value is not
  bool add_argument(PyObject* object);  // an array, a setting, or a tuple or a list of them

  // All the arguments of a vectorcall. With `fixes_exponent`, the second is a setting.
  bool add_call(Form form, PyObject* const* args, size_t count, PyObject* names,
                bool fixes_exponent);

  // Traced arrays with the layouts of `arrays`.
  py::list layouts() const;

  // Converts each number for its kernel. False for one that does not fit.
  bool convert_numbers(const std::vector<py::object>& converters);
};

}  // namespace pkport
