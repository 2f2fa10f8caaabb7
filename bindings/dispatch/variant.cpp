#include "variant.hpp"

namespace pkport {

Variant::Variant(const py::kwargs& fields) : fields(fields) {
  reads = to_reads(fields["reads"]);
  auto* bytes = reinterpret_cast<char*>(&identity);
  accumulator_words =
      fields["identity"].cast<std::string>().copy(bytes, sizeof identity) / sizeof(Word);
  for (auto [word, stored, result] : fields["parts"].cast<std::vector<std::array<int, 3>>>()) {
    parts.push_back({word, Kind{stored}, Kind{result}});
  }
}

}  // namespace pkport
