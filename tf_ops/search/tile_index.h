// The GPU's spatial index, for a whole batch: points in Morton order, a box around every 32 of
// them, a box around every 32 of those, and so on. A warp tests 32 boxes at once.
#pragma once

#include <cstdint>

#include "tf_ops/clouds/clouds.h"
#include "tf_ops/core/cuda_executor.h"
#include "tf_ops/search/ranked.h"

namespace voxelflow {

// A point that is not finite has NaN coordinates, so that no distance to it compares true.
template <typename T>
struct alignas(16) IndexedPoint {
  Point<T> point;
  int32_t index;

  VF_HOST_DEVICE static IndexedPoint Of(Point<T> point, int32_t index) {
    return {IsFinite(point) ? point : Point<T>{kNan<T>, kNan<T>, kNan<T>}, index};
  }
};

template <typename T>
struct alignas(16) TileBox {
  Box<T> box;
  // A box at a tied distance matters only if it holds a lower index.
  int32_t lowest_index;
};

// Numbers the tiles of a batch without a scan: each sample starts a new tile, and a few numbers
// between samples stay unused. Level 0 has tiles of 32 rows, level 1 of 1,024, and so on.
struct Tiling {
  static constexpr int kBits = 5;

  CloudLayout layout;
  int level = 0;

  VF_HOST_DEVICE int shift() const { return kBits * (level + 1); }
  VF_HOST_DEVICE int64_t total() const { return (layout.rows >> shift()) + layout.batch; }
  VF_HOST_DEVICE int64_t first(int64_t sample) const {
    return (layout.begin(sample) >> shift()) + sample;
  }
  VF_HOST_DEVICE int64_t count(int64_t sample) const {
    return (layout.size(sample) + (int64_t{1} << shift()) - 1) >> shift();
  }
  VF_HOST_DEVICE int64_t SampleOf(int64_t tile) const {
    return FirstWhere(layout.batch, [&](int64_t sample) { return first(sample + 1) > tile; });
  }
};

// The host cannot see how uneven a ragged batch is. Brute force must not risk a sample this large.
inline bool MayHoldHugeSample(const CloudLayout& layout) {
  return layout.row_splits && layout.rows > 65536;
}

// Whether pruning repays two sorts: samples must average over 4,096 points a side, or the like.
// This is an estimate from operation counts; it has not been tuned on a GPU.
inline bool WorthIndexing(const CloudLayout& a, const CloudLayout& b) {
  if (MayHoldHugeSample(a) && MayHoldHugeSample(b)) return true;
  return static_cast<double>(a.rows) * b.rows > 2048.0 * a.batch * (a.rows + b.rows);
}

// The same for a search in which a whole warp serves one query.
inline bool WorthIndexing(const CloudLayout& points) {
  return MayHoldHugeSample(points) || points.rows > 4096 * points.batch;
}

inline constexpr int kTileLevels = 3;

template <typename T>
struct TileView {
  CloudLayout layout;
  // Each sample keeps its own rows. Points that are not finite come last, then the padding.
  const IndexedPoint<T>* points;
  const TileBox<T>* boxes[kTileLevels];
};

template <typename T>
struct TileIndex {
  static TileIndex Build(CudaExecutor& executor, const Clouds<T>& clouds);

  TileView<T> view;
  Scratch<IndexedPoint<T>> points;
  Scratch<TileBox<T>> boxes[kTileLevels];
};

}  // namespace voxelflow
