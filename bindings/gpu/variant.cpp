#include "variant.hpp"

#include "../dispatch/dispatch.hpp"

namespace pkport::gpu {

bool is_narrow(const Packed& packed, i64 items) {
  constexpr i64 limit = i64{1} << 31;
  bool fits = items < limit / 2;
  for (const Packed::Span& span : packed.spans) {
    fits &= (span.high - span.low) >> span.size_shift < limit;
  }
  return fits;
}

py::object GpuVariant::stage(Packed& packed, const Domain& domain) const {
  if (packed.is_all_on(domain.device)) return {};
  py::list ranges;
  for (int axis = 0; axis < domain.box.rank; ++axis) {
    ranges.append(py::make_tuple(domain.box.begin[axis], domain.box.end[axis]));
  }
  py::object staging = owner.attr("stage")(domain.device, packed.arrays(), ranges);
  py::list staged = staging.attr("on_device");
  std::vector<Packed::Span> spans = std::exchange(packed.spans, {});
  for (size_t k = 0; k < spans.size(); ++k) {
    std::vector<Word> words = std::exchange(packed.words, {});
    packed.add(*find_array(staged[k].ptr()), spans[k].written);
    std::copy(packed.words.begin(), packed.words.end(), words.begin() + spans[k].word);
    packed.words = std::move(words);
    packed.spans.back().word = spans[k].word;
  }
  return staging;
}

GpuVariant::Loaded GpuVariant::find_kernel(const Packed& packed, const Domain& domain) {
  bool is_guarded = !domain.items || guard_holds(guard, packed.words.data(), domain.box);
  bool is_narrow = gpu::is_narrow(packed, domain.items);
  size_t place = 4 * (domain.device % codes_per_kind) + 2 * is_guarded + is_narrow;
  if (loaded_.size() <= place) loaded_.resize(place + 1);
  if (!loaded_[place].kernel) {
    py::object kernel = owner.attr("load_on_gpu")(domain.device, is_guarded, is_narrow);
    py::object function = kernel.attr("function");
    Address handle = py::isinstance<py::int_>(function) ? function.cast<Address>() : 0;
    loaded_[place] = {kernel, kernel.attr("prints").cast<bool>(),
                      kernel.attr("may_fault").cast<bool>(), handle};
  }
  return loaded_[place];
}

}  // namespace pkport::gpu
