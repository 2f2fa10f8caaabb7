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

  // Call this first, if the driver `has_graph_loops`. The nodes that are added afterwards then
  // repeat, until a kernel passes the returned handle and a zero to `cudaGraphSetConditional`.
  Word repeat() {
    constexpr unsigned assign_default = 1;
    LoopNode node;
    node.context = context_;
    check(driver().cuGraphConditionalHandleCreate(&node.condition, graph_, context_, 1,
                                                  assign_default),
          "make a graph's condition");
    Handle added;
    check(driver().cuGraphAddNode(&added, graph_, nullptr, nullptr, 0, &node),
          "add a loop to a graph");
    body_ = node.bodies[0];
    return node.condition;
  }

  void add_kernel(Handle function, const Geometry& shape, std::vector<Word> words) {
    std::vector<void*> pointers = pointers_to(words);
    KernelNode node{};
    node.function = function;
    node.grid[0] = shape.grid_x;
    node.grid[1] = shape.grid_y;
    node.block[0] = shape.block_x;
    node.block[1] = shape.block_y;
    node.grid[2] = node.block[2] = 1;
    node.shared_bytes = shape.scratch[0];
    node.parameters = pointers.data();
    append(driver().cuGraphAddKernelNode, &node);
  }

  void add_zeroing(Address address, size_t bytes) {
    MemsetNode node{address, bytes, 0, 4, bytes / 4, 1};
    append(driver().cuGraphAddMemsetNode, &node, context_);
  }

  void finish() {
    check(driver().cuGraphInstantiateWithFlags(&executable_, graph_, 0), "instantiate a graph");
  }

  void launch(Handle stream) const {
    require(driver().cuGraphLaunch(executable_, stream), "launch a graph");
  }

 private:
  template <class AddNode, class... Parameters>
  void append(AddNode add_node, Parameters... parameters) {
    Handle before = last_node_;
    check(add_node(&last_node_, body_, before ? &before : nullptr, before ? 1 : 0, parameters...),
          "add a node to a graph");
  }

  Handle context_;
  Handle graph_ = 0, body_ = 0, last_node_ = 0, executable_ = 0;
};

}  // namespace pkport::cuda
