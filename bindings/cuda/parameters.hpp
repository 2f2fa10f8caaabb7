// What a kernel takes beyond its own arguments, as codegen/templates/cuda.cu.jinja expects it.
#pragma once

#include "geometry.hpp"

namespace pkport::cuda {

// Whether every offset into an array, and the count of items, fits in 31 bits.
bool is_narrow(const Packed& packed, i64 items);

// Also puts the size of a team, which may have been AUTO, among the words.
Geometry settle_geometry(const CudaVariant& variant, Packed& packed, const Domain& domain);

// A new workspace is all zeros, and a scan needs the start of it to be so again.
size_t workspace_bytes(const CudaVariant& variant, const Geometry& shape);
size_t zeroed_bytes(const CudaVariant& variant, const Geometry& shape);

struct Surroundings {
  Address status;
  Word site;
  Address workspace, result, level_1;
};

void append_own_words(std::vector<Word>& words, const CudaVariant& variant, const Box& box,
                      const Geometry& shape, const Surroundings& around);

}  // namespace pkport::cuda
