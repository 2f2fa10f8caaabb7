// CUDA graphs that are one chain of kernels. All of this needs the context to be current.
#pragma once

#include "geometry.hpp"

namespace pkport::cuda {

// A kernel's parameters as the driver takes them: a pointer to each word.
inline std::vector<void*> pointers_to(std::vector<Word>& words) {
  std::vector<void*> pointers;
  for (Word& word : words) pointers.push_back(&word);
  return pointers;
}

class CudaGraph {
 public:
  explicit CudaGraph(Handle context) : context_(context) {
    check(driver().cuGraphCreate(&graph_, 0), "make a graph");
    body_ = graph_;
  }

  ~CudaGraph() {
    if (is_inherited()) return;
    if (executable_) driver().cuGraphExecDestroy(executable_);
    driver().cuGraphDestroy(graph_);
  }

  CudaGraph(const CudaGraph&) = delete;

  // Call this first. The nodes that are added afterwards then repeat, until a kernel passes the
  // returned handle and a zero to `cudaGraphSetConditional`.
  Word repeat() {
    constexpr unsigned assign_default = 1;
    NodeParameters node{};
    node.type = NodeParameters::Conditional;
    check(driver().cuGraphConditionalHandleCreate(&node.conditional.handle, graph_, context_, 1,
                                                  assign_default),
          "make a graph's condition");
    node.conditional.type = 1;  // while
    node.conditional.size = 1;
    node.conditional.context = context_;
    add(node);
    body_ = node.conditional.bodies[0];
    last_node_ = 0;
    return node.conditional.handle;
  }

  void add_kernel(Handle function, const Geometry& shape, std::vector<Word> words) {
    std::vector<void*> pointers = pointers_to(words);
    NodeParameters node{};
    node.type = NodeParameters::Kernel;
    node.kernel.function = function;
    node.kernel.grid[0] = shape.grid_x;
    node.kernel.grid[1] = shape.grid_y;
    node.kernel.block[0] = shape.block_x;
    node.kernel.block[1] = shape.block_y;
    node.kernel.grid[2] = node.kernel.block[2] = 1;
    node.kernel.shared_bytes = shape.scratch[0];
    node.kernel.parameters = pointers.data();
    add(node);
  }

  void add_zeroing(Address address, size_t bytes) {
    NodeParameters node{};
    node.type = NodeParameters::Memset;
    node.memset.address = address;
    node.memset.pitch = bytes;
    node.memset.element_size = 4;
    node.memset.width = bytes / 4;
    node.memset.height = 1;
    node.memset.context = context_;
    add(node);
  }

  void finish() {
    check(driver().cuGraphInstantiateWithFlags(&executable_, graph_, 0), "instantiate a graph");
  }

  void launch(Handle stream) const {
    check(driver().cuGraphLaunch(executable_, stream), "launch a graph");
  }

 private:
  void add(NodeParameters& node) {
    Handle before = last_node_;
    check(driver().cuGraphAddNode(&last_node_, body_, before ? &before : nullptr, nullptr,
                                  before ? 1 : 0, &node),
          "add a node to a graph");
  }

  Handle context_;
  Handle graph_ = 0, body_ = 0, last_node_ = 0, executable_ = 0;
};

}  // namespace pkport::cuda
