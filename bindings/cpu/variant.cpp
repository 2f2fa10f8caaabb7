#include "variant.hpp"

#include "../dispatch/dispatch.hpp"
#include "job.hpp"
#include "threads.hpp"

namespace pkport::cpu {
namespace {

Bins make_bins(const py::dict& fields) {
  auto integer = [&](const char* name) { return fields[name].cast<int>(); };
  Bins bins{};
  bins.word = integer("word");
  bins.rank = integer("rank");
  bins.unit_axis = integer("unit_axis");
  bins.kind = Kind{integer("kind")};
  bins.is_implied = fields["is_implied"].cast<bool>();
  bins.slowdown = fields["slowdown"].cast<double>();
  bins.updates_an_item = fields["updates_an_item"].cast<double>();
  if (fields.contains("op")) {
    bins.op = Merge{integer("op")};
    fields["identity"].cast<std::string>().copy(bins.identity, sizeof bins.identity);
  }
  if (fields.contains("scatter")) {
    auto [indexes, kind, item_axis, extent] = fields["scatter"].cast<std::array<int, 4>>();
    bins.scatter = {indexes, Kind{kind}, item_axis, extent};
  }
  return bins;
}

void take_part_once(Job& job, Worker& worker, int thread) {
  PrivateBins bins = job.new_bins();
  job.take_part(worker, thread, bins);
}

void share_job(Job& job, Supervisor& supervisor, Worker& caller) {
  auto take_part = [&](int thread) {
    if (!thread) return take_part_once(job, caller, 0);
    Worker worker(supervisor, false);
    take_part_once(job, worker, thread);
  };
  run_on_threads(job.threads(), take_part, [&] { caller.must_stop(); });
}

}  // namespace

CpuVariant::CpuVariant(const py::kwargs& fields) : Variant(fields) {
  races.tests_rows = fields["tests_rows"].cast<bool>();
  if (fields["is_watched"].cast<bool>()) races.watched_items = 1;
  for (py::handle axis : fields["threaded"]) threaded |= 1u << axis.cast<int>();
  for (py::handle entry : fields["bins"]) bins.push_back(make_bins(entry.cast<py::dict>()));
}

void CpuVariant::load(bool guard_held) {
  if (!fast.run) fast = owner.attr("load_on_host")(true).cast<Entries>();
  if (!guard_held && !checked.run) checked = owner.attr("load_on_host")(false).cast<Entries>();
}

Variant& CpuVariant::likely_version(const Domain& domain, const Packed& packed) {
  CpuVariant* version =
      version_for_data(*this, packed.words.data(), domain.box, domain.items, 1, false);
  return version ? *version : *this;
}

Totals CpuVariant::launch(const Domain& domain, Packed& packed, py::handle, Timing* timing) {
  const Word* arguments = packed.words.data();
  const Box& box = domain.box;
  i64 items = domain.items;
  int threads = step_is_brief ? 1 : dispatcher.threads;
  CpuVariant& variant = depends_on_data(items)
                            ? *version_for_data(*this, arguments, box, items, threads, true)
                            : *this;
  bool guard_held = !items || guard_holds(variant.guard, arguments, box);
  variant.load(guard_held);
  Stopwatch stopwatch(timing);
  Job job(variant, packed, box, items, guard_held, threads);
  start_threads(job.threads());
  Supervisor supervisor(variant.owner);
  {
    std::optional<WithoutGil> released;
    if (!job.is_cheap()) released.emplace();
    Worker worker(supervisor, true);
    if (job.begin(worker)) {
      share_job(job, supervisor, worker);
      job.end(worker);
    }
  }
  supervisor.raise_if_stopped();
  return job.total();
}

}  // namespace pkport::cpu
