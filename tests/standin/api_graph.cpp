// Entry points for graphs of kernels, memsets and while loops. Of the nodes that are ready, the one
// that was added last runs first, so that a missing dependency shows.
#include <algorithm>
#include <cstring>

#include "graph.h"

namespace standin {
namespace {

constexpr int kConditionalNode = 13;
constexpr unsigned kWhile = 1, kAssignDefault = 1;

struct KernelNode {
  Handle function;
  Dimensions grid_size, block_size;
  unsigned dynamic_shared;
  void **parameters, **extra;
  Handle kernel;
  Context* context;
};

struct MemsetNode {
  Word address, pitch;
  unsigned value, element_size;
  Word width, height;
};

struct ConditionalNode {
  Word handle;
  unsigned type, size;
  Handle* bodies;
  Context* context;
};

// CUgraphNodeParams.
struct NodeParameters {
  int type;
  int reserved[3];
  union {
    ConditionalNode conditional;
    char bytes[30 * 8];
  };
};

std::vector<const Node*> in_running_order(const Graph& graph) {
  std::vector<const Node*> order;
  const auto has_run = [&](Handle handle) {
    return std::any_of(order.begin(), order.end(), [&](auto* n) { return n->handle == handle; });
  };
  while (order.size() < graph.nodes.size()) {
    order.push_back(&*std::find_if(graph.nodes.rbegin(), graph.nodes.rend(), [&](const Node& n) {
      return !has_run(n.handle) &&
             std::all_of(n.dependencies.begin(), n.dependencies.end(), has_run);
    }));
  }
  return order;
}

// Runs the nodes once or, with a condition, for as long as that is not zero.
Work run_nodes(std::shared_ptr<Graph> graph, std::shared_ptr<Condition> condition) {
  return [graph, condition, order = in_running_order(*graph), next = size_t{0}, is_first = true,
          current = Work{}](const TaskPtr& task, Clock::time_point deadline) mutable {
    while (true) {
      if (!current && (is_first || next == order.size())) {
        if (condition ? !condition->value : !is_first) return true;
        is_first = false;
        next = 0;
      }
      if (!current && next < order.size()) current = order[next++]->start(condition.get());
      if (current && !current(task, deadline)) return false;
      current = nullptr;
      if (Clock::now() >= deadline) return false;
    }
  };
}

auto kernel_node(const KernelNode& node) {
  require(node.function && !node.kernel, NOT_SUPPORTED, "a kernel node needs a function");
  const Launch launch = check_launch(node.function, node.grid_size, node.block_size,
                                     node.dynamic_shared, node.parameters, node.extra);
  return [launch](Condition* condition) { return launch.start(condition); };
}

auto memset_node(const MemsetNode& node, const Context* context) {
  require(context == &current_context(), INVALID_VALUE, "the node is for another context");
  const unsigned size = node.element_size;
  require((size == 1 || size == 2 || size == 4) && node.address % size == 0 && node.width,
          INVALID_VALUE, "a memset's elements are bad, or there are none");
  require(node.height == 1, NOT_SUPPORTED, "a memset has more than one row");
  return [node, size](Condition*) -> Work {
    return [=](const TaskPtr& task, Clock::time_point) {
      Allocation& allocation = use(node.address, node.width * size, task);
      char* bytes = allocation.bytes() + (node.address - allocation.address);
      for (Word k = 0; k < node.width; ++k) std::memcpy(bytes + k * size, &node.value, size);
      return true;
    };
  };
}

auto conditional_node(Graph& graph, ConditionalNode& node) {
  require(node.context == &current_context(), INVALID_VALUE, "the node is for another context");
  require(node.type == kWhile, NOT_SUPPORTED, "only while loops are simulated");
  require(node.size == 1, INVALID_VALUE, "a loop has one body");
  const auto found = graph.conditions.find(node.handle);
  require(found != graph.conditions.end() && !found->second.second, INVALID_VALUE,
          "the handle is not this graph's, or is in use");
  found->second.second = true;
  auto body = std::make_shared<Graph>();
  body->is_body = true;
  node.bodies = &graph.bodies.emplace_back(add_handle(driver().graphs, body));
  return [body, initial = Condition{node.handle, found->second.first}](Condition*) {
    return run_nodes(body, std::make_shared<Condition>(initial));
  };
}

template <class Make>
void add_node(Handle* handle, Handle graph_handle, const Handle* dependencies, size_t count,
              Make make) {
  Graph& graph = *resolve(driver().graphs, graph_handle);
  require(dependencies || !count, INVALID_VALUE, "a pointer is null");
  Node node{driver().last_handle += 16, {dependencies, dependencies + count}, {}};
  for (const Handle earlier : node.dependencies) {
    require(std::any_of(graph.nodes.begin(), graph.nodes.end(),
                        [&](const Node& other) { return other.handle == earlier; }),
            INVALID_VALUE, "a dependency is not in this graph");
  }
  require(!graph.context || graph.context == &current_context(), INVALID_VALUE,
          "the graph has nodes of another context");
  graph.context = &current_context();
  node.start = make(graph);
  output(handle) = graph.nodes.emplace_back(std::move(node)).handle;
}

void forget(Handle handle) {
  const std::shared_ptr<Graph> graph = resolve(driver().graphs, handle);
  for (const Handle body : graph->bodies) forget(body);
  driver().graphs.erase(handle);
}

}  // namespace

STANDIN_API Status cuGraphCreate(Handle* graph, unsigned flags) {
  return serve(__func__, [&] {
    require(flags == 0, INVALID_VALUE, "the flags must be 0");
    output(graph) = add_handle(driver().graphs, std::make_shared<Graph>());
  });
}

STANDIN_API Status cuGraphDestroy(Handle graph) {
  return serve(__func__, [&] {
    require(!resolve(driver().graphs, graph)->is_body, INVALID_VALUE, "a body is its node's");
    forget(graph);
  });
}

STANDIN_API Status cuGraphConditionalHandleCreate(Word* handle, Handle graph, Context* context,
                                                  unsigned initial, unsigned flags) {
  return serve(__func__, [&] {
    require(!is_missing("conditional"), NOT_SUPPORTED);
    resolve_context(context);
    require(flags == kAssignDefault, NOT_SUPPORTED, "a condition with no default is not simulated");
    output(handle) = driver().last_handle += 16;
    resolve(driver().graphs, graph)->conditions[*handle] = {initial, false};
  });
}

STANDIN_API Status cuGraphAddKernelNode_v2(Handle* handle, Handle graph, const Handle* dependencies,
                                           size_t count, const KernelNode* node) {
  return serve(__func__, [&] {
    add_node(handle, graph, dependencies, count, [&](Graph&) { return kernel_node(output(node)); });
  });
}

STANDIN_API Status cuGraphAddMemsetNode(Handle* handle, Handle graph, const Handle* dependencies,
                                        size_t count, const MemsetNode* node, Context* context) {
  return serve(__func__, [&] {
    add_node(handle, graph, dependencies, count,
             [&](Graph&) { return memset_node(output(node), context); });
  });
}

STANDIN_API Status cuGraphAddNode_v2(Handle* handle, Handle graph, const Handle* dependencies,
                                     const void* edges, size_t count, NodeParameters* parameters) {
  return serve(__func__, [&] {
    require(!edges, NOT_SUPPORTED, "edge data is not simulated");
    require(output(parameters).type == kConditionalNode, NOT_SUPPORTED,
            "the type of node is not simulated");
    const auto is_zero = [](auto value) { return value == 0; };
    require(std::all_of(parameters->reserved, parameters->reserved + 3, is_zero) &&
                std::all_of(parameters->bytes + sizeof(ConditionalNode),
                            std::end(parameters->bytes), is_zero),
            INVALID_VALUE, "the unused bytes are not zero");
    add_node(handle, graph, dependencies, count,
             [&](Graph& parent) { return conditional_node(parent, parameters->conditional); });
  });
}

STANDIN_API Status cuGraphInstantiateWithFlags(Handle* executable, Handle handle, Word flags) {
  return serve(__func__, [&] {
    Graph& graph = *resolve(driver().graphs, handle);
    require(flags == 0, NOT_SUPPORTED, "flags are not simulated");
    require(!graph.is_body, INVALID_VALUE, "a body is its node's");
    require(graph.conditions.empty() || graph.instance.expired(), INVALID_VALUE,
            "a graph with a conditional node has one instance at a time");
    for (const auto& [condition, state] : graph.conditions) {
      require(state.second, INVALID_VALUE, "a conditional handle has no node");
    }
    auto copy = std::make_shared<Graph>(graph);
    copy->context = &current_context();
    graph.instance = copy;
    output(executable) = add_handle(driver().executable_graphs, copy);
  });
}

STANDIN_API Status cuGraphExecDestroy(Handle executable) {
  return serve(__func__, [&] {
    resolve(driver().executable_graphs, executable);
    driver().executable_graphs.erase(executable);
  });
}

STANDIN_API Status cuGraphLaunch(Handle executable, Handle stream) {
  return serve(__func__, [&] {
    const std::shared_ptr<Graph> graph = resolve(driver().executable_graphs, executable);
    require(graph->context == &current_context(), INVALID_HANDLE, "the graph is another context's");
    forbid_in_capture(own_stream(stream));
    enqueue(own_stream(stream), run_nodes(graph, nullptr));
  });
}

}  // namespace standin
