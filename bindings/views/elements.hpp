// Single elements, and the rows on the way to them. `v[i]` is a View that holds its value or its
// row's layout in place, and gets an ndarray only if something asks for its memory. So a Python
// loop over `v[i]` or `m[i][j]` makes no arrays.
#pragma once

#include "view.hpp"

namespace pkport {

// A copy of the element at `address`, as a View of rank 0.
py::object element_view(Kind kind, const void* address);

// `matrix[key]` for an ndarray of rank 2, or a null object unless the key is an index in range.
py::object row_view(const ArrayRef& matrix, PyObject* key);

// The layout of a View that `row_view` made. Its `object` is the matrix.
inline ArrayRef row_of(const ViewBase* view) {
  const auto& row = view->row;
  return {view->matrix, row.data,      view->kind, 1, &row.extent,
          &row.stride,  row.writeable, on_host,    {}};
}

inline bool needs_array(const ViewBase* view) { return view->holds_value || view->matrix; }

// Makes the ndarray of such an element or row.
void give_array(ViewBase* view);

// As `read_scalar`, but it also reads a host View of rank 0, where that needs no wait.
Kind read_number(PyObject* object, Word words[2]);

// The index that a Python int, a NumPy integer or an integer element gives.
std::optional<i64> read_index(PyObject* object);

// The address of `array[key]`, or null unless the key is an index in range for each axis.
char* find_element(const ArrayRef& array, PyObject* key);

// Writes a number as an element of kind `to`, and returns whether it did. It converts only among
// bools, integers, float32 and float64, and only where NumPy would not truncate, warn or raise.
bool convert_number(const Word* words, Kind from, Kind to, void* address);

// The slots behind `bool`, `int`, `float` and `operator.index`.
std::vector<PyType_Slot> conversion_slots();

}  // namespace pkport
