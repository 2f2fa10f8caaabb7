#include "reads.hpp"

#include "../views/view.hpp"
#include "../views/writes.hpp"
#include "backend.hpp"

namespace pkport {

namespace {

constexpr i64 short_extent = 16;  // SHORT_EXTENT in pkport/translator/limits.py

// A failed lookup is a mismatch: the translator then repeats it and words the error.
py::object unless_failed(PyObject* result) {
  if (!result) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw py::error_already_set();
    PyErr_Clear();
  }
  return py::reinterpret_steal<py::object>(result);
}

PyObject* find_keyword(const Inputs& inputs, PyObject* name) {
  for (const Keyword& keyword : inputs.keywords) {
    if (keyword.name == name) return keyword.value;
  }
  for (const Keyword& keyword : inputs.keywords) {
    if (PyUnicode_Compare(keyword.name, name) == 0) return keyword.value;
  }
  return nullptr;
}

// A tuple's item is read directly: each distributed View passes its windows in one.
py::object item_of(PyObject* container, PyObject* key) {
  if (PyTuple_CheckExact(container) && PyLong_CheckExact(key)) {
    int overflow;
    long index = PyLong_AsLongAndOverflow(key, &overflow);
    if (0 <= index && index < Py_SIZE(container)) return borrow(PyTuple_GET_ITEM(container, index));
  }
  return unless_failed(PyObject_GetItem(container, key));
}

py::object look_up(const RecordedRead& read, PyObject* parent, const Inputs& inputs) {
  PyObject* key = read.key.ptr();
  auto* function = reinterpret_cast<PyFunctionObject*>(parent);
  switch (read.step) {
    case ReadSource::Keyword:
      return borrow(find_keyword(inputs, key));
    case ReadSource::Initial:
      return borrow(inputs.initial == Py_None ? nullptr : inputs.initial);
    case ReadSource::Global: {
      if (!PyFunction_Check(parent)) return {};
      PyObject* value = PyDict_GetItem(function->func_globals, key);
      return borrow(value ? value : PyDict_GetItem(function->func_builtins, key));
    }
    case ReadSource::Cell:
      if (!PyFunction_Check(parent)) return {};
      return borrow(PyCell_GET(PyTuple_GET_ITEM(function->func_closure, PyLong_AsLong(key))));
    case ReadSource::Attribute:
      return unless_failed(PyObject_GetAttr(parent, key));
    case ReadSource::Extra:
      return borrow(inputs.extras[PyLong_AsLong(key)]);
    case ReadSource::Again:
      return borrow(parent);
    case ReadSource::Key:
      return read.key;
    case ReadSource::Item:
      return item_of(parent, key);
  }
  return {};
}

py::object adapt(const py::object& value) {
  return unless_failed(PyObject_CallOneArg(adapt_hook, value.ptr()));
}

bool pack_scalar(const RecordedRead& read, const py::object& value, Packed& packed) {
  Word words[2];
  Kind kind = read_scalar(value.ptr(), words);
  if (kind == Unsupported && !peek_array(value.ptr())) {
    if (py::object plain = adapt(value)) kind = read_scalar(plain.ptr(), words);
  }
  if (kind != read.kind) return false;
  packed.has_counters |= read.written;
  packed.words.push_back(words[0]);
  if (size_shift(kind) > 3) packed.words.push_back(words[1]);
  return true;
}

// `keys` has a byte for each axis: 0 for any extent, one more than the extent for a short one, and
// 255 for any long one. One more byte may say whether the strides must be those of C's order.
bool has_extents(const ArrayRef& array, PyObject* keys) {
  if (!PyBytes_CheckExact(keys)) return true;
  for (int axis = 0; axis < array.rank; ++axis) {
    int key = static_cast<unsigned char>(PyBytes_AS_STRING(keys)[axis]);
    i64 extent = array.shape[axis];
    if (key && key != (extent <= short_extent ? extent + 1 : 255)) return false;
  }
  if (PyBytes_GET_SIZE(keys) == array.rank) return true;
  bool is_dense = true;
  for (i64 axis = array.rank - 1, stride = 1 << size_shift(array.kind); axis >= 0; --axis) {
    is_dense &= array.strides[axis] == stride;
    if (axis) stride *= array.shape[axis];
  }
  return is_dense == PyBytes_AS_STRING(keys)[array.rank];
}

// An axis of extent 1 has any stride, so several variants would be right for a (1, n) array. Only
// the one that a first call would compile matches, unless the array is empty.
bool has_unit_axis(const ArrayRef& array, int axis) {
  if (axis == unit_axis(array)) return true;
  return axis >= 0 && std::count(array.shape, array.shape + array.rank, 0);
}

bool pack_array(const RecordedRead& read, py::object& value, Packed& packed) {
  auto find = [&] {
    return packed.peeks ? peek_array(value.ptr()) : find_array(value.ptr(), read.written);
  };
  std::optional<ArrayRef> array = find();
  for (size_t k = 0; !array && k < backends.size(); ++k) {
    if (std::optional<DeviceArray> foreign = backends[k]->read_array(value)) {
      array =
          of_device_array(value.ptr(), packed.foreign_arrays.emplace_front(std::move(*foreign)));
    }
  }
  if (!array) {
    if (PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) return false;
    value = adapt(value);
    if (!value || !(array = find())) return false;
  }
  if (read.is_packed) array->kind = array->packed_kind;
  if (array->kind != read.kind || array->rank != read.size) return false;
  if (!has_extents(*array, read.expected.ptr())) return false;
  // One element of a View is an initial value, where a View itself is the place for a result.
  if (read.step == ReadSource::Extra) {
    ViewBase* view = as_view(value.ptr());
    if (read.written == (view && view->is_element)) return false;
  }
  if (array->is_atomic != read.is_atomic) return false;
  if (read.written && !(array->writeable && has_distinct_elements(*array))) return false;
  if (!has_unit_axis(*array, read.unit_axis)) return false;
  packed.add(*array, read.written);
  // Hold the array itself: another thread may resize the View around it.
  if (!packed.peeks) value = borrow(array->object);
  return true;
}

bool meets_expectation(const RecordedRead& read, py::object& value, Packed& packed) {
  PyObject* object = value.ptr();
  PyObject* expected = read.expected.ptr();
  if (!object) return read.expect == Expect::Missing;
  switch (read.expect) {
    case Expect::Anything:
      return true;
    case Expect::Missing:
      return false;
    case Expect::Same:
      return object == expected;
    case Expect::Equal:
      return object == expected ||
             (Py_TYPE(object) == Py_TYPE(expected) &&
              unless_failed(PyObject_RichCompare(object, expected, Py_EQ)).ptr() == Py_True);
    case Expect::Type:
      return reinterpret_cast<PyObject*>(Py_TYPE(object)) == expected;
    case Expect::Length:
      return reinterpret_cast<PyObject*>(Py_TYPE(object)) == expected &&
             (PyDict_Check(object) ? PyDict_GET_SIZE(object) : Py_SIZE(object)) == read.size;
    case Expect::Code:
      return PyFunction_Check(object) && PyFunction_GET_CODE(object) == expected;
    case Expect::Twin: {
      PyObject* twin = packed.slots[read.size].ptr();
      return object == twin ||
             unless_failed(PyObject_CallFunctionObjArgs(expected, object, twin, nullptr)).ptr() ==
                 Py_True;
    }
    case Expect::Scalar:
      return pack_scalar(read, value, packed);
    case Expect::Array:
      return pack_array(read, value, packed);
  }
  return false;
}

using Vectors = std::tuple<std::vector<Word>, std::vector<py::object>, std::vector<Packed::Span>>;
auto& spare_vectors = *new std::vector<Vectors>;  // guarded by the GIL

}  // namespace

Packed::Packed() {
  if (spare_vectors.empty()) return;
  std::tie(words, slots, spans) = std::move(spare_vectors.back());
  spare_vectors.pop_back();
}

Packed::~Packed() {
  slots.clear();
  if (spare_vectors.size() < 4)
    spare_vectors.emplace_back(std::move(words), std::move(slots), std::move(spans));
}

void Packed::add(const ArrayRef& array, bool written) {
  int shift = size_shift(array.kind), stride_shift = array.packed_kind == Unsupported ? shift : 0;
  Span span{array.data,      array.data + (1 << shift),
            i64{1} << shift, shift,
            written,         array.device,
            words.size(),    array.object,
            array.foreign,   array.rank,
            stride_shift};
  words.push_back(reinterpret_cast<Word>(array.data));
  for (int axis = 0; axis < array.rank; ++axis) {
    i64 extent = array.shape[axis], stride = array.strides[axis];
    words.push_back(extent);
    words.push_back(stride >> stride_shift);
    (stride < 0 ? span.low : span.high) += (extent - 1) * stride;
    span.bytes *= extent;
  }
  if (!span.bytes) span.low = span.high = nullptr;
  spans.push_back(span);
}

void Packed::note_writes() const {
  for (const Span& span : spans) {
    if (PyObject* tensor = span.written ? tensor_behind(span.object) : nullptr) {
      raise_version(tensor);
    }
  }
}

bool Packed::is_all_on(int device) const {
  return std::all_of(spans.begin(), spans.end(),
                     [&](const Span& span) { return span.device == device; });
}

py::list Packed::arrays() const {
  py::list arrays;
  for (const Span& span : spans) {
    bool is_read_by_backend = span.foreign && Py_TYPE(span.object) != device_array_type;
    arrays.append(is_read_by_backend ? py::cast(*span.foreign) : borrow(span.object));
  }
  return arrays;
}

double Packed::bytes() const {
  double sum = 0;
  for (const Span& span : spans) sum += span.bytes;
  return sum;
}

// Arrays that interleave, as the fields of records do, keep to their own parts of some period.
bool Packed::may_collide(const Span& a, const Span& b) const {
  if (a.low >= b.high || b.low >= a.high) return false;
  auto stride = [&](const Span& span, int axis) {
    return std::abs(words[span.word + 2 + 2 * axis]) << span.stride_shift;
  };
  auto reach = [&](const Span& span, i64 period) {
    i64 bytes = i64{1} << span.size_shift;
    for (int axis = 0; axis < span.rank; ++axis) {
      i64 steps = words[span.word + 1 + 2 * axis] - 1;
      if (stride(span, axis) % period) bytes += steps * stride(span, axis);
    }
    return bytes;
  };
  for (const Span* span : {&a, &b}) {
    for (int axis = 0; axis < span->rank; ++axis) {
      i64 period = stride(*span, axis);
      if (!period) continue;
      i64 gap = ((b.low - a.low) % period + period) % period;
      if (reach(a, period) <= gap && gap + reach(b, period) <= period) return false;
    }
  }
  return true;
}

bool Packed::written_memory_overlaps() const {
  for (const Span& a : spans) {
    if (!a.written) continue;
    for (const Span& b : spans) {
      if (&a != &b && may_collide(a, b)) return true;
    }
  }
  return false;
}

void advance_counters(const std::vector<RecordedRead>& reads, const Packed& packed, int launches) {
  for (size_t k = 0; packed.has_counters && k < reads.size(); ++k) {
    if (reads[k].written && reads[k].expect == Expect::Scalar) {
      py::setattr(packed.slots[reads[k].parent], reads[k].key,
                  packed.slots[k + 1] + py::int_(launches));
    }
  }
}

std::vector<RecordedRead> to_reads(py::handle recorded) {
  std::vector<RecordedRead> reads;
  for (py::handle read : recorded) {
    auto integer = [&](const char* name) { return read.attr(name).cast<int>(); };
    reads.push_back({integer("parent"), ReadSource{integer("step")}, read.attr("key"),
                     Expect{integer("expect")}, read.attr("expected"), integer("kind"),
                     integer("size"), integer("unit_axis"), read.attr("written").cast<bool>(),
                     read.attr("is_atomic").cast<bool>(), read.attr("is_packed").cast<bool>()});
  }
  return reads;
}

bool match_reads(const std::vector<RecordedRead>& reads, const Inputs& inputs, Packed& packed) {
  packed.spans.clear();
  packed.slots.clear();
  packed.slots.push_back(borrow(inputs.work));
  for (const RecordedRead& read : reads) {
    py::object value = look_up(read, packed.slots[read.parent].ptr(), inputs);
    if (!meets_expectation(read, value, packed)) return false;
    packed.slots.push_back(std::move(value));
  }
  return true;
}

}  // namespace pkport
