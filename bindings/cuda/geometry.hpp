// A launch's grid and blocks, and the words that its kernel takes after its own arguments. The
// template cuda.cu.jinja relies on these rules.
#pragma once

#include "../gpu/geometry.hpp"
#include "variant.hpp"

namespace pkport::cuda {

using gpu::Geometry;

// Also stores the team's size, which may have been AUTO, in the words. A reduction's or a scan's
// blocks depend only on the kernel and its range, so that it rounds alike on every card.
Geometry settle_geometry(const CudaVariant& variant, Packed& packed, const Domain& domain);

size_t workspace_bytes(const CudaVariant& variant, const Geometry& shape);
// The bytes at the start of the workspace that must be cleared before the launch.
size_t zeroed_bytes(const CudaVariant& variant, const Geometry& shape);

struct LaunchAddresses {
  Address status;
  Word site;
  Address workspace, result, level_1;
};

void append_launch_words(std::vector<Word>& words, const CudaVariant& variant, const Box& box,
                         const Geometry& shape, const LaunchAddresses& addresses);

}  // namespace pkport::cuda
