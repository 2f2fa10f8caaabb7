// Entry points for stream capture, with the restrictions that CUDA's programming guide lists, and
// for the user objects that graphs own.
#include <algorithm>
#include <set>

#include "graph.h"

namespace standin {
namespace {

enum CaptureMode { kGlobal, kThreadLocal, kRelaxed };
enum CaptureStatus { kNone, kActive, kInvalidated };

thread_local int thread_mode = kGlobal;

// NVIDIA gives no list of the "potentially unsafe" calls, so this errs on the strict side.
bool is_potentially_unsafe(std::string_view name) {
  static const auto& names = *new std::set<std::string_view>{
      "cuMemAlloc_v2",         "cuMemAllocManaged",  "cuMemAllocFromPoolAsync",
      "cuMemHostAlloc",        "cuMemFree_v2",       "cuMemFreeAsync",
      "cuMemFreeHost",         "cuMemPoolCreate",    "cuMemPoolTrimTo",
      "cuMemPoolSetAttribute", "cuModuleLoadData",   "cuStreamSynchronize",
      "cuStreamQuery",         "cuEventSynchronize", "cuEventQuery"};
  return names.count(name);
}

template <class Concerns>
void invalidate(Concerns concerns, Status status, const char* cause) {
  bool any = false;
  for (const auto& capture : driver().captures) {
    if (concerns(*capture)) any = capture->is_invalidated = true;
  }
  require(!any, status, cause);
}

bool blocks_legacy(const Capture& capture, const StreamPtr& stream) {
  return stream == stream->context->legacy &&
         std::any_of(capture.frontiers.begin(), capture.frontiers.end(), [&](const auto& entry) {
           return entry.first->blocking && entry.first->context == stream->context;
         });
}

Capture& active(Capture& capture) {
  require(!capture.is_invalidated, STREAM_CAPTURE_INVALIDATED,
          "an earlier call spoilt the capture");
  return capture;
}

CaptureStatus status_of(const StreamPtr& stream) {
  for (const auto& capture : driver().captures) {
    require(!blocks_legacy(*capture, stream), STREAM_CAPTURE_IMPLICIT);
  }
  const auto capture = capture_of(stream);
  return !capture ? kNone : capture->is_invalidated ? kInvalidated : kActive;
}

// Whether every node comes before the end of the stream that began the capture.
bool is_joined(const Capture& capture, const Graph& graph) {
  const std::vector<Handle>& last = capture.frontiers.at(capture.origin);
  std::set<Handle> reached(last.begin(), last.end());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!reached.count(node->handle)) return false;
    reached.insert(node->dependencies.begin(), node->dependencies.end());
  }
  return true;
}

}  // namespace

std::shared_ptr<Capture> capture_of(const StreamPtr& stream) {
  for (const auto& capture : driver().captures) {
    if (capture->frontiers.count(stream)) return capture;
  }
  return nullptr;
}

void enqueue_or_capture(const StreamPtr& stream, NodeStart start) {
  const auto capture = capture_of(stream);
  if (!capture) {
    forbid_in_capture(stream);
    enqueue(stream, start(nullptr));
    return;
  }
  std::vector<Handle>& frontier = active(*capture).frontiers[stream];
  const Handle node = driver().last_handle += 16;
  resolve(driver().graphs, capture->graph)->nodes.push_back({node, frontier, std::move(start)});
  frontier = {node};
}

void record_in_capture(Event& event, const StreamPtr& stream) {
  event.record = nullptr;
  event.capture = capture_of(stream);
  event.frontier = active(*event.capture).frontiers[stream];
}

void wait_in_capture(const StreamPtr& stream, const Event& event) {
  const auto own = capture_of(stream);
  const auto is_either = [&](const Capture& other) {
    return &other == own.get() || &other == event.capture.get();
  };
  if (!event.capture) {
    return invalidate(is_either, STREAM_CAPTURE_ISOLATION,
                      "a captured stream waits for work outside its capture");
  }
  const auto& all = driver().captures;
  require(std::count(all.begin(), all.end(), event.capture), INVALID_VALUE,
          "the event was recorded in a capture that has ended");
  if (own && own != event.capture) invalidate(is_either, STREAM_CAPTURE_MERGE, "two captures meet");
  if (stream == stream->context->legacy) {
    invalidate(is_either, STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join a capture");
  }
  std::vector<Handle>& frontier = active(*event.capture).frontiers[stream];
  frontier.insert(frontier.end(), event.frontier.begin(), event.frontier.end());
}

void forbid_in_capture(const StreamPtr& stream) {
  invalidate([&](const Capture& capture) { return capture.frontiers.count(stream); },
             STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
  invalidate([&](const Capture& capture) { return blocks_legacy(capture, stream); },
             STREAM_CAPTURE_IMPLICIT, "the legacy stream is used while a blocking one is captured");
}

void forbid_in_capture(const Context& context) {
  invalidate([&](const Capture& capture) { return capture.origin->context == &context; },
             STREAM_CAPTURE_UNSUPPORTED, "a stream of the context is being captured");
}

void forbid_in_capture(const Event& event) {
  invalidate([&](const Capture& capture) { return &capture == event.capture.get(); },
             CAPTURED_EVENT, "the event was recorded in a capture");
  require(!event.capture, INVALID_VALUE, "the event was recorded in a capture that has ended");
}

void forbid_if_unsafe(std::string_view entry_point) {
  if (driver().captures.empty() || thread_mode == kRelaxed || !is_potentially_unsafe(entry_point))
    return;
  const auto forbids = [](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != kRelaxed;
    return capture.mode == kGlobal && thread_mode == kGlobal;
  };
  invalidate(forbids, STREAM_CAPTURE_UNSUPPORTED, "the call is unsafe during a capture");
}

STANDIN_API Status cuStreamBeginCapture_v2(Handle handle, int mode) {
  return serve(__func__, [&] {
    const StreamPtr stream = find_stream(handle);
    require(mode >= kGlobal && mode <= kRelaxed, INVALID_VALUE, "unknown mode");
    require(stream != stream->context->legacy, STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!capture_of(stream), INVALID_VALUE, "the stream is being captured already");
    const Handle graph = add_handle(driver().graphs, std::make_shared<Graph>());
    driver().captures.push_back(std::make_shared<Capture>(
        Capture{graph, mode, std::this_thread::get_id(), stream, {{stream, {}}}}));
  });
}

STANDIN_API Status cuStreamEndCapture(Handle handle, Handle* graph) {
  return serve(__func__, [&] {
    const StreamPtr stream = find_stream(handle);
    const auto capture = capture_of(stream);
    require(capture && capture->origin == stream, STREAM_CAPTURE_UNMATCHED,
            "no capture began in this stream");
    require(capture->mode == kRelaxed || capture->thread == std::this_thread::get_id(),
            STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
    auto& all = driver().captures;
    all.erase(std::find(all.begin(), all.end(), capture));
    auto made = driver().graphs.extract(capture->graph);
    output(graph) = 0;
    require(is_joined(active(*capture), *made.mapped()), STREAM_CAPTURE_UNJOINED,
            "a stream that joined the capture was not joined back");
    *graph = driver().graphs.insert(std::move(made)).position->first;
  });
}

STANDIN_API Status cuStreamIsCapturing(Handle stream, int* status) {
  return serve(__func__, [&] { output(status) = status_of(find_stream(stream)); });
}

STANDIN_API Status cuStreamGetCaptureInfo_v2(Handle handle, int* status, Word* number,
                                             Handle* graph, const Handle** nodes, size_t* count) {
  return serve(__func__, [&] {
    const StreamPtr stream = find_stream(handle);
    require(!nodes && !count, NOT_SUPPORTED, "the dependencies are not simulated");
    if ((output(status) = status_of(stream)) != kActive) return;
    if (number) *number = capture_of(stream)->graph;
    if (graph) *graph = capture_of(stream)->graph;
  });
}

STANDIN_API Status cuThreadExchangeStreamCaptureMode(int* mode) {
  return serve(__func__, [&] {
    require(output(mode) >= kGlobal && *mode <= kRelaxed, INVALID_VALUE, "unknown mode");
    std::swap(*mode, thread_mode);
  });
}

STANDIN_API Status cuUserObjectCreate(Handle* object, void* pointer, void (*destroy)(void*),
                                      unsigned references, unsigned flags) {
  return serve(__func__, [&] {
    require(destroy && flags == 1, INVALID_VALUE, "there is no destructor, or the flags are not 1");
    require(references == 1, NOT_SUPPORTED, "several references are not simulated");
    output(object) = add_handle(driver().user_objects, std::shared_ptr<void>(pointer, destroy));
  });
}

STANDIN_API Status cuUserObjectRelease(Handle object, unsigned references) {
  return serve(__func__, [&] {
    resolve(driver().user_objects, object);
    require(references == 1, INVALID_VALUE, "the caller has one reference");
    driver().user_objects.erase(object);
  });
}

STANDIN_API Status cuGraphRetainUserObject(Handle graph, Handle object, unsigned references,
                                           unsigned flags) {
  return serve(__func__, [&] {
    require(references == 1 && !flags, NOT_SUPPORTED, "only one new reference is simulated");
    resolve(driver().graphs, graph)->user_objects.push_back(resolve(driver().user_objects, object));
  });
}

}  // namespace standin
