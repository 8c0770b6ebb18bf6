#include "tf_ops/bev/bev.h"
#include "tf_ops/bev/sum_images.h"
#include "tf_ops/bev/tiles.h"
#include "tf_ops/bev/transpose.h"

namespace voxelflow {
namespace {

void CheckEnds(const BevPlan& plan) {
  const int64_t anchors = plan.raster.anchors();
  uint32_t bad = plan.ends[anchors - 1] > plan.points;
  for (int64_t i = 1; i < anchors; ++i) bad |= plan.ends[i] < plan.ends[i - 1];
  Require(!bad, "the plan is corrupt: ends must ascend, to at most ", plan.points);
}

// Sums the cells from `first` to `end` of one sample into `sums`.
template <typename T>
void SumCells(TileWorkspace<T>& work, const Splat<T>& splat, int64_t sample, int64_t first,
              int64_t end, T* sums) {
  const BevPlan plan = splat.plan.OfSample(sample);
  const Raster raster = plan.raster;
  const Frustum frustum = splat.frustum;
  const T* const depth = splat.depth ? splat.depth + sample * plan.points : nullptr;
  const int64_t row_cells = raster.width * raster.bins;
  const int64_t low = plan.Begin(raster.AnchorOf(first, first / row_cells, 3));
  const int64_t high = plan.ends[raster.AnchorOf(end - 1, (end - 1) / row_cells, 0)];
  CheckRange("order", plan.order + low, high - low, 0, plan.points);

  const T* const features = splat.features + sample * splat.feature_rows() * splat.channels;
  uint32_t* const splits = work.Reserve(work.splits, end - first + 1);
  splits[0] = 0;
  if (!raster.align) {
    for (int64_t cell = first; cell < end; ++cell) splits[cell - first + 1] = plan.ends[cell] - low;
    const Segments segments = {end - first, high - low, splits};
    const uint32_t* const points = plan.order + low;
    if (!depth) return SumRows(work.executor, segments, {points}, features, splat.channels, sums);
    return SumImages(segments, RayTerms<T>{points, frustum, depth}, features, splat.channels, sums);
  }

  uint32_t* const rows = work.Reserve(work.rows, 4 * (high - low));
  Accumulator<T>* const weights = work.Reserve(work.weights, 4 * (high - low));
  uint32_t pairs = 0;
  for (int64_t cell = first, row = first / row_cells; cell < end; ++cell) {
    row += cell == (row + 1) * row_cells;
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t anchor = raster.AnchorOf(cell, row, corner);
      for (int64_t i = plan.Begin(anchor), stop = plan.ends[anchor]; i < stop; ++i, ++pairs) {
        const uint32_t point = plan.order[i];
        rows[pairs] = depth ? frustum.PixelOf(point) : point;
        weights[pairs] = plan.Share(point, corner) * (depth ? Widen(depth[point]) : 1);
      }
    }
    splits[cell - first + 1] = pairs;
  }
  const Segments segments = {end - first, pairs, splits};
  if (!depth)
    return SumRows(work.executor, segments, {rows, weights}, features, splat.channels, sums);
  SumImages(segments, ListedTerms<T>{rows, weights}, features, splat.channels, sums);
}

}  // namespace

template <typename T>
void SplatForward(CpuExecutor& executor, const Splat<T>& splat, T* bev) {
  const Raster raster = splat.plan.raster;
  for (int64_t rig = 0; rig < splat.plan.rigs; ++rig) CheckEnds(splat.plan.OfSample(rig));
  // A site is a row and column of the map, with all its height bins.
  const int64_t sites = raster.height * raster.width, width = raster.bins * splat.channels;
  const auto sum_sites = [&](TileWorkspace<T>& work, int64_t sample, int64_t begin, int64_t end) {
    T* const map = bev + sample * sites * width;
    T* const sums =
        splat.channels_first ? work.Reserve(work.tile, (end - begin) * width) : map + begin * width;
    SumCells(work, splat, sample, begin * raster.bins, end * raster.bins, sums);
    if (splat.channels_first) {
      TransposeBlock({1, end - begin, width, sizeof(T)}, sums, width, map + begin, sites);
    }
  };
  ForEachTile<T>(executor, splat.batch, sites,
                 TileRows(width * sizeof(T), splat.plan.points / sites), sum_sites);
}

VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_FORWARD, CpuExecutor)

}  // namespace voxelflow
