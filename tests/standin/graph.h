// Graphs, and the streams that are being captured into them.
#pragma once

#include <thread>

#include "launch.h"

namespace standin {

using NodeStart = std::function<Work(Condition*)>;

struct Node {
  Handle handle;
  std::vector<Handle> dependencies;
  NodeStart start;
};

struct Graph {
  Context* context = nullptr;
  std::vector<Node> nodes;
  std::map<Word, std::pair<unsigned, bool>> conditions;  // the default, and whether a node has it
  std::deque<Handle> bodies;
  bool is_body = false;
  std::weak_ptr<Graph> instance;
  std::vector<std::shared_ptr<void>> user_objects;
};

struct Capture {
  Handle graph;  // also the capture's number
  int mode;
  std::thread::id thread;
  StreamPtr origin;
  // Each stream in the capture, with the nodes that its next one depends on.
  std::map<StreamPtr, std::vector<Handle>> frontiers;
  bool is_invalidated = false;
};

// Null unless the stream is being captured.
std::shared_ptr<Capture> capture_of(const StreamPtr& stream);

// Runs `start`'s work in the stream, or makes it a node if the stream is being captured.
void enqueue_or_capture(const StreamPtr& stream, NodeStart start);
void record_in_capture(Event& event, const StreamPtr& stream);
void wait_in_capture(const StreamPtr& stream, const Event& event);

// Each of these fails, and invalidates the captures that it concerns.
void forbid_in_capture(const StreamPtr& stream);  // or the legacy stream, behind a blocking one
void forbid_in_capture(const Context& context);
void forbid_in_capture(const Event& event);
void forbid_if_unsafe(std::string_view entry_point);  // as the capture modes decide

}  // namespace standin
