// A dry run of a launch, in which a shadow of each element records which items touched it.
// pkport/transforms/races/dry_run.py writes the kernel, which changes none of the user's memory.
#pragma once

#include <optional>
#include <vector>

#include "variant.hpp"

namespace pkport::cpu {

// One access in the kernel's text. The fields are those of pkport.transforms.races.dry_run.Site.
struct Site {
  unsigned bit;
  unsigned races_with;
  int itemsize;
  bool has_value;
  bool is_mark;
};

struct Sighting {
  // A site, and the bits of the earlier accesses that it raced with.
  std::optional<std::pair<int, unsigned>> race;
  bool is_complete;  // every item was seen
  double seconds;
};

// A launch that takes longer than `seconds` is sampled, from both ends and then all over.
Sighting watch(const CpuVariant& variant, const Entries& dry_run, const std::vector<Site>& sites,
               const Word* arguments, const Box& box, i64 items, double seconds);

}  // namespace pkport::cpu
