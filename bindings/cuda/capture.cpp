#include "capture.hpp"

namespace pkport::cuda {
namespace {

enum CaptureStatus : int { NotCapturing, Capturing, Invalidated };

}  // namespace

bool is_captured(Handle stream) {
  if (stream == legacy_stream) return false;
  int status;
  check(driver().cuStreamIsCapturing(stream, &status), "look at a stream");
  return status != NotCapturing;
}

void refuse_if_captured(Handle stream, const char* consequence) {
  if (!is_captured(stream)) return;
  raise_error("CudaError", std::string("a stream is being captured, so ") + consequence +
                               ". To join the graph, pass the arrays themselves to a launch on "
                               "pk.ExecutionSpaceInstance(pk.Cuda, stream).");
}

bool is_legacy_stream_unusable() {
  int status;
  return driver().cuStreamIsCapturing(legacy_stream, &status) != Success;
}

Word new_family() {
  static Word families = 0;
  return ++families;
}

CapturedGraph::CapturedGraph() {
  py::cpp_function report(
      [launches = launches_](py::handle device, size_t step, py::handle number, py::handle words) {
        py::tuple launch = launches[step];
        launch[0].attr("report")(device, launch[1], number, words);
      });
  auto reporter = py::module_::import("types").attr("SimpleNamespace")(py::arg("report") = report);
  site_ = {reporter, py::int_(family_)};
}

void CapturedGraph::keep(py::object owner) {
  // A replay uses the memory behind pkport's back, as the taker of an export does.
  if (py::isinstance<DeviceMemory>(owner)) owner.cast<DeviceMemory&>().was_exported = true;
  owners_.push_back(std::move(owner));
}

Word CapturedGraph::add_launch(py::handle kernel, py::handle label, bool may_fault) {
  may_fault_ |= may_fault;
  launches_.append(py::make_tuple(kernel, label));
  return family_ * gpu::LaunchLog::family_size + static_cast<Word>(launches_.size() - 1);
}

CapturedGraph& CapturedGraphs::of(Handle stream) {
  constexpr unsigned no_destructor_sync = 1;
  const Driver& cu = driver();
  const char* action = "add to a captured graph";
  int status;
  std::uint64_t number;
  Handle graph, watcher;
  check(cu.cuStreamGetCaptureInfo(stream, &status, &number, &graph, nullptr, nullptr), action);
  if (status != Capturing) check(CaptureInvalidated, action);
  auto [place, is_new] = graphs_.try_emplace(number);
  if (!is_new) return place->second;

  // The driver calls this when the graph and all its instances are destroyed, and none is running.
  auto on_destruction = [](void* flag) { *static_cast<std::atomic<bool>*>(flag) = true; };
  Result result = cu.cuUserObjectCreate(&watcher, &place->second.is_destroyed_, on_destruction, 1,
                                        no_destructor_sync);
  if (result == Success) {
    result = cu.cuGraphRetainUserObject(graph, watcher, 1, 0);
    cu.cuUserObjectRelease(watcher, 1);
  } else {
    graphs_.erase(place);
  }
  check(result, action);
  return place->second;
}

bool CapturedGraphs::may_fault() const {
  return std::any_of(graphs_.begin(), graphs_.end(),
                     [](const auto& entry) { return entry.second.may_fault_; });
}

void CapturedGraphs::append_sites(std::vector<gpu::LaunchLog::Site>& sites) const {
  for (const auto& [number, graph] : graphs_) sites.push_back(graph.site_);
}

void CapturedGraphs::drop_destroyed(const volatile Word& attention) {
  decltype(graphs_) destroyed;  // dropping these can run Python, and so come back here
  for (auto next = graphs_.begin(); next != graphs_.end();) {
    auto place = next++;
    if (place->second.is_destroyed_ && !attention) destroyed.insert(graphs_.extract(place));
  }
}

}  // namespace pkport::cuda
