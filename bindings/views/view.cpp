#include "view.hpp"

#include <pybind11/numpy.h>
#include <structmember.h>

#include "../recording/record.hpp"
#include "aliases.hpp"
#include "elements.hpp"
#include "small.hpp"
#include "values.hpp"

namespace pkport {

namespace {

PyObject* all_dtypes;  // pkport.dtypes.ALL
PyObject* view_constructor;

// When a View goes, a queued call may be all that keeps its memory alive.
void note_garbage(const ViewBase& view) {
  const Deferred* part = view.deferred;
  PyObject* memory = part ? part->buffer->memory() : view.array;
  if (!memory || !(part ? view.is_owner && part->buffer.use_count() > 1 : Py_REFCNT(memory) > 1)) {
    return;
  }
  if (std::optional<ArrayRef> array = peek_array(memory)) {
    ByteRange extent = extent_of(*array);
    current_queue->note_garbage(extent.high - extent.low);
  }
}

void destroy_view(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  auto* view = reinterpret_cast<ViewBase*>(self);
  if (pending_work && current_queue) note_garbage(*view);
  set_array(view, nullptr);
  type->tp_free(self);
  Py_DECREF(type);
}

void note_new_view(PyObject* view) {
  if (current_queue && current_queue->observer) {
    current_queue->observer.attr("note_view")(py::handle(view));
  }
}

// Python reaches a View's memory only through `_array`, so reading it waits for pending work.
PyObject* get_array(PyObject* self, void*) {
  auto* view = reinterpret_cast<ViewBase*>(self);
  return raising_in_python([&] {
    if (!view->array || pending_work) find_array(self);
    if (!view->array) throw py::attribute_error("this View was never initialised");
    count_reference(view);
    ++aliases::exports;
    ++array_uses;
    return borrow(view->array);
  });
}

int put_array(PyObject* self, PyObject* array, void*) {
  auto* view = reinterpret_cast<ViewBase*>(self);
  bool is_new = !view->array && !view->deferred && !needs_array(view);
  set_array(view, Py_XNewRef(array));
  return is_new && pending_work ? status_of([&] { note_new_view(self); }) : 0;
}

// `_model` has the View's shape, strides, dtype and device, and waits for nothing.
PyObject* get_model(PyObject* self, void*) {
  auto* view = reinterpret_cast<ViewBase*>(self);
  return raising_in_python([&] {
    if (needs_array(view)) give_array(view);
    if (view->array) return borrow(view->array);
    if (!view->deferred) throw py::attribute_error("this View was never initialised");
    return view->deferred->layout->traced(view->deferred->address());
  });
}

// torch.asarray asks for writable bytes of no type, or failing that for read-only ones, and takes
// them for float32. So the first is refused, and the second where it is the same call's.
bool asks_for_untyped_bytes(PyObject* view, int flags) {
  if (flags != PyBUF_WRITABLE && flags != PyBUF_SIMPLE) return false;
  static std::tuple<PyObject*, PyFrameObject*, int> refused;  // only compared
  PyFrameObject* frame = PyEval_GetFrame();
  auto request = std::tuple(view, frame, frame ? PyFrame_GetLasti(frame) : 0);
  if (flags == PyBUF_WRITABLE) refused = request;
  return flags == PyBUF_WRITABLE || std::exchange(refused, {}) == request;
}

// The buffer belongs to the ndarray, so it stays valid when the View is resized.
int get_view_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  buffer->obj = nullptr;
  if (recorder) {
    PyErr_SetString(PyExc_BufferError, "a View cannot be read while a graph records");
    return -1;
  }
  if (asks_for_untyped_bytes(self, flags)) {
    PyErr_SetString(PyExc_BufferError,
                    "a View is not written as bytes of no type; pass memoryview(view), or for "
                    "PyTorch call torch.from_dlpack(view)");
    return -1;
  }
  auto array = py::reinterpret_steal<py::object>(get_array(self, nullptr));
  return array ? PyObject_GetBuffer(array.ptr(), buffer, flags) : -1;
}

// With this slot, np.frombuffer goes through a memoryview, which asks for the type.
void release_view_buffer(PyObject*, Py_buffer*) {}

// The layout alone, which needs neither a wait nor an ndarray.
ArrayRef layout_of(PyObject* self) {
  auto* view = reinterpret_cast<ViewBase*>(self);
  if (view->holds_value) return {self, {}, view->kind, 0, {}, {}, true, on_host, {}};
  if (view->matrix) return row_of(view);
  if (std::optional<ArrayRef> array = peek_array(self)) return *array;
  throw py::attribute_error("this View was never initialised");
}

template <auto read>
PyObject* get_layout(PyObject* self, void*) {
  return raising_in_python([&] { return read(layout_of(self)); });
}

py::tuple shape_of(const ArrayRef& array) { return as_tuple(array.shape, array.rank); }
py::int_ rank_of(const ArrayRef& array) { return array.rank; }
py::int_ count_of(const ArrayRef& array) { return size_of(array); }

py::object dtype_of(const ArrayRef& array) {
  if (array.kind != Unsupported) return borrow(PyTuple_GET_ITEM(all_dtypes, array.kind));
  return py::module_::import("pkport.dtypes")
      .attr("as_dtype")(py::handle(array.object).attr("dtype"));
}

PyObject* get_extent(PyObject* self, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return raising_in_python([&] {
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    if (count + named != 1 ||
        (named && PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(names, 0), "axis"))) {
      throw py::type_error("extent takes one argument, an axis");
    }
    Py_ssize_t axis = PyNumber_AsSsize_t(args[0], nullptr);
    if (axis == -1 && PyErr_Occurred()) throw py::error_already_set();
    ArrayRef array = layout_of(self);
    if (axis < -array.rank || axis >= array.rank) {
      raise_error(PyExc_IndexError, "axis %S is out of range for a rank-%d View", args[0],
                  array.rank);
    }
    return py::int_(array.shape[axis < 0 ? axis + array.rank : axis]);
  });
}

Py_ssize_t get_length(PyObject* self) {
  Py_ssize_t length = -1;
  status_of([&] {
    ArrayRef array = layout_of(self);
    if (!array.rank) throw py::type_error("a rank-0 View has no len()");
    length = array.shape[0];
  });
  return length;
}

}  // namespace

void set_array(ViewBase* view, PyObject* array) {
  std::unique_ptr<Deferred> deferred(std::exchange(view->deferred, nullptr));
  auto old = py::reinterpret_steal<py::object>(std::exchange(view->array, array));
  auto matrix = py::reinterpret_steal<py::object>(std::exchange(view->matrix, nullptr));
  if (matrix) aliases::release(matrix.ptr());
  view->holds_value = false;
  if (std::exchange(view->is_counted, false)) aliases::release(old.ptr());
  // Most results own their memory and never share it, so those are not counted until they may.
  if (array && is_ndarray(array) && py::detail::array_proxy(array)->base) count_reference(view);
}

py::object blank_view() {
  CallQueue* queue = pending_work ? current_queue : nullptr;
  PyTypeObject* type = queue && queue->view_class ? queue->view_class : slice_type;
  py::object view = or_throw(type->tp_alloc(type, 0));
  if (queue) note_new_view(view.ptr());
  return view;
}

py::object new_view(py::handle data) {
  auto held = borrow(data);
  if (is_ndarray(data.ptr())) {
    if (int rank = py::detail::array_proxy(data.ptr())->nd; rank > max_rank) {
      raise_error(PyExc_ValueError, "a View has at most %d axes, not %d", max_rank, rank);
    }
  } else if (Py_TYPE(data.ptr()) != device_array_type) {
    Word words[2];
    Kind kind = read_scalar(data.ptr(), words);
    if (kind == PythonInt) kind = Int64;
    if (kind != Unsupported && kind < PythonBool) return element_view(kind, words);
    held = or_throw(
        py::detail::npy_api::get().PyArray_FromAny_(data.ptr(), nullptr, 0, 0, 0, nullptr));
  }
  py::object view = blank_view();
  set_array(reinterpret_cast<ViewBase*>(view.ptr()), held.release().ptr());
  return view;
}

void count_reference(ViewBase* view) {
  if (view->is_counted || !view->array || !is_ndarray(view->array)) return;
  aliases::hold(view->array);
  view->is_counted = true;
}

py::object deferred_view(Deferred part) {
  py::object view = blank_view();
  reinterpret_cast<ViewBase*>(view.ptr())->deferred = new Deferred(std::move(part));
  return view;
}

void materialise(ViewBase* view) {
  Deferred part = *view->deferred;
  compute(*part.buffer);
  if (!view->deferred) return;  // another thread was quicker
  set_array(view, part.to_array().release().ptr());
  count_reference(view);
}

py::object view_of_result(py::handle result) {
  py::object object = new_view(result);
  auto* view = reinterpret_cast<ViewBase*>(object.ptr());
  view->is_owner = true;
  if (view->holds_value) return object;
  view->is_element = is_ndarray(view->array) && !py::detail::array_proxy(view->array)->nd;
  if (Py_TYPE(view->array) == device_array_type) {
    ArrayRef array = *peek_array(view->array);
    view->is_element = !array.rank;
    if (array.device < on_host) object.attr("_enrol")();
  }
  return object;
}

void add_view(py::module_& module) {
  static PyMemberDef members[] = {
      {"_is_element", T_BOOL, offsetof(ViewBase, is_element), 0, nullptr},
      {"_is_atomic", T_BOOL, offsetof(ViewBase, is_atomic), 0, nullptr},
      {"_is_owner", T_BOOL, offsetof(ViewBase, is_owner), 0, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"_array", get_array, put_array, nullptr, nullptr},
      {"_model", get_model, nullptr, nullptr, nullptr},
      {"shape", get_layout<shape_of>, nullptr, "The extent of each axis.", nullptr},
      {"ndim", get_layout<rank_of>, nullptr, "The number of axes.", nullptr},
      {"size", get_layout<count_of>, nullptr, "The number of elements.", nullptr},
      {"dtype", get_layout<dtype_of>, nullptr, "The type of the elements.", nullptr},
      {}};
  static PyMethodDef methods[] = {
      {"extent", as_cfunction(get_extent), METH_FASTCALL | METH_KEYWORDS,
       "extent($self, /, axis)\n--\n\nThe length of one axis."},
      {}};
  std::vector<PyType_Slot> slots = {type_slot(Py_tp_dealloc, destroy_view),
                                    type_slot(Py_bf_getbuffer, get_view_buffer),
                                    type_slot(Py_bf_releasebuffer, release_view_buffer),
                                    type_slot(Py_sq_length, get_length),
                                    {Py_tp_members, members},
                                    {Py_tp_getset, properties},
                                    {Py_tp_methods, methods}};
  for (const auto& more : {subscript_slots(), conversion_slots(), operator_slots()}) {
    slots.insert(slots.end(), more.begin(), more.end());
  }
  slots.push_back({});
  static PyType_Spec spec = {"pkport._core.ViewBase", sizeof(ViewBase), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots.data()};
  py::handle type = or_throw(PyType_FromSpec(&spec)).release();
  view_type = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("ViewBase") = type;
  module.def("set_view_class", [](py::type view_class, py::tuple dtypes) {
    all_dtypes = dtypes.release().ptr();
    slice_type = reinterpret_cast<PyTypeObject*>(view_class.release().ptr());
  });
  // Subclasses do not inherit this slot, and are made by `__init__` as usual.
  module.def("set_view_constructor", [](py::object constructor) {
    view_constructor = constructor.release().ptr();
    slice_type->tp_vectorcall = [](PyObject*, PyObject* const* args, size_t flags,
                                   PyObject* names) {
      return PyObject_Vectorcall(view_constructor, args, flags, names);
    };
  });
}

}  // namespace pkport
