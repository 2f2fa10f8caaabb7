// Arrays whose elements may not have been computed yet: what a View holds in place of an ndarray
// while the call that makes it waits in a queue.
#pragma once

#include <memory>
#include <vector>

#include "../views/values.hpp"

namespace pkport {

class CallQueue;

// All that describes an array, except where it starts.
struct Layout {
  explicit Layout(const Array& array);

  int rank() const { return shape.size(); }
  i64 bytes() const;
  bool operator==(const Layout& other) const;

  // As a traced DeviceArray, which has no elements, at `address`.
  py::object traced(const char* address) const;

  Kind kind;
  int device;
  bool writeable;
  std::vector<Py_ssize_t> shape, strides;
};

// The bytes [low, high) that an array reaches.
struct Extent {
  const char *low, *high;

  bool overlaps(const Extent& other) const { return low < other.high && other.low < high; }
};

Extent extent_of(const Array& array);
Extent extent_of(const Layout& layout, const char* address);

// A block of memory. One that a queued call makes has a made-up address until that call has run.
class Buffer {
 public:
  explicit Buffer(CallQueue* maker);
  explicit Buffer(py::handle memory) { set_memory(memory); }
  Buffer(const Buffer&) = delete;
  ~Buffer();

  void set_memory(py::handle memory);  // an ndarray or a DeviceArray
  PyObject* memory() const { return memory_.ptr(); }
  char* address() const { return address_; }

  CallQueue* maker = nullptr;  // null once its call has run, or has been dropped

  // For the queue, while it takes the key of the segment that makes this.
  i64 segment = -1;
  int number = 0, uses = 0;

 private:
  py::object memory_;
  char* address_;
};

// A strided part of a Buffer.
struct Deferred {
  std::shared_ptr<Buffer> buffer;
  std::shared_ptr<const Layout> layout;
  i64 offset = 0;

  char* address() const { return buffer->address() + offset; }
  Extent extent() const { return extent_of(*layout, address()); }

  // The ndarray or the DeviceArray, once the buffer has memory.
  py::object materialised() const;

  // `(*this)[key]` by NumPy's rules, for a key of ints, slices, None and an ellipsis. Nothing for
  // another key, or for a wrong one. `is_element` tells whether the key was an int for each axis.
  std::optional<Deferred> sliced(PyObject* key, bool& is_element) const;
};

// For a View, an ndarray or a DeviceArray that kernels can use. It waits for nothing.
std::optional<Deferred> as_deferred(PyObject* object);

}  // namespace pkport
