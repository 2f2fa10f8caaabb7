#include "deferred.hpp"

#include "../views/aliases.hpp"
#include "../views/view.hpp"

namespace pkport {
namespace {

constexpr int traced_on_host = -2;  // `Device.traced_code` of the host

// A DeviceArray with the owner and the stream of `array`, and another layout and address.
py::object with_layout(DeviceArray array, const ArrayLayout& layout, const char* address) {
  array.address = reinterpret_cast<Address>(address);
  array.kind = layout.kind;
  array.rank = layout.rank();
  array.writeable = layout.writeable;
  std::copy(layout.shape.begin(), layout.shape.end(), array.shape);
  std::copy(layout.strides.begin(), layout.strides.end(), array.strides);
  return py::cast(std::move(array));
}

bool has_layout(const ArrayRef& array, const ArrayLayout& layout) {
  return array.kind == layout.kind && array.rank == layout.rank() &&
         array.writeable == layout.writeable &&
         std::equal(layout.shape.begin(), layout.shape.end(), array.shape) &&
         std::equal(layout.strides.begin(), layout.strides.end(), array.strides);
}

std::optional<i64> as_index(PyObject* item) {
  Word words[2];
  Kind kind = read_scalar(item, words);
  if (kind == PythonInt || (kind >= Int8 && kind < UInt64)) return words[0];
  return {};
}

}  // namespace

ArrayLayout::ArrayLayout(const ArrayRef& array)
    : kind(array.kind),
      device(array.device),
      writeable(array.writeable),
      shape(array.shape, array.shape + array.rank),
      strides(array.strides, array.strides + array.rank) {}

bool ArrayLayout::operator==(const ArrayLayout& other) const {
  return kind == other.kind && device == other.device && writeable == other.writeable &&
         shape == other.shape && strides == other.strides;
}

py::object ArrayLayout::traced(const char* address) const {
  DeviceArray array{};
  array.device = traced_on_host - (device - on_host);
  array.owner = py::none();
  return with_layout(std::move(array), *this, address);
}

py::object ArrayLayout::within(py::handle memory, char* address) const {
  auto& numpy = py::detail::npy_api::get();
  py::object array = or_throw(numpy.PyArray_NewFromDescr_(
      numpy.PyArray_Type_, numpy_dtype(kind).release().ptr(), rank(), shape.data(), strides.data(),
      address, writeable ? py::detail::npy_api::NPY_ARRAY_WRITEABLE_ : 0, nullptr));
  if (numpy.PyArray_SetBaseObject_(array.ptr(), memory.inc_ref().ptr())) {
    throw py::error_already_set();
  }
  return array;
}

ByteRange extent_of(const ArrayRef& array) {
  Kind kind = array.kind == Unsupported ? Complex128 : array.kind;
  ByteRange extent{array.data, array.data + (1 << size_shift(kind))};
  for (int axis = 0; axis < array.rank; ++axis) {
    i64 length = array.shape[axis], stride = array.strides[axis];
    if (!length) return {nullptr, nullptr};
    (stride < 0 ? extent.low : extent.high) += (length - 1) * stride;
  }
  return extent;
}

LazyBuffer::LazyBuffer(CallQueue* maker) : maker(maker) {
  // No real memory lies here, and pkport/ir/buffers.py makes up addresses above these.
  constexpr i64 first = i64{1} << 60, spacing = i64{1} << 40, places = 1 << 20;
  static i64 count = 0;
  address_ = reinterpret_cast<char*>(first + count++ % places * spacing);
}

LazyBuffer::~LazyBuffer() {
  if (memory_ && Py_TYPE(memory()) != device_array_type) aliases::release(memory());
}

void LazyBuffer::set_memory(py::handle memory) {
  memory_ = borrow(memory);
  address_ = peek_array(memory.ptr())->data;
  if (Py_TYPE(memory.ptr()) != device_array_type) aliases::hold(memory.ptr());
}

py::object Deferred::to_array() const {
  py::handle memory = buffer->memory();
  if (!offset && has_layout(*peek_array(memory.ptr()), *layout)) {
    return borrow(memory);
  }
  if (layout->device != on_host) {
    return with_layout(memory.cast<const DeviceArray&>(), *layout, address());
  }
  return layout->within(memory, address());
}

std::optional<Deferred> Deferred::slice(PyObject* key, bool& is_element) const {
  bool is_tuple = PyTuple_CheckExact(key);
  PyObject** first = is_tuple ? PySequence_Fast_ITEMS(key) : &key;
  PyObject** last = first + (is_tuple ? PyTuple_GET_SIZE(key) : 1);
  i64 ellipses = std::count(first, last, Py_Ellipsis);
  i64 skipped = layout->rank() - (last - first - ellipses - std::count(first, last, Py_None));
  if (skipped < 0 || ellipses > 1) return {};

  auto part = std::make_shared<ArrayLayout>(*layout);
  part->shape.clear();
  part->strides.clear();
  i64 start = offset;
  int axis = 0;
  auto add_axis = [&](i64 extent, i64 stride) {
    part->shape.push_back(extent);
    part->strides.push_back(stride);
  };
  auto keep_skipped_axes = [&] {
    for (; skipped; --skipped, ++axis) add_axis(layout->shape[axis], layout->strides[axis]);
  };
  for (PyObject** item = first; item != last; ++item) {
    if (*item == Py_Ellipsis) {
      keep_skipped_axes();
    } else if (*item == Py_None) {
      add_axis(1, 0);
    } else if (PySlice_Check(*item)) {
      Py_ssize_t begin, end, step;
      if (PySlice_Unpack(*item, &begin, &end, &step)) throw py::error_already_set();
      i64 count = PySlice_AdjustIndices(layout->shape[axis], &begin, &end, step);
      if (count) start += begin * layout->strides[axis];
      add_axis(count, layout->strides[axis++] * (count > 1 ? step : 1));
    } else {
      std::optional<i64> index = as_index(*item);
      i64 extent = layout->shape[axis];
      if (!index || *index < -extent || *index >= extent) return {};
      start += (*index < 0 ? *index + extent : *index) * layout->strides[axis++];
    }
  }
  keep_skipped_axes();
  if (part->rank() > max_rank) return {};
  is_element = !part->rank() && !ellipses;
  return Deferred{buffer, std::move(part), start};
}

std::optional<Deferred> as_deferred(PyObject* object) {
  if (ViewBase* view = as_view(object)) {
    if (view->deferred) return *view->deferred;
    count_reference(view);
  }
  std::optional<ArrayRef> array = peek_array(object);
  if (!array || array->kind == Unsupported || array->device < on_host) return {};
  return Deferred{std::make_shared<LazyBuffer>(py::handle(array->object)),
                  std::make_shared<ArrayLayout>(*array)};
}

}  // namespace pkport
