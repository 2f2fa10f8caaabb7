// Tells whether anything but pkport can reach an array's memory.
//
// Every way to an ndarray's memory holds a reference to it, to its base or to another array on that
// base. pkport counts its own references, so any beyond those belong to somebody else.
#pragma once

#include "values.hpp"

namespace pkport::aliases {

// One reference to an ndarray is pkport's own, from `hold` until `release`.
void hold(PyObject* array);
void release(PyObject* array);

// Rises whenever memory is handed out, which is the only way for it to gain an alias.
inline i64 exports = 0;

// The object that the memory of an ndarray or a DeviceArray belongs to. Borrowed.
PyObject* root_of(PyObject* array);

// Whether NumPy or pkport allocated this root ndarray's memory, which no other process then shares.
bool is_own_allocation(PyObject* root);

// How many references to the memory of a held array are not pkport's. Memory that another library
// allocated has at least one.
i64 count(PyObject* array);

// An ndarray whose base is of this type has memory that pkport allocated.
void add_owner_type(py::handle type);

}  // namespace pkport::aliases
