// Queues a fixed list of launches on a GPU, many times over: as a graph, or as one kernel. Python
// compiles the kernels, in pkport/backends/cuda/replay.py.
#pragma once

#include "../steps/frozen.hpp"
#include "graph.hpp"

namespace pkport::cuda {

class GpuReplay {
 public:
  // `put` is `pk_put`. Faults and prints go to `reporter.report`, with a step's number for a label.
  GpuReplay(Device& device, Steps steps, Handle put, py::object reporter);

  // For each step, what its code depends on: the fields of `Layout` in cuda_engine.py.
  py::list layouts() const;
  void enable_prints();

  // Either the first, and then the second if the driver can, or else the third.
  void make_graph(const std::vector<Address>& functions);
  void make_loop(const std::vector<Address>& functions, Address next);
  void make_persistent(Address function, const std::vector<Word>& kinds, int threads,
                       int shared_bytes);

  void run(i64 iterations, const std::vector<Word>& counts);

 private:
  struct Planned {
    Geometry shape;
    std::vector<Word> words;
    size_t zeroed_bytes;
  };
  struct Persistent {
    Handle function;
    int blocks, threads, shared_bytes;
    std::vector<Word> words;
    std::vector<void*> pointers;
  };

  void make_control();
  void add_steps(Graph& graph, const std::vector<Address>& functions) const;
  std::vector<Word> table_of(const std::vector<Word>& kinds) const;
  void put(Address place, Word value) const;
  template <class Launch>
  void queue(Launch launch);

  Device& device_;
  Steps steps_;
  Handle put_;
  py::object reporter_;
  Word first_site_;
  py::object family_;
  std::vector<Planned> planned_;
  std::vector<const Packed::Span*> foreign_;
  std::vector<Word> strides_;  // for each random pool
  i64 bytes_ = 0;
  std::optional<Allocation> workspace_, level_1_, control_, table_;
  std::unique_ptr<Graph> once_, loop_;
  std::optional<Persistent> persistent_;
};

void add_replay(py::module_& module);

}  // namespace pkport::cuda
