// What the entry points share: the driver's state, its one lock, and handles.
#pragma once

#include <map>
#include <mutex>

#include "program.h"

#define STANDIN_API extern "C" __attribute__((visibility("default")))

namespace standin {

// Handles are never reused, so a stale one is always noticed.
using Handle = std::uintptr_t;

struct Capture;
struct Graph;

struct Event {
  Context* context;
  bool timed;
  TaskPtr record;
  // In place of `record`, if the stream was being captured: the nodes that it stands for.
  std::shared_ptr<Capture> capture = {};
  std::vector<Handle> frontier = {};
};

struct Driver {
  std::mutex lock;
  bool initialized = false;
  std::deque<Context> contexts;
  Handle last_handle = 0x1000;
  std::map<Handle, StreamPtr> streams;
  std::map<Handle, Event> events;
  std::map<Handle, Pool> pools;
  std::map<Handle, std::shared_ptr<Module>> modules;
  std::map<Handle, std::pair<Handle, const Kernel*>> functions;
  std::map<Handle, std::shared_ptr<Graph>> graphs, executable_graphs;
  std::vector<std::shared_ptr<Capture>> captures;  // those under way
  std::map<Handle, std::shared_ptr<void>> user_objects;
  std::map<std::string, Word, std::less<>> counts;
};

Driver& driver();

// Runs the body of an entry point under the lock, and turns a Failure into its result.
Status serve(const char* name, const std::function<void()>& body, bool needs_init = true);

template <class T>
Handle add_handle(std::map<Handle, T>& table, T object) {
  table.emplace(driver().last_handle += 16, std::move(object));
  return driver().last_handle;
}

template <class T>
T& resolve(std::map<Handle, T>& table, Handle handle) {
  const auto found = table.find(handle);
  require(found != table.end(), INVALID_HANDLE, "the handle is unknown or was destroyed");
  return found->second;
}

template <class T>
T& output(T* pointer) {
  require(pointer, INVALID_VALUE, "the pointer for the result is null");
  return *pointer;
}

// Whether STANDIN_MISSING names it: "cooperative" for launches, "conditional" for graph nodes, or
// "peers" for peer access.
bool is_missing(const char* feature);
Word setting(const char* name, Word otherwise);  // a number in the environment

// These throw the context's sticky error, if it has one.
Context& healthy(Context& context);
Context& current_context();
StreamPtr find_stream(Handle handle);
StreamPtr resolve_stream(Handle handle);  // for a call that cannot be captured

Context& device_context(int ordinal);
Context& resolve_context(Context* handle);

// These let other threads into the driver while they wait.
void wait_for(TaskPtr task);
void synchronize(Context& context);

}  // namespace standin
