// Chooses a variant's version by what the arrays hold. pkport/analysis/races.py says how versions
// differ.
#include "supervisor.hpp"
#include "threads.hpp"
#include "variant.hpp"

namespace pkport::cpu {
namespace {

constexpr i64 rows_for_a_thread = 1 << 15;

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
  std::atomic<int> failures{0};
  for_each_piece(threads, threads, [&](int part) { failures += fails(part, threads); });
  return !failures;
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
