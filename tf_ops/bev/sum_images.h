// SumRows for the fused forward pass on the CPU. Its rows are pixels, few enough to stay in cache,
// so the pace is set by instructions: it prefetches nothing, and fits its vectors to the channels.
#pragma once

#include "tf_ops/bev/bev.h"

namespace voxelflow {

template <typename T>
struct RayTerms {
  const uint32_t* points;
  Frustum frustum;
  const T* depth;

  uint32_t Row(int64_t pair) const { return frustum.PixelOf(points[pair]); }
  Accumulator<T> Weight(int64_t pair) const { return Widen(depth[points[pair]]); }
};

template <typename T>
struct ListedTerms {
  const uint32_t* rows;
  const Accumulator<T>* weights;

  uint32_t Row(int64_t pair) const { return rows[pair]; }
  Accumulator<T> Weight(int64_t pair) const { return weights[pair]; }
};

// On the calling thread. The segments have splits, and every pair has a row.
template <typename T, typename Terms>
void SumImages(Segments segments, Terms terms, const T* images, int64_t channels, T* sums);

}  // namespace voxelflow
