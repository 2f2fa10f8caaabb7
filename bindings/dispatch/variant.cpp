#include "variant.hpp"

namespace pkport {

Variant::Variant(const py::kwargs& fields)
    : pattern(Pattern{fields["pattern"].cast<int>()}),
      space(fields["space"].cast<int>()),
      rank(py::len(fields["order"])),
      keywords(fields["keywords"].cast<size_t>()),
      extras(fields["extras"].cast<size_t>()),
      team(TeamKind{fields["team"].cast<int>()}),
      overlap(fields["overlap"].cast<bool>()),
      hazards(to_guard(fields["hazard_test"])),
      guard(to_guard(fields["guard"])),
      words(fields["words"].cast<int>()),
      ordered(fields["ordered"].cast<bool>()),
      order(fields["order"].cast<std::vector<int>>()),
      width(fields["width"].cast<int>()),
      item_cost(fields["item_cost"].cast<double>()),
      identity{},
      is_exact(fields["is_exact"].cast<bool>()),
      keeps_order(fields["keeps_order"].cast<bool>()),
      returns(fields["returns"].cast<bool>()),
      shape_result(fields["shape_result"]),
      owner(fields["owner"]) {
  for (py::handle read : fields["reads"]) {
    auto integer = [&](const char* name) { return read.attr(name).cast<int>(); };
    reads.push_back({integer("parent"), ReadSource{integer("step")}, read.attr("key"),
                     Expect{integer("expect")}, read.attr("expected"), integer("kind"),
                     integer("size"), integer("unit_axis"), read.attr("written").cast<bool>(),
                     read.attr("is_atomic").cast<bool>()});
  }
  auto* bytes = reinterpret_cast<char*>(&identity);
  accumulator_words =
      fields["identity"].cast<std::string>().copy(bytes, sizeof identity) / sizeof(Word);
  for (auto [word, stored, result] : fields["parts"].cast<std::vector<std::array<int, 3>>>()) {
    parts.push_back({word, Kind{stored}, Kind{result}});
  }
}

}  // namespace pkport
