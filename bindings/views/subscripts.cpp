// `view[key]` and `view[key] = value`. Programs fill millions of elements from Python, so the cases
// of small host arrays run no bytecode. The rest go to pkport/array/api/indexing.py.

#include "../recording/record.hpp"
#include "elements.hpp"
#include "small.hpp"
#include "writes.hpp"

namespace pkport {
namespace {

// A key as NumPy takes it, with an ndarray or an int in place of each View.
class HostKey {
 public:
  explicit HostKey(PyObject* key) : object_(borrow(key)) {
    if (!PyTuple_CheckExact(key)) {
      object_ = plain_entry(key);
      return;
    }
    for (Py_ssize_t k = 0; object_ && k < PyTuple_GET_SIZE(key); ++k) {
      py::object entry = plain_entry(PyTuple_GET_ITEM(key, k));
      if (!entry) {
        object_ = entry;
      } else if (entry.ptr() != PyTuple_GET_ITEM(key, k)) {
        if (object_.ptr() == key) object_ = py::tuple(py::list(object_));
        PyTuple_SetItem(object_.ptr(), k, entry.release().ptr());
      }
    }
  }

  // Null for a key that only the Python layer understands.
  PyObject* ptr() const { return object_.ptr(); }

  // Whether NumPy answers it with one element, or without copying.
  bool is_basic() const { return ptr() && !has_arrays_; }

  // Whether it surely picks too few elements of `array` to be worth a kernel.
  bool picks_few(const ArrayRef& array) const {
    if (!ptr()) return false;
    double most = size_of(array) * picks_;
    // Each array of indexes replaces an axis: alone the first, and else at least the shortest.
    const Py_ssize_t* last = array.shape + (PyTuple_CheckExact(ptr()) ? array.rank : 1);
    for (int k = 0; most && k < std::min(index_arrays_, array.rank); ++k) {
      most /= *std::min_element(array.shape, last);
    }
    return most < small_limit;
  }

 private:
  py::object plain_entry(PyObject* entry) {
    if (PyLong_CheckExact(entry) || PySlice_Check(entry) || entry == Py_Ellipsis ||
        entry == Py_None) {
      return borrow(entry);
    }
    if (std::optional<i64> index = read_index(entry)) return py::int_(*index);
    std::optional<ArrayRef> array = find_array(entry, false);
    if (!array || array->device != on_host) return {};
    // NumPy would take a uint64 of 2**64 - 1 for -1.
    if (array->kind < Bool || array->kind >= UInt64) return {};
    if (!array->rank && array->kind != Bool) return or_throw(PyNumber_Index(array->object));
    has_arrays_ = true;
    if (array->kind != Bool) add_indexes(*array);
    return borrow(array->object);
  }

  void add_indexes(const ArrayRef& indexes) {
    bool is_alike = index_arrays_++ && std::equal(indexes.shape, indexes.shape + indexes.rank,
                                                  latest_.shape, latest_.shape + latest_.rank);
    if (!is_alike) picks_ *= size_of(indexes);
    latest_ = indexes;
  }

  py::object object_;
  bool has_arrays_ = false;
  int index_arrays_ = 0;  // those that are no masks
  ArrayRef latest_{};     // of those
  double picks_ = 1;      // at least the size to which they broadcast
};

// The View's ndarray, unless a graph records or the elements are elsewhere. It waits for nothing.
PyObject* host_array(const ViewBase* view) {
  return view->array && Py_TYPE(view->array) == ndarray_type && !recorder ? view->array : nullptr;
}

// Whether it is a row with no ndarray, whose elements nothing is recording or about to write.
bool is_idle_row(const ViewBase* view) { return view->matrix && !pending_work && !recorder; }

// Slices a View while a fused function records, without computing its elements.
py::object slice_without_waiting(ViewBase* view, PyObject* key) {
  std::optional<Deferred> whole = as_deferred(reinterpret_cast<PyObject*>(view));
  bool is_element = false;
  std::optional<Deferred> part = whole ? whole->slice(key, is_element) : std::nullopt;
  if (!part || is_element) return {};
  py::object result = deferred_view(std::move(*part));
  as_view(result.ptr())->is_atomic = view->is_atomic;
  return result;
}

// A null object leaves the case to Python.
py::object select_on_host(ViewBase* source, PyObject* key) {
  auto array = borrow(host_array(source));
  if (!array) return {};
  ArrayRef layout = of_ndarray(array.ptr());
  if (char* address = layout.kind == Unsupported ? nullptr : find_element(layout, key)) {
    return element_view(layout.kind, address);
  }
  bool has_rows = layout.rank == 2 && layout.kind != Unsupported && !pending_work;
  if (py::object row = has_rows ? row_view(layout, key) : py::object()) {
    as_view(row.ptr())->is_atomic = source->is_atomic;
    count_reference(source);
    return row;
  }
  HostKey plain(key);
  if (!plain.is_basic() && !plain.picks_few(layout)) return {};
  py::object result = new_view(or_throw(PyObject_GetItem(array.ptr(), plain.ptr())));
  auto* view = reinterpret_cast<ViewBase*>(result.ptr());
  view->is_owner = !plain.is_basic();
  if (plain.is_basic() && !view->is_element) {
    view->is_atomic = source->is_atomic;
    count_reference(source);
  }
  return result;
}

py::object select(PyObject* self, PyObject* key) {
  auto* source = reinterpret_cast<ViewBase*>(self);
  if (is_idle_row(source)) {
    if (char* address = find_element(row_of(source), key))
      return element_view(source->kind, address);
  }
  if (!source->array || pending_work) {
    if (py::object part = is_queueing() ? slice_without_waiting(source, key) : py::object()) {
      return part;
    }
    find_array(self, false);
  }
  py::object result = select_on_host(source, key);
  return result ? result : or_throw(PyObject_CallMethod(self, "_select", "(O)", key));
}

bool queue_assignment(PyObject* self, PyObject* key, PyObject* value) {
  std::optional<Deferred> whole = as_deferred(self), source = as_deferred(value);
  bool is_element = false;
  std::optional<Deferred> part = whole ? whole->slice(key, is_element) : std::nullopt;
  if (!part || (is_element && source && source->layout->rank())) return false;
  // `x[key] += y` ends by assigning the part to itself.
  if (source && source->address() == part->address() && *source->layout == *part->layout) {
    return part->layout->writeable;
  }
  py::object target = deferred_view(std::move(*part));
  PyObject* operands[] = {target.ptr(), value};
  return bool(record(Form::Assignment, Py_None, operands, 2));
}

// What NumPy can assign to elements of kind `to` with pkport's meaning, or else a null object.
py::object plain_value(PyObject* value, Kind to) {
  Word unused[2];
  std::optional<ArrayRef> source = find_array(value, false);
  Kind kind = source ? source->kind : read_scalar(value, unused);
  bool is_complex = kind == Complex64 || kind == Complex128 || kind == PythonComplex;
  if (kind == Unsupported || (is_complex && to < Complex64)) return {};
  if (!source) return borrow(value);
  if (source->device != on_host) return {};
  // An element is converted as a number is, which must fit.
  if (!source->rank) return py::handle(source->object)[py::tuple()];
  return borrow(source->object);
}

bool assign_element(const ArrayRef& target, PyObject* key, PyObject* value) {
  Word words[2];
  Kind kind = read_number(value, words);
  char* address = kind != Unsupported && target.writeable ? find_element(target, key) : nullptr;
  return address && convert_number(words, kind, target.kind, address);
}

// False leaves the case to Python.
bool assign_on_host(ViewBase* view, PyObject* key, PyObject* value) {
  auto array = borrow(host_array(view));
  if (!array) return false;
  ArrayRef target = of_ndarray(array.ptr());
  if (!is_plain_target(target)) return false;
  if (assign_element(target, key, value)) return true;
  py::object assigned = plain_value(value, target.kind);
  HostKey plain(key);
  if (!assigned || !plain.ptr()) return false;
  if (!plain.is_basic()) {
    if (!target.writeable || !plain.picks_few(target)) return false;
    // With arrays in the key, NumPy wraps a number that does not fit.
    bool may_wrap = is_integer(target.kind) && Py_TYPE(assigned.ptr()) != ndarray_type;
    Word words[2], unused[2];
    if (may_wrap && !convert_number(words, read_number(value, words), target.kind, unused))
      return false;
  } else if (size_of(target) >= small_limit) {
    // The way to a kernel is through Python, which takes as long as a far larger copy does.
    py::object part = or_throw(PyObject_GetItem(array.ptr(), plain.ptr()));
    if (is_ndarray(part.ptr()) && size_of(of_ndarray(part.ptr())) / 4 >= small_limit) return false;
  }
  // NumPy would warn of an array's value that does not fit.
  std::optional<QuietScope> quiet;
  if (is_ndarray(assigned.ptr()) && of_ndarray(assigned.ptr()).kind != target.kind) {
    quiet.emplace();
  }
  if (PyObject_SetItem(array.ptr(), plain.ptr(), assigned.ptr())) throw py::error_already_set();
  return true;
}

void assign(PyObject* self, PyObject* key, PyObject* value) {
  if (!value) throw py::type_error("the elements of a View cannot be deleted");
  auto* view = reinterpret_cast<ViewBase*>(self);
  auto in_python = [&] { or_throw(PyObject_CallMethod(self, "_assign", "OO", key, value)); };
  if (pending_work && is_queueing()) {
    if (queue_assignment(self, key, value)) return;
    if (as_view(key)) return in_python();  // a mask, which may be queued too
  }
  ++array_uses;
  if (is_idle_row(view)) {
    ArrayRef row = row_of(view);
    if (is_plain_target(row) && assign_element(row, key, value)) return;
  }
  if (!view->array || pending_work) find_array(self);
  if (!assign_on_host(view, key, value)) in_python();
}

PyObject* index_view(PyObject* self, PyObject* key) {
  return raising_in_python([&] { return select(self, key); });
}

int assign_view(PyObject* self, PyObject* key, PyObject* value) {
  return status_of([&] { assign(self, key, value); });
}

}  // namespace

std::vector<PyType_Slot> subscript_slots() {
  return {type_slot(Py_mp_subscript, index_view), type_slot(Py_mp_ass_subscript, assign_view)};
}

}  // namespace pkport
