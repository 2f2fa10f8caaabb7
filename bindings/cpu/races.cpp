// Chooses a variant's version by what the arrays hold. pkport/analysis/races.py says how versions
// differ.
#include "supervisor.hpp"
#include "threads.hpp"
#include "watch.hpp"

namespace pkport::cpu {
namespace {

constexpr double seconds_of_watching = 0.13;  // for all of a variant's launches together
constexpr i64 rows_for_a_thread = 1 << 15;

CpuVariant* as_version(const py::object& version) {
  return static_cast<CpuVariant*>(version.cast<Variant*>());
}

bool rows_follow_each_other(const DataRaces& races, const Word* arguments, Box box, int threads) {
  if (--box.end[0] == box.begin[0]) return true;
  if (!guard_holds(races.row_guard, arguments, box)) return false;
  i64 rows = box.end[0] - box.begin[0];
  auto fails = [&](int part, int parts) {
    Context context{[](Context*) { return 0; }, [](Context*, int, const Word*, int) { return 1; },
                    nullptr};
    i64 begin = box.begin[0] + rows / parts * part;
    i64 end = part + 1 == parts ? box.end[0] : begin + rows / parts;
    return races.row_test.load()(arguments, &begin, &end, nullptr, &context);
  };
  if (rows / threads < rows_for_a_thread || threads == 1) return !fails(0, 1);
  start_threads(threads);
  WithoutGil released;
  int failures = 0;
#pragma omp parallel for num_threads(threads) reduction(+ : failures)
  for (int part = 0; part < threads; ++part) failures += fails(part, threads);
  return !failures;
}

void watch_launch(CpuVariant& variant, const Word* arguments, const Box& box, i64 items) {
  DataRaces& races = variant.races;
  using Fields = std::tuple<unsigned, unsigned, int, bool, bool>;
  auto [entries, fields] =
      variant.owner.attr("load_dry_run")().cast<std::pair<Entries, std::vector<Fields>>>();
  std::vector<Site> sites;
  for (auto [bit, races_with, itemsize, has_value, is_mark] : fields) {
    sites.push_back({bit, races_with, itemsize, has_value, is_mark});
  }
  double seconds = seconds_of_watching - races.seconds_watched;
  Sighting seen = [&] {
    WithoutGil released;
    return watch(variant, entries, sites, arguments, box, items, seconds);
  }();
  if (seen.race && !races.in_order) {
    auto [site, rivals] = *seen.race;
    auto* in_order = as_version(variant.owner.attr("in_order_version")(site, rivals));
    if (!races.in_order.exchange(in_order)) variant.owner.attr("warn_of_race")(site, rivals);
  }
  races.seconds_watched += seen.seconds;
  // A small first launch says little, so one that is much larger is watched too.
  constexpr i64 never = std::numeric_limits<i64>::max();
  bool is_spent = races.seconds_watched >= seconds_of_watching || items > never / 4;
  if (seen.seconds) races.watched_items = is_spent || !seen.is_complete ? never : 4 * items;
}

}  // namespace

CpuVariant* version_for_data(CpuVariant& variant, const Word* arguments, const Box& box, i64 items,
                             int threads, bool has_gil) {
  DataRaces& races = variant.races;
  if (items < 2) return &variant;
  if (races.in_order) return races.in_order;
  if (races.tests_rows) {
    if (!races.row_test) {
      if (!has_gil) return nullptr;
      py::tuple loaded = variant.owner.attr("load_row_test")();
      if (!races.row_test) races.row_guard = to_guard(loaded[1]);
      races.row_test = loaded[0].cast<Entries>().run;
    }
    if (!rows_follow_each_other(races, arguments, box, has_gil ? threads : 1)) {
      if (!races.for_overlapping_rows) {
        if (!has_gil) return nullptr;
        races.for_overlapping_rows =
            as_version(variant.owner.attr("version_for_overlapping_rows")());
      }
      return version_for_data(*races.for_overlapping_rows, arguments, box, items, threads, has_gil);
    }
  }
  if (items <= races.watched_items) return &variant;
  if (!has_gil) return nullptr;
  watch_launch(variant, arguments, box, items);
  return races.in_order ? races.in_order.load() : &variant;
}

}  // namespace pkport::cpu
