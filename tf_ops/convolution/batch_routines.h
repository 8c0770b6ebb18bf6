// The vector loops of the CPU's SumOuterProducts, apart from its schedule.
#pragma once

#include <cstdint>

#include "tf_ops/convolution/convolution.h"
#include "tf_ops/convolution/panels.h"
#include "tf_ops/convolution/tiling.h"

namespace voxelflow {

// The greatest length, in words, of the sums that a register block makes.
inline constexpr int64_t kBatchWords = 96;
// A batch's depth is a multiple of this.
inline constexpr int64_t kDepthUnit = 4;

// A pair's rows of the values and of the output's gradient.
struct RowPair {
  const void *left, *right;
};

// sums[depth, panel] += transpose(left[words, depth]) @ right[words, panel].
template <typename Sum>
struct Batch {
  const RowPair* rows;
  int64_t words, depth, first_column;
  Sum* sums;
};

// The next batch's rows. They are prefetched along with this one's products, since a burst of
// prefetches would stall the multipliers. Each block takes `rows_a_block` whole rows, or if that is
// 0, sweeps over one more cache line of every row.
struct Lookahead {
  const RowPair *rows, *end;
  int64_t left_bytes, right_bytes, rows_a_block, sweep;
};

template <typename T>
struct BatchRoutines {
  using Sum = Accumulator<T>;

  // A word holds `terms` factors: one Sum, or the bfloat16s of two pairs.
  int lanes, max_vectors, terms;
  void (*list)(Rows left, Rows right, int64_t begin, int64_t count, RowPair* pairs);
  // Copies one side of `count` pairs to rows of words, `stride` apart and padded with zeros, and
  // points the list at those.
  void (*copy)(RowPair* pairs, int64_t count, const void* RowPair::* side, int64_t width,
               int64_t stride, Sum* copy);
  void (*multiply)(const Batch<Sum>& batch, const Panel& panel, Lookahead& next);
  // Adds the products of `count` pairs to [depth, outputs] sums, and prefetches `count` of `next`.
  void (*multiply_bundles)(const RowPair* pairs, const RowPair* next, int64_t count,
                           const Bundles& bundles, Sum* sums);
};

// The fastest that this CPU has.
template <typename T>
BatchRoutines<T> ChooseBatchRoutines();

}  // namespace voxelflow
