// A dry run of a launch, in which a shadow of each element records which items touched it.
// pkport/transforms/races/dry_run.py writes the kernel, which changes none of the user's memory.
#include <cstdlib>
#include <cstring>

#include "../views/pages.hpp"
#include "supervisor.hpp"
#include "tiling.hpp"

namespace pkport::cpu {
namespace {

constexpr double seconds_of_watching = 0.13;  // for all of a variant's launches together
constexpr int cells_in_a_page = 128;
constexpr size_t shadow_block_bytes = 2 << 20, most_shadow_blocks = 76;  // each a huge page
constexpr int table_bits = 18;  // room for all the pages that those hold
constexpr int accesses_between_clock_reads = 2048;
constexpr int many_threads = 64;  // the range is cut as for this many, into small tiles

// One access in the kernel's text, as the Python class of this name describes it.
struct ObservedAccess {
  unsigned bit, races_with;
  int itemsize;
  bool has_value, is_mark;
};

// Items run one after another, so an element needs to know only the last one that touched it.
struct Cell {
  std::uint32_t item;
  std::uint16_t by_item, by_earlier_items;  // the bits of the sites
};

// Shadow pages by address. A page's cells are followed by copies of its elements, if it needs them.
class Shadow {
 public:
  // Null once the shadow is full. No key is zero.
  Cell* page(std::uint64_t key, size_t value_bytes) {
    if (!table_) return nullptr;
    size_t slot = key * 0x9E3779B97F4A7C15 >> (64 - table_bits);
    while (table_[slot].key && table_[slot].key != key) slot = (slot + 1) % (1 << table_bits);
    if (table_[slot].key) return table_[slot].page;
    size_t bytes = cells_in_a_page * (sizeof(Cell) + value_bytes);
    if (used_ + bytes > shadow_block_bytes && !add_block()) return nullptr;
    char* page = blocks_.back().get() + std::exchange(used_, used_ + bytes);
    std::memset(page, 0, cells_in_a_page * sizeof(Cell));
    table_[slot] = {key, reinterpret_cast<Cell*>(page)};
    return table_[slot].page;
  }

 private:
  template <class T>
  using Allocated = std::unique_ptr<T[], decltype(&std::free)>;

  struct Entry {
    std::uint64_t key;
    Cell* page;
  };

  bool add_block() {
    if (blocks_.size() == most_shadow_blocks) return false;
    void* block = std::aligned_alloc(shadow_block_bytes, shadow_block_bytes);
    if (!block) return false;
    // Scattered accesses to a large shadow would otherwise wait for page faults and the TLB.
    if (!blocks_.empty()) ask_for_huge_pages(block, shadow_block_bytes);
    blocks_.emplace_back(static_cast<char*>(block), &std::free);
    used_ = 0;
    return true;
  }

  Allocated<Entry> table_{static_cast<Entry*>(std::calloc(1 << table_bits, sizeof(Entry))),
                          &std::free};
  std::vector<Allocated<char>> blocks_;
  size_t used_ = shadow_block_bytes;
};

class DryRunWorker : public Worker {
 public:
  DryRunWorker(Supervisor& supervisor, const std::vector<ObservedAccess>& sites, double seconds)
      : Worker(supervisor, false), sites_(sites), recent_(sites.size()), allowed_(seconds) {
    quiet = true;
    poll = [](Context* self) -> int { return static_cast<DryRunWorker*>(self)->is_over(); };
    observe = [](Context* self, const void* element, i64 item, int site) {
      return static_cast<DryRunWorker*>(self)->note(element, item, site);
    };
    for (const ObservedAccess& site : sites) mark_bits_ |= site.is_mark ? site.bit : 0;
  }

  double seconds() const { return Stopwatch::now() - start_; }
  bool is_over() { return is_over_ = is_over_ || seconds() > allowed_; }

  // A site, and the bits of the earlier accesses that it raced with.
  std::optional<std::pair<int, unsigned>> race() {
    compare_mark();
    return race_ || !marks_differ_ ? race_ : race_on_mark_;
  }

 private:
  struct Recent {
    std::uint64_t key = 0;
    Cell* page = nullptr;
  };

  void* note(const void* element, i64 item, int number) {
    if (is_over_ || (++accesses_ % accesses_between_clock_reads == 0 && is_over())) return spare_;
    if (mark_) compare_mark();
    const ObservedAccess& site = sites_[number];
    int shift = __builtin_ctz(site.itemsize);
    auto place = reinterpret_cast<std::uint64_t>(element) >> shift;
    std::uint64_t key = place / cells_in_a_page * 16 + shift * 2 + site.has_value;
    Recent& recent = recent_[number];
    if (recent.key != key) recent = {key, shadow_.page(key, site.has_value * site.itemsize)};
    if (!recent.page) return is_over_ = true, spare_;

    Cell& cell = recent.page[place % cells_in_a_page];
    char* value = spare_;
    if (site.has_value) {
      value = reinterpret_cast<char*>(recent.page + cells_in_a_page);
      value += place % cells_in_a_page << shift;
      if (!cell.by_item) std::memcpy(value, element, site.itemsize);
    }
    if (cell.item != static_cast<std::uint32_t>(item)) {
      cell = {static_cast<std::uint32_t>(item), 0,
              static_cast<std::uint16_t>(cell.by_earlier_items | cell.by_item)};
    }
    cell.by_item |= site.bit;
    if (site.is_mark) mark_ = value, mark_size_ = site.itemsize;
    if (unsigned rivals = cell.by_earlier_items & site.races_with) note_race(number, rivals);
    return value;
  }

  void note_race(int number, unsigned rivals) {
    unsigned certain = sites_[number].is_mark ? 0 : rivals & ~mark_bits_;
    if (certain) race_ = {number, certain};
    if (!certain && !race_on_mark_) race_on_mark_ = {number, rivals};
    is_over_ = certain || marks_differ_;
  }

  // The kernel has stored to the last mark's shadow by now.
  void compare_mark() {
    if (!mark_) return;
    i64 value = 0;
    std::memcpy(&value, std::exchange(mark_, nullptr), mark_size_);
    marks_differ_ |= first_mark_.value_or(value) != value;
    first_mark_ = value;
  }

  const std::vector<ObservedAccess>& sites_;
  std::vector<Recent> recent_;  // for each site
  Shadow shadow_;
  alignas(16) char spare_[16] = {};
  const double start_ = Stopwatch::now();
  const double allowed_;
  i64 accesses_ = 0;
  bool is_over_ = false;
  std::optional<std::pair<int, unsigned>> race_, race_on_mark_;

  unsigned mark_bits_ = 0;
  char* mark_ = nullptr;
  int mark_size_ = 0;
  std::optional<i64> first_mark_;
  bool marks_differ_ = false;
};

// Returns false if the launch's checks of its arguments failed. One that takes longer than
// `seconds` is sampled, from both ends and then all over.
bool sample_items(const CpuVariant& variant, const Entries& dry_run, DryRunWorker& watcher,
                  const Word* arguments, const Box& box, i64 items, double seconds) {
  Totals total = variant.identity;
  if (dry_run.start && dry_run.start(arguments, &total, &watcher)) return false;

  Tiling tiles(variant, box, items, many_threads);
  auto run = [&](i64 number) {
    Box tile = tiles[number];
    dry_run.run(arguments, tile.begin, tile.end, &total, &watcher);
  };
  // In order at first, since that is what the items will see if they do race. A scan's running
  // total allows no other order.
  i64 front = 0, back = tiles.size();
  double in_order = variant.pattern == Pattern::Scan ? seconds : seconds * 0.6;
  while (front < back && watcher.seconds() < in_order && !watcher.is_over()) run(front++);
  while (front < back && watcher.seconds() < seconds * 0.75 && !watcher.is_over()) run(--back);
  if (front < back && !watcher.is_over()) run(front++);
  for (i64 stride = i64{1} << 62; stride && front < back; stride /= 2) {
    for (i64 k = stride - 1; k < back - front && !watcher.is_over(); k += stride, k += stride) {
      run(front + k);
    }
  }
  return true;
}

}  // namespace

void watch_launch(CpuVariant& variant, const Word* arguments, const Box& box, i64 items) {
  DataRaces& races = variant.races;
  using Fields = std::tuple<unsigned, unsigned, int, bool, bool>;
  auto [entries, fields] =
      variant.owner.attr("load_dry_run")().cast<std::pair<Entries, std::vector<Fields>>>();
  std::vector<ObservedAccess> sites;
  for (auto [bit, races_with, itemsize, has_value, is_mark] : fields) {
    sites.push_back({bit, races_with, itemsize, has_value, is_mark});
  }
  double seconds = seconds_of_watching - races.seconds_watched;
  std::optional<WithoutGil> released(std::in_place);
  Supervisor supervisor(py::handle{});
  std::optional<DryRunWorker> watcher(std::in_place, supervisor, sites, seconds);
  if (!sample_items(variant, entries, *watcher, arguments, box, items, seconds)) return;
  auto race = watcher->race();
  bool is_complete = !watcher->is_over();
  double spent = watcher->seconds();
  watcher.reset();
  released.reset();
  races.seconds_watched += spent;
  if (race && !races.in_order) {
    auto [site, rivals] = *race;
    auto* in_order = as_version(variant.owner.attr("in_order_version")(site, rivals));
    if (!races.in_order.exchange(in_order)) variant.owner.attr("warn_of_race")(site, rivals);
  }
  // A small first launch says little, so one that is much larger is watched too.
  constexpr i64 never = std::numeric_limits<i64>::max();
  bool is_spent = races.seconds_watched >= seconds_of_watching || items > never / 4;
  races.watched_items = is_spent || !is_complete ? never : 4 * items;
}

}  // namespace pkport::cpu
