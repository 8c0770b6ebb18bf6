// Locates whole vectors of ordinary points; a vector with any other point goes one by one.
#include "tf_ops/core/simd.h"
#include "tf_ops/voxels/quantize.h"
#include "tf_ops/voxels/survey.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/voxels/quantize_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
class AxisLanes {
 public:
  using D = hn::ScalableTag<T>;
  using DI = hn::Rebind<int32_t, D>;

  // `cells` in [low, high) and `coordinate` within +-`reach` are ordinary.
  AxisLanes(T origin, T size, T low, T high, T reach)
      : origin_(origin), size_(size), low_(low), high_(high), reach_(reach) {}

  HWY_INLINE hn::Vec<D> Floor(hn::Vec<D> coordinate, hn::Mask<D>& ordinary) const {
    const D d;
    const auto cells = hn::Div(hn::Sub(coordinate, hn::Set(d, origin_)), hn::Set(d, size_));
    const auto inside = hn::And(hn::Ge(cells, hn::Set(d, low_)), hn::Lt(cells, hn::Set(d, high_)));
    ordinary = hn::And(ordinary, hn::And(inside, hn::Lt(hn::Abs(coordinate), hn::Set(d, reach_))));
    return hn::Floor(cells);
  }

  HWY_INLINE hn::Vec<DI> Keep(hn::Vec<D> whole) {
    hn::Vec<DI> ints;
    if constexpr (sizeof(T) == 4) {
      ints = hn::ConvertInRangeTo(DI(), whole);
    } else {
      ints = hn::DemoteInRangeTo(DI(), whole);
    }
    least_ = hn::Min(least_, ints);
    most_ = hn::Max(most_, ints);
    return ints;
  }

  HWY_INLINE void Report(int column, VoxelBounds& bounds) const {
    bounds.low[column] = Smaller(bounds.low[column], hn::ReduceMin(DI(), least_));
    bounds.high[column] = Larger(bounds.high[column], hn::ReduceMax(DI(), most_));
  }

 private:
  T origin_, size_, low_, high_, reach_;
  hn::Vec<DI> least_ = hn::Set(DI(), INT32_MAX), most_ = hn::Set(DI(), INT32_MIN);
};

template <typename T>
HWY_INLINE AxisLanes<T> LanesOf(const Frame<T>& frame, const Extent& crop, int axis) {
  // Float32 holds every integer up to this, and has a spacing of at most the size below `reach`.
  constexpr int64_t kExact = sizeof(T) == 4 ? 1 << 23 : kCoordinateLimit;
  const T size = frame.voxel_size[axis], reach = sizeof(T) == 4 ? size * kExact : kInfinity<T>;
  return AxisLanes<T>(frame.origin[axis], size, crop.is_bounded ? 0 : -kExact,
                      crop.is_bounded ? Smaller(crop.size[axis], kExact) : kExact, reach);
}

template <typename T>
Survey LocateRange(const PointsToLocate<T>& points, int64_t row, int64_t end, Voxel* voxels) {
  [[maybe_unused]] const KeepSubnormals ieee;
  const hn::ScalableTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  const Frame<T> frame = Frame<T>::Load(points.frame);
  const CloudLayout layout = points.layout;
  AxisLanes<T> batches(0, 1, 0, 1 << 30, kInfinity<T>), xs = LanesOf(frame, points.crop, 0),
                                                        ys = LanesOf(frame, points.crop, 1),
                                                        zs = LanesOf(frame, points.crop, 2);
  Survey survey = Survey::Empty();
  for (int64_t sample = layout.SampleOf(row); row < end; ++sample) {
    const bool has_vectors = frame.is_valid() && sample < 1 << 24;
    const int64_t last = has_vectors ? Smaller(end, layout.begin(sample) + layout.size(sample)) : 0;
    for (; row + lanes <= last; row += lanes) {
      auto batch = hn::Set(d, static_cast<T>(sample)), x = batch, y = batch, z = batch;
      auto ordinary = hn::FirstN(d, lanes);
      if (points.columns == 3) {
        hn::LoadInterleaved3(d, points.data + 3 * row, x, y, z);
      } else {
        hn::LoadInterleaved4(d, points.data + 4 * row, batch, x, y, z);
        const auto is_whole = hn::Eq(batches.Floor(batch, ordinary), batch);
        ordinary = hn::And(ordinary, is_whole);
      }
      x = xs.Floor(x, ordinary), y = ys.Floor(y, ordinary), z = zs.Floor(z, ordinary);
      if (hn::AllTrue(d, ordinary)) {
        hn::StoreInterleaved4(batches.Keep(batch), xs.Keep(x), ys.Keep(y), zs.Keep(z),
                              typename AxisLanes<T>::DI(), voxels[row].at);
        survey.count += lanes;
      } else {
        for (int64_t i = row; i < row + lanes; ++i) points.Visit(i, sample, frame, voxels, survey);
      }
    }
    for (const int64_t next = Smaller(end, layout.begin(sample + 1)); row < next; ++row) {
      points.Visit(row, sample, frame, voxels, survey);
    }
  }
  batches.Report(0, survey.bounds);
  xs.Report(1, survey.bounds);
  ys.Report(2, survey.bounds);
  zs.Report(3, survey.bounds);
  survey.largest = Larger(survey.largest, survey.bounds.high[0]);
  return survey;
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
Survey LocatePoints(CpuExecutor& executor, const PointsToLocate<T>& points, Voxel* voxels) {
  const auto locate = VF_SIMD_DISPATCH(LocateRange<T>);
  return SurveyRanges(executor, points.layout.rows, [&](int64_t begin, int64_t end) {
    return locate(points, begin, end, voxels);
  });
}

template Survey LocatePoints(CpuExecutor&, const PointsToLocate<float>&, Voxel*);
template Survey LocatePoints(CpuExecutor&, const PointsToLocate<double>&, Voxel*);

}  // namespace voxelflow
#endif
