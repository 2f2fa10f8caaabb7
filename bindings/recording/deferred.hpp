// Arrays whose elements may not have been computed yet: what a View holds in place of an ndarray
// while the call that makes it waits in a queue.
#pragma once

#include "../views/values.hpp"

namespace pkport {

class CallQueue;

// All that describes an array, except where it starts.
struct ArrayLayout {
  explicit ArrayLayout(const ArrayRef& array);

  int rank() const { return shape.size(); }
  bool operator==(const ArrayLayout& other) const;

  // A traced DeviceArray of this layout at `address`. It has no elements.
  py::object traced(const char* address) const;

  // An ndarray of this layout at `address`, which lies in the ndarray `memory`.
  py::object within(py::handle memory, char* address) const;

  Kind kind;
  int device;
  bool writeable;
  std::vector<Py_ssize_t> shape, strides;
};

// The bytes [low, high) that an array reaches.
struct ByteRange {
  const char *low, *high;

  bool overlaps(const ByteRange& other) const { return low < other.high && other.low < high; }
};

ByteRange extent_of(const ArrayRef& array);

// A block of memory. One that a queued call makes has a made-up address until that call has run.
class LazyBuffer {
 public:
  explicit LazyBuffer(CallQueue* maker);
  explicit LazyBuffer(py::handle memory) { set_memory(memory); }
  LazyBuffer(const LazyBuffer&) = delete;
  ~LazyBuffer();

  void set_memory(py::handle memory);  // an ndarray or a DeviceArray
  PyObject* memory() const { return memory_.ptr(); }
  char* address() const { return address_; }

  CallQueue* maker = nullptr;  // null once its call has run, or has been dropped

  // Scratch fields for the queue, while it builds the key of the segment that makes this buffer.
  i64 segment = -1;
  int number = 0, uses = 0;

 private:
  py::object memory_;
  char* address_;
};

// A strided part of a LazyBuffer.
struct Deferred {
  std::shared_ptr<LazyBuffer> buffer;
  std::shared_ptr<const ArrayLayout> layout;
  i64 offset = 0;

  char* address() const { return buffer->address() + offset; }
  ArrayRef as_ref(PyObject* view = nullptr) const {
    return {view,
            address(),
            layout->kind,
            layout->rank(),
            layout->shape.data(),
            layout->strides.data(),
            layout->writeable,
            layout->device,
            nullptr};
  }
  ByteRange extent() const { return extent_of(as_ref()); }

  // The ndarray or the DeviceArray, once the buffer has memory.
  py::object to_array() const;

  // `(*this)[key]` by NumPy's rules, for a key of ints, slices, None and an ellipsis. Nothing for
  // another key, or for a wrong one. `is_element` tells whether the key was an int for each axis.
  std::optional<Deferred> slice(PyObject* key, bool& is_element) const;
};

// Wraps a View, an ndarray or a DeviceArray, if kernels can use it. It waits for nothing.
std::optional<Deferred> as_deferred(PyObject* object);

}  // namespace pkport
