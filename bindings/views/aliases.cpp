#include "aliases.hpp"

#include <unordered_map>

#include "pages.hpp"

namespace pkport::aliases {

namespace {

// A held array, in a tree that mirrors `ndarray.base`.
struct Held {
  PyObject* array;
  i64 references = 0;  // pkport's own, and one from each child
  Held *parent = nullptr, *first_child = nullptr, *previous = nullptr, *next = nullptr;
  i64 private_at = -1;  // the value of `exports` when a root last had no alias
};

auto& held = *new std::unordered_map<PyObject*, Held>;
std::vector<PyObject*> owner_types;

// The latest references, which are not in `held` yet. Most slices are gone before anyone counts.
constexpr int most_recent = 8;
PyObject* recent[most_recent];
int recent_count = 0;

PyObject* base_array(PyObject* array) {
  PyObject* base = py::detail::array_proxy(array)->base;
  return base && is_ndarray(base) ? base : nullptr;
}

Held& add_reference(PyObject* array) {
  Held& node = held.try_emplace(array, Held{array}).first->second;
  if (PyObject* base = node.references++ ? nullptr : base_array(array)) {
    node.parent = &add_reference(base);
    node.next = std::exchange(node.parent->first_child, &node);
    if (node.next) node.next->previous = &node;
  }
  return node;
}

void drop_reference(Held& node) {
  if (--node.references) return;
  Held* parent = node.parent;
  if (node.next) node.next->previous = node.previous;
  if (parent) (node.previous ? node.previous->next : parent->first_child) = node.next;
  held.erase(static_cast<PyObject*>(node.array));
  if (parent) drop_reference(*parent);
}

i64 other_references(const Held& node) {
  i64 total = Py_REFCNT(node.array) - node.references;
  for (Held* child = node.first_child; child; child = child->next) {
    total += other_references(*child);
  }
  return total;
}

void add_recent_references() {
  while (recent_count) add_reference(recent[--recent_count]);
}

}  // namespace

void hold(PyObject* array) {
  if (recent_count == most_recent) add_recent_references();
  recent[recent_count++] = array;
}

void release(PyObject* array) {
  for (int k = recent_count; k--;) {
    if (recent[k] == array) return void(recent[k] = recent[--recent_count]);
  }
  drop_reference(held.at(array));
}

PyObject* root_of(PyObject* array) {
  if (Py_TYPE(array) == device_array_type) {
    return py::handle(array).cast<const DeviceArray&>().owner.ptr();
  }
  while (PyObject* base = base_array(array)) array = base;
  return array;
}

bool is_own_allocation(PyObject* root) {
  PyObject* base = py::detail::array_proxy(root)->base;
  if (!base) return py::detail::check_flags(root, py::detail::npy_api::NPY_ARRAY_OWNDATA_);
  if (PyCapsule_CheckExact(base)) return PyCapsule_IsValid(base, pages_capsule);
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(base));
  return std::count(owner_types.begin(), owner_types.end(), type);
}

i64 count(PyObject* array) {
  py::handle root = root_of(array);
  if (Py_TYPE(array) == device_array_type) {
    if (!py::isinstance<DeviceMemory>(root)) return 1;
    const auto& allocation = root.cast<const DeviceMemory&>();
    return allocation.was_exported || allocation.is_managed;
  }
  add_recent_references();
  Held& node = held.at(root.ptr());
  if (node.private_at == exports) return 0;
  i64 total = other_references(node) + !is_own_allocation(root.ptr());
  if (!total) node.private_at = exports;
  return total;
}

void add_owner_type(py::handle type) { owner_types.push_back(type.inc_ref().ptr()); }

}  // namespace pkport::aliases
