#include "variant.hpp"

#include "geometry.hpp"

namespace pkport::cuda {

namespace {

void launch_kernel(Handle function, const Geometry& shape, Handle stream,
                   std::vector<Word>& words) {
  size_t size = words.size() * sizeof(Word);
  void* arguments[] = {reinterpret_cast<void*>(1), words.data(), reinterpret_cast<void*>(2), &size,
                       nullptr};
  require(driver().cuLaunchKernel(function, shape.grid_x, shape.grid_y, 1, shape.block_x,
                                  shape.block_y, 1, shape.scratch[0], stream, nullptr, arguments),
          "launch a kernel");
}

// The streams on which other libraries work with the arguments, but for the launch's own.
std::vector<Handle> foreign_streams(const Packed& packed, Handle own) {
  std::vector<Handle> streams;
  for (const Packed::Span& span : packed.spans) {
    Handle stream = span.foreign ? span.foreign->stream : 0;
    if (stream && stream != own && !std::count(streams.begin(), streams.end(), stream))
      streams.push_back(stream);
  }
  return streams;
}

void refuse_capture_if(bool condition, const char* reason) {
  if (condition)
    raise_error("CudaError", std::string("this launch cannot be captured in a graph: ") + reason);
}

}  // namespace

// A graph outlives the launch and runs on any stream. So it owns its workspace and keeps its
// arguments, and has no order with the legacy stream.
void CudaVariant::capture(Gpu& device, const Domain& domain, Packed& packed, py::handle label) {
  refuse_capture_if(
      pattern != Pattern::For && returns,
      "it returns a number, which takes a wait. Pass a View for the result after the workunit.");
  refuse_capture_if(
      !packed.is_all_on(domain.device),
      "one of its arrays is not on its GPU. Move that with to_device before the capture.");
  refuse_capture_if(packed.has_counters,
                    "every replay would draw the same random numbers. Draw them before each "
                    "replay, or use pk.Graph.");
  Loaded kernel = find_kernel(packed, domain);
  Geometry geometry = settle_geometry(*this, packed, domain);
  RelaxedCapture relaxed;
  if (kernel.prints) device.enable_prints();

  CapturedGraph& graph = device.captured_graph(domain.stream);
  for (const Packed::Span& span : packed.spans) {
    graph.keep(span.foreign ? span.foreign->owner
                            : py::handle(span.object).cast<const DeviceArray&>().owner);
  }
  auto allocate = [&](size_t bytes) -> Address {
    if (!bytes) return 0;
    auto memory = std::make_unique<Allocation>(device, bytes, Allocator::Plain);
    Address address = memory->address;
    graph.keep(py::cast(std::move(memory)));
    return address;
  };
  size_t bytes = workspace_bytes(*this, geometry);
  Address workspace = allocate(bytes), result = allocate(bytes ? sizeof(Totals) : 0);
  append_launch_words(packed.words, *this, domain.box, geometry,
                      {device.status, graph.add_launch(kernel.kernel, label, kernel.may_fault),
                       workspace, result, allocate(geometry.grid_x * geometry.scratch[1])});

  std::vector<Handle> others;  // those that are in the graph too
  for (Handle stream : foreign_streams(packed, domain.stream)) {
    if (is_captured(stream)) others.push_back(stream);
  }
  without_gil([&] {
    for (Handle other : others) device.streams.order(other, domain.stream);
    if (bytes) require(driver().cuMemsetD8Async(workspace, 0, bytes, domain.stream), "zero memory");
    launch_kernel(kernel.function, geometry, domain.stream, packed.words);
    for (Handle other : others) device.streams.order(domain.stream, other);
  });
}

Totals CudaVariant::launch(const Domain& domain, Packed& packed, py::handle label, Timing* timing) {
  Gpu& device = Gpu::get(domain.device);
  std::vector<Handle> others = foreign_streams(packed, domain.stream);
  if (domain.stream != legacy_stream || !others.empty()) {
    Current current(device.context);
    if (is_captured(domain.stream)) {
      capture(device, domain, packed, label);
      return {};
    }
    for (Handle other : others)
      refuse_if_captured(other, "its arrays cannot be used on any other stream");
  }
  const Box& box = domain.box;
  bool accumulates = pattern != Pattern::For;
  py::object staging = stage(packed, domain);
  Loaded kernel = find_kernel(packed, domain);
  Geometry geometry = settle_geometry(*this, packed, domain);
  std::optional<Allocation> level_1;
  if (geometry.scratch[1]) level_1.emplace(device, geometry.grid_x * geometry.scratch[1]);

  Current current(device.context);
  if (kernel.prints) device.enable_prints();
  if (timing) device.wait();
  std::optional<Stopwatch> stopwatch(std::in_place, timing);
  std::optional<Workspace> workspace;
  if (accumulates) {
    workspace = device.take_workspace(workspace_bytes(*this, geometry));
    if (size_t bytes = zeroed_bytes(*this, geometry)) device.zero(workspace->memory, bytes);
  }
  append_launch_words(
      packed.words, *this, box, geometry,
      {device.status, device.site(kernel.kernel, label), workspace ? workspace->memory : 0,
       workspace ? workspace->result_on_device : 0, level_1 ? level_1->address : 0});

  device.launch(domain.stream, others, kernel.may_fault,
                [&] { launch_kernel(kernel.function, geometry, domain.stream, packed.words); });
  for (const Packed::Span& span : packed.spans) {
    if (span.foreign) device.hold(span.foreign->owner, span.bytes);
  }

  bool waits = timing || (accumulates && returns);
  try {
    if (waits) device.wait(domain.stream);
  } catch (const py::error_already_set&) {
    if (workspace) device.give_back(*workspace, false);
    throw;
  }
  Totals total = workspace && waits ? *workspace->result : Totals{};
  if (workspace) device.give_back(*workspace, waits);
  stopwatch.reset();
  if (staging) staging.attr("copy_back")();
  return total;
}

}  // namespace pkport::cuda
