// CUDA graphs that are one chain of kernels. All of this needs the context to be current.
#pragma once

#include "geometry.hpp"

namespace pkport::cuda {

// The driver's form for a kernel's parameters, each of which is one word.
std::vector<void*> pointers_to(std::vector<Word>& words);

class Graph {
 public:
  explicit Graph(Handle context);
  ~Graph();
  Graph(const Graph&) = delete;

  // Comes first. All that is added then runs again and again, until a kernel passes the returned
  // handle and a zero to `cudaGraphSetConditional`.
  Word repeat();
  void add_kernel(Handle function, const Geometry& shape, std::vector<Word> words);
  void add_zeroing(Address address, size_t bytes);
  void finish();

  void launch(Handle stream) const;

 private:
  void add(NodeParameters& node);

  Handle context_;
  Handle graph_ = nullptr, body_ = nullptr, last_node_ = nullptr, executable_ = nullptr;
};

}  // namespace pkport::cuda
