#include <cstring>

#include "tf_ops/bev/bev.h"
#include "tf_ops/bev/tiles.h"
#include "tf_ops/bev/transpose.h"

namespace voxelflow {
namespace {

// The gradient of the volume's rows from `first` to `end`. All pointers are to one sample.
template <typename T>
void GatherPoints(TileWorkspace<T>& work, const BevPlan plan, int64_t channels, int64_t first,
                  int64_t end, const T* grad, T* grad_volume) {
  const int64_t count = end - first;
  CheckRange("anchors", plan.anchors + first, count, 1, plan.raster.anchors() + 1);
  PlanTerms<Accumulator<T>> terms = {plan.anchors + first};
  if (plan.raster.align) {
    uint32_t* const rows = work.Reserve(work.rows, 4 * count);
    Accumulator<T>* const weights = work.Reserve(work.weights, 4 * count);
    std::fill_n(rows, 4 * count, kNoRow);
    for (int64_t i = 0; i < count; ++i) {
      plan.raster.ForEachCorner(plan.anchors[first + i], [&](int corner, uint32_t cell) {
        rows[4 * i + corner] = cell;
        weights[4 * i + corner] = plan.Share(first + i, corner);
      });
    }
    terms = {rows, weights};
  }
  const int corners = plan.raster.corners();
  SumRows(work.executor, {count, count * corners, nullptr, corners}, terms, grad, channels,
          grad_volume + first * channels);
}

// Both gradients at the pixels from `first` to `end`. `grad` is the sample's own.
template <typename T>
void GatherPixels(TileWorkspace<T>& work, const Splat<T>& splat, int64_t sample, int64_t first,
                  int64_t end, const T* grad, T* grad_depth, T* grad_features) {
  using A = Accumulator<T>;
  const BevPlan plan = splat.plan.OfSample(sample);
  const Frustum frustum = splat.frustum;
  const T* const depth = splat.depth + sample * plan.points;
  const int64_t count = end - first, capacity = count * frustum.depths * plan.raster.corners();
  uint32_t* const splits = work.Reserve(work.splits, count + 1);
  uint32_t* const rows = work.Reserve(work.rows, capacity);
  uint32_t* const owners = work.Reserve(work.owners, capacity);
  A* const weights = work.Reserve(work.weights, capacity);
  A* const shares = work.Reserve(work.shares, capacity);
  uint32_t pairs = splits[0] = 0;
  for (int64_t i = 0; i < count; ++i) {
    uint32_t point = frustum.NearestPointOf(first + i);
    for (uint32_t d = 0; d < frustum.depths; ++d, point += frustum.image) {
      const uint32_t anchor = plan.anchors[point];
      if (anchor == kNoRow) continue;
      const int64_t anchors = plan.raster.anchors();
      if (anchor >= anchors) CheckRange("anchors", plan.anchors + point, 1, 0, anchors);
      plan.raster.ForEachCorner(anchor, [&](int corner, uint32_t cell) {
        const double share = plan.Share(point, corner);
        rows[pairs] = cell, owners[pairs] = i * frustum.depths + d;
        shares[pairs] = share, weights[pairs++] = share * Widen(depth[point]);
      });
    }
    splits[i + 1] = pairs;
  }

  const Plan by_pixel = {{count, pairs, splits}, rows};
  const int64_t offset = (sample * frustum.pixels() + first) * splat.channels;
  A* const dots = work.Reserve(work.dots, capacity);
  SumRows(work.executor, by_pixel, {rows, weights}, grad, splat.channels, grad_features + offset);
  DotPairs(work.executor, by_pixel, splat.features + offset, grad, splat.channels, dots);
  A* const sums = work.Reserve(work.grad_depth, count * frustum.depths);
  std::fill_n(sums, count * frustum.depths, 0);
  for (uint32_t pair = 0; pair < pairs; ++pair) sums[owners[pair]] += shares[pair] * dots[pair];
  for (int64_t i = 0; i < count; ++i) {
    T* const ray = grad_depth + sample * plan.points + frustum.NearestPointOf(first + i);
    for (int64_t d = 0; d < frustum.depths; ++d) {
      ray[d * frustum.image] = Narrow<T>(sums[i * frustum.depths + d]);
    }
  }
}

// Gives `rows` the marked sites from `first` to `end` of a map that has `width` planes.
template <typename T>
void TurnMarkedSites(TileWorkspace<T>& work, const bool* marks, int64_t first, int64_t end,
                     const T* planes, int64_t sites, int64_t width, T* rows) {
  const auto is_used = [&](int64_t site) {
    return site < end && memchr(marks + site, true, Smaller(kTileStep, end - site));
  };
  T* const tile = work.Reserve(work.tile, (end - first) * width);
  for (int64_t begin = first, stop; begin < end; begin = stop + kTileStep) {
    for (stop = begin; is_used(stop);) stop = Smaller(stop + kTileStep, end);
    if (stop == begin) continue;
    TransposeBlock({1, width, stop - begin, sizeof(T)}, planes + begin, sites, tile, width);
    for (int64_t site = begin; site < stop; ++site) {
      if (marks[site]) std::copy_n(tile + (site - begin) * width, width, rows + site * width);
    }
  }
}

// One sample's channels-first gradient in rows. Only those that a point reaches are sure to be set.
template <typename T>
const T* TurnMap(CpuExecutor& executor, TileWorkspace<T>& own, const BevPlan plan, int64_t channels,
                 const T* planes) {
  const Raster raster = plan.raster;
  const int64_t sites = raster.height * raster.width, width = raster.bins * channels;
  T* const rows = own.Reserve(own.turned, sites * width);
  if (plan.points * raster.corners() > 2 * sites) {
    Transpose(executor, {1, width, sites, sizeof(T)}, planes, rows);
    return rows;
  }
  bool* const marks = own.Reserve(own.marks, sites);
  std::fill_n(marks, sites, false);
  const Divider by_bins(raster.bins);
  for (int64_t point = 0; point < plan.points; ++point) {
    raster.ForEachCorner(plan.anchors[point],
                         [&](int, uint32_t cell) { marks[by_bins(cell)] = true; });
  }
  const auto turn = [&](TileWorkspace<T>& work, int64_t, int64_t begin, int64_t end) {
    TurnMarkedSites(work, marks, begin, end, planes, sites, width, rows);
  };
  ForEachTile<T>(executor, 1, sites, TileRows(width * sizeof(T), 1), turn);
  return rows;
}

}  // namespace

template <typename T>
void SplatBackward(CpuExecutor& executor, const Splat<T>& splat, const T* grad, T* grad_depth,
                   T* grad_features) {
  const int64_t map_size = splat.plan.raster.cells() * splat.channels;
  const int64_t row_pairs = splat.plan.raster.corners() * (splat.depth ? splat.frustum.depths : 1);
  const auto gather = [&](CpuExecutor& threads, int64_t first, int64_t samples, const T* maps) {
    const auto gather_tile = [&](TileWorkspace<T>& work, int64_t i, int64_t begin, int64_t end) {
      const int64_t sample = first + i;
      const T* const map = maps + i * map_size;
      if (splat.depth) {
        GatherPixels(work, splat, sample, begin, end, map, grad_depth, grad_features);
      } else {
        GatherPoints(work, splat.plan.OfSample(sample), splat.channels, begin, end, map,
                     grad_features + sample * splat.plan.points * splat.channels);
      }
    };
    ForEachTile<T>(threads, samples, splat.feature_rows(),
                   TileRows(splat.channels * sizeof(T), row_pairs), gather_tile);
  };
  if (!splat.channels_first) return gather(executor, 0, splat.batch, grad);

  // A map is used as soon as it is turned, while it is in cache. Each thread takes whole samples
  // for as long as there are enough to go round.
  const auto turn_and_gather = [&](CpuExecutor& threads, TileWorkspace<T>& work, int64_t sample) {
    const BevPlan plan = splat.plan.OfSample(sample);
    gather(threads, sample, 1,
           TurnMap(threads, work, plan, splat.channels, grad + sample * map_size));
  };
  const int64_t whole = splat.batch / executor.num_threads() * executor.num_threads();
  ForEachTile<T>(executor, whole, 1, 1,
                 [&](TileWorkspace<T>& work, int64_t sample, int64_t, int64_t) {
                   turn_and_gather(work.executor, work, sample);
                 });
  TileWorkspace<T> work = {executor.Serial()};
  for (int64_t sample = whole; sample < splat.batch; ++sample)
    turn_and_gather(executor, work, sample);
}

VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_BACKWARD, CpuExecutor)

}  // namespace voxelflow
