// Lists the terms of the whole batch for the segment primitives. Those trust what they are given,
// so the lists are valid whatever a plan holds. Nothing here waits for the device.
#include "tf_ops/bev/bev.h"
#include "tf_ops/bev/transpose.h"
#include "tf_ops/core/cuda_launch.h"

namespace voxelflow {
namespace {

template <int kWords, typename G>
void LocatePoints(CudaExecutor& executor, const G* geom, Locator locator, BlankBevPlan plan,
                  uint32_t* keys) {
  const uint32_t anchors = plan.raster.anchors(), points = plan.points;
  executor.ForEach(plan.rigs * plan.points, [=] VF_HOST_DEVICE(int64_t i) {
    const uint32_t anchor = locator.Locate<kWords>(geom + 3 * i, plan.fractions + kWords * i);
    plan.anchors[i] = anchor;
    keys[i] = static_cast<uint32_t>(i) / points * (anchors + 1) + Smaller(anchor, anchors);
  });
}

// The part of `order` that one corner of a cell takes, for the plan of one sample.
VF_HOST_DEVICE PairRange RangeOf(const BevPlan& plan, uint32_t cell, int corner) {
  const uint32_t row_cells = plan.raster.width * plan.raster.bins;
  const int64_t anchor = plan.raster.AnchorOf(cell, cell / row_cells, corner);
  const int64_t end = Smaller<int64_t>(plan.ends[anchor], plan.points);
  return {Smaller(plan.Begin(anchor), end), end};
}

void SplitByCell(CudaExecutor& executor, BevPlan plans, int64_t count, int64_t capacity,
                 uint32_t* splits) {
  const uint32_t cells = plans.raster.cells();
  const auto size_memory = executor.Allocate<int64_t>(count + 1);
  int64_t* const sizes = size_memory.get();
  executor.ForEach(count + 1, [=] VF_HOST_DEVICE(int64_t i) {
    const uint32_t segment = i;
    int64_t size = 0;
    for (int corner = 0; i < count && corner < plans.raster.corners(); ++corner) {
      size += RangeOf(plans.OfSample(segment / cells), segment % cells, corner).size();
    }
    sizes[i] = size;
  });
  executor.ExclusiveScan(sizes, count + 1, sizes);
  executor.ForEach(count + 1,
                   [=] VF_HOST_DEVICE(int64_t i) { splits[i] = Smaller(sizes[i], capacity); });
}

template <typename T>
VF_HOST_DEVICE Accumulator<T> WeightOf(const Splat<T>& splat, int64_t sample, uint32_t point,
                                       int corner) {
  const double share = splat.plan.OfSample(sample).Share(point, corner);
  return splat.depth ? share * Widen(splat.depth[sample * splat.plan.points + point]) : share;
}

template <typename T>
void ListByCell(CudaExecutor& executor, Splat<T> splat, Segments segments, uint32_t* rows,
                Accumulator<T>* weights) {
  const uint32_t cells = splat.plan.raster.cells();
  executor.ForEach(segments.pairs, [=] VF_HOST_DEVICE(int64_t pair) {
    rows[pair] = kNoRow;
    if (pair >= segments.Begin(segments.count)) return;
    const uint32_t segment = segments.SegmentOf(pair), sample = segment / cells;
    const BevPlan plan = splat.plan.OfSample(sample);
    int64_t rank = pair - segments.Begin(segment);
    int corner = 0;
    PairRange range = RangeOf(plan, segment % cells, 0);
    while (rank >= range.size()) {
      rank -= range.size();
      range = RangeOf(plan, segment % cells, ++corner);
    }
    const uint32_t point = plan.order[range.begin + rank];
    if (point >= plan.points) return;
    rows[pair] =
        sample * splat.feature_rows() + (splat.depth ? splat.frustum.PixelOf(point) : point);
    weights[pair] = WeightOf(splat, sample, point, corner);
  });
}

// The backward pass has a table with a row for each row of the features. This is where the
// corners of a point start in it.
template <typename T>
VF_HOST_DEVICE int64_t FirstPairOf(const Splat<T>& splat, int64_t sample, uint32_t point) {
  const Frustum& frustum = splat.frustum;
  const uint32_t place = splat.depth ? frustum.PixelOf(point) * frustum.depths +
                                           frustum.by_image(point) % frustum.depths
                                     : point;
  return (sample * splat.plan.points + place) * splat.plan.raster.corners();
}

template <typename T>
void ListByPoint(CudaExecutor& executor, Splat<T> splat, uint32_t* rows, Accumulator<T>* weights) {
  const uint32_t points = splat.plan.points;
  executor.ForEach(splat.batch * points, [=] VF_HOST_DEVICE(int64_t i) {
    const uint32_t sample = static_cast<uint32_t>(i) / points, point = i - sample * points;
    const BevPlan plan = splat.plan.OfSample(sample);
    const int64_t first = FirstPairOf(splat, sample, point);
    for (int corner = 0; corner < plan.raster.corners(); ++corner) rows[first + corner] = kNoRow;
    plan.raster.ForEachCorner(plan.anchors[point], [&](int corner, uint32_t cell) {
      rows[first + corner] = sample * plan.raster.cells() + cell;
      weights[first + corner] = WeightOf(splat, sample, point, corner);
    });
  });
}

template <typename T>
void SumDots(CudaExecutor& executor, Splat<T> splat, const Accumulator<T>* dots, T* grad_depth) {
  const uint32_t points = splat.plan.points;
  executor.ForEach(splat.batch * points, [=] VF_HOST_DEVICE(int64_t i) {
    const uint32_t sample = static_cast<uint32_t>(i) / points, point = i - sample * points;
    const BevPlan plan = splat.plan.OfSample(sample);
    const int64_t first = FirstPairOf(splat, sample, point);
    Accumulator<T> sum = 0;
    plan.raster.ForEachCorner(plan.anchors[point], [&](int corner, uint32_t) {
      sum += static_cast<Accumulator<T>>(plan.Share(point, corner)) * dots[first + corner];
    });
    grad_depth[i] = Narrow<T>(sum);
  });
}

}  // namespace

// One sort serves all rigs. Each has a spare last anchor, so that it keeps its own points.
void FillPlan(CudaExecutor& executor, const TensorView& geom, Locator locator, BlankBevPlan plan) {
  const uint32_t anchors = plan.raster.anchors(), points = plan.points;
  const int64_t count = plan.rigs * points, segments = plan.rigs * (anchors + 1);
  const auto memory = executor.Allocate<uint32_t>(count + segments + 1);
  uint32_t *const keys = memory.get(), *const splits = keys + count;
  WithGeometryType(geom.dtype, plan.words, [&](auto type, auto words) {
    LocatePoints<decltype(words)::value>(executor, static_cast<const decltype(type)*>(geom.data),
                                         locator, plan, keys);
  });
  SortIntoSegments(executor, keys, count, segments, splits, plan.order);
  executor.ForEach(Larger(count, plan.rigs * anchors), [=] VF_HOST_DEVICE(int64_t i) {
    if (i < count) plan.order[i] %= points;
    const int64_t rig = static_cast<uint32_t>(i) / anchors;
    if (rig < plan.rigs) plan.ends[i] = splits[i + rig + 1] - rig * points;
  });
}

template <typename T>
void SplatForward(CudaExecutor& executor, const Splat<T>& splat, T* bev) {
  const Raster raster = splat.plan.raster;
  const int64_t count = splat.batch * raster.cells();
  const int64_t pairs = splat.batch * splat.plan.points * raster.corners();
  const auto splits = executor.Allocate<uint32_t>(count + 1);
  const auto rows = executor.Allocate<uint32_t>(pairs);
  const auto weights = executor.Allocate<Accumulator<T>>(pairs);
  const auto sums = executor.Allocate<T>(splat.channels_first ? count * splat.channels : 0);
  const Segments segments = {count, pairs, splits.get()};
  SplitByCell(executor, splat.plan, count, pairs, splits.get());
  ListByCell(executor, splat, segments, rows.get(), weights.get());
  SumRows(executor, segments, {rows.get(), weights.get()}, splat.features, splat.channels,
          splat.channels_first ? sums.get() : bev);
  if (!splat.channels_first) return;
  Transpose(executor,
            {splat.batch, raster.height * raster.width, raster.bins * splat.channels, sizeof(T)},
            sums.get(), bev);
}

template <typename T>
void SplatBackward(CudaExecutor& executor, const Splat<T>& splat, const T* grad, T* grad_depth,
                   T* grad_features) {
  const Raster raster = splat.plan.raster;
  const auto turned = executor.Allocate<T>(
      splat.channels_first ? splat.batch * raster.cells() * splat.channels : 0);
  if (splat.channels_first) {
    Transpose(executor,
              {splat.batch, raster.bins * splat.channels, raster.height * raster.width, sizeof(T)},
              grad, turned.get());
    grad = turned.get();
  }
  const int64_t count = splat.batch * splat.feature_rows();
  const int64_t pairs = splat.batch * splat.plan.points * raster.corners();
  const auto rows = executor.Allocate<uint32_t>(pairs);
  const auto weights = executor.Allocate<Accumulator<T>>(pairs);
  const Plan table = {{count, pairs, nullptr, pairs / count}, rows.get()};
  ListByPoint(executor, splat, rows.get(), weights.get());
  SumRows(executor, table, {rows.get(), weights.get()}, grad, splat.channels, grad_features);
  if (!splat.depth) return;
  Accumulator<T>* const dots = weights.get();
  DotPairs(executor, table, splat.features, grad, splat.channels, dots);
  SumDots(executor, splat, dots, grad_depth);
}

VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_FORWARD, CudaExecutor)
VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_BACKWARD, CudaExecutor)

}  // namespace voxelflow
