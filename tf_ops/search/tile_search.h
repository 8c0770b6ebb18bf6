// The one traversal of a TileIndex. A warp's 32 queries descend it together, nearest child first.
// Each lane has a collector, which decides what is kept:
//
//   T Reach()                         no point farther than this matters
//   bool Wants(distance, index)       would it take such a point?
//   void Scan(points, count, query)   consider the points of a tile, some of which may be NaN
#pragma once

#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/search/tile_index.h"

namespace voxelflow {

template <typename T>
__device__ Ranked<T> OfLane(Ranked<T> mine, int lane) {
  return {__shfl_sync(kWholeWarp, mine.key, lane), __shfl_sync(kWholeWarp, mine.index, lane)};
}

// The first of the lanes' entries, for every lane.
template <typename T>
__device__ Ranked<T> WarpFirst(Ranked<T> mine) {
  const T key = WarpMin(mine.key);
  return {key, WarpMin(mine.key == key ? mine.index : kNoIndex)};
}

template <typename T, typename Collector>
class TileSearch {
 public:
  // For a whole warp. `box` holds every finite query; a lane whose query is not finite is idle.
  __device__ TileSearch(const TileView<T>& targets, int64_t sample, Point<T> query,
                        const Box<T>& box, Collector& collector)
      : targets_(targets),
        sample_(sample),
        query_(query),
        box_(box),
        active_(IsFinite(query)),
        collector_(collector) {}

  __device__ void Run() {
    UpdateReach();
    const int64_t roots = Tiling{targets_.layout, kTileLevels - 1}.count(sample_);
    for (int64_t first = 0; first < roots; first += kWarpSize) Visit<kTileLevels - 1>(first);
  }

 private:
  __device__ void UpdateReach() { reach_ = WarpMax(active_ ? collector_.Reach() : T(-1)); }

  // Visits up to 32 tiles of a level, from the sample's tile `first`.
  template <int kLevel>
  __device__ __forceinline__ void Visit(int64_t first) {
    constexpr uint32_t kClosed = UINT32_MAX;
    const Tiling tiling = {targets_.layout, kLevel};
    const TileBox<T>* const boxes = targets_.boxes[kLevel] + tiling.first(sample_) + first;
    const uint32_t lane = threadIdx.x % kWarpSize;
    uint32_t key = kClosed;
    T gap = 0;
    if (first + lane < tiling.count(sample_)) {
      const Box<T> box = boxes[lane].box;
      gap = SquaredGap(box, box_);
      // Distances order as their bits do. The lowest bits make room for the lane.
      const float order = SquaredGap(box, {box_.Centre(), box_.Centre()});
      key = (BitCopy<uint32_t>(order) & 0x7fffffe0u) | lane;
    }
    while (true) {
      const uint32_t nearest = WarpMin(gap <= reach_ ? key : kClosed);
      if (nearest == kClosed) return;
      if (nearest == key) key = kClosed;
      const uint32_t child = nearest % kWarpSize;
      const TileBox<T> tile = boxes[child];
      const bool wanted =
          active_ && collector_.Wants(SquaredGap(tile.box, {query_, query_}), tile.lowest_index);
      if (!__any_sync(kWholeWarp, wanted)) continue;
      if constexpr (kLevel > 0) {
        Visit<kLevel - 1>((first + child) * kWarpSize);
      } else {
        Scan((first + child) * kWarpSize);
      }
    }
  }

  __device__ void Scan(int64_t first) {
    const IndexedPoint<T>* const points = targets_.points + targets_.layout.begin(sample_) + first;
    const int count = Smaller<int64_t>(kWarpSize, targets_.layout.size(sample_) - first);
    collector_.Scan(points, count, query_);
    UpdateReach();
  }

  const TileView<T>& targets_;
  const int64_t sample_;
  const Point<T> query_;
  const Box<T> box_;
  const bool active_;
  Collector& collector_;
  T reach_;
};

}  // namespace voxelflow
