#include "tf_ops/core/simd.h"
#include "tf_ops/segments/segment_tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/segments/sum_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/segments/sum_segments-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

template <typename T>
HWY_INLINE Accumulator<T> Dot(const T* a, const T* b, int64_t channels) {
  const hn::ScalableTag<Accumulator<T>> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  auto sum = hn::Zero(d);
  int64_t c = 0;
  for (; c + kLanes <= channels; c += kLanes) {
    sum = hn::MulAdd(LoadFeatures(d, a + c), LoadFeatures(d, b + c), sum);
  }
  if (const size_t rest = channels - c) {
    sum = hn::MulAdd(LoadFeatures(d, a + c, rest), LoadFeatures(d, b + c, rest), sum);
  }
  return hn::ReduceSum(d, sum);
}

// A table such as the corners of points has most of its pairs missing, and at no predictable
// places. So each task first lists those that exist, without a branch.
template <typename T>
void SumGappyTable(int64_t count, int64_t width, const uint32_t* table,
                   const Accumulator<T>* table_weights, const T* values, int64_t channels,
                   T* sums) {
  uint32_t splits[kGappyPairs + 1], rows[kGappyPairs];
  Accumulator<T> weights[kGappyPairs];
  int64_t pairs = splits[0] = 0;
  for (int64_t segment = 0; segment < count; ++segment) {
    for (int64_t pair = segment * width; pair < (segment + 1) * width; ++pair) {
      rows[pairs] = table[pair], weights[pairs] = table_weights[pair];
      pairs += table[pair] != kNoRow;
    }
    splits[segment + 1] = pairs;
  }
  SumSegmentRange(Segments{count, pairs, splits}, 0, count,
                  PlanTerms<Accumulator<T>>{rows, weights}, values, channels, nullptr, sums);
}

template <typename T>
void DotPairRange(const Plan plan, PairRange range, const T* per_segment, const T* per_row,
                  int64_t channels, Accumulator<T>* dots) {
  int64_t segment = plan.SegmentOf(range.begin);
  for (int64_t pair = range.begin; pair < range.end; ++pair) {
    while (segment < plan.count && plan.Begin(segment + 1) <= pair) ++segment;
    const uint32_t row = plan.Row(pair);
    dots[pair] = row == kNoRow || segment == plan.count
                     ? 0
                     : Dot(per_segment + segment * channels, per_row + row * channels, channels);
  }
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
void SumRows(CpuExecutor& executor, Segments segments, PlanTerms<Accumulator<T>> terms,
             const T* values, int64_t channels, T* sums) {
  if (const int64_t width = segments.width;
      terms.weights && width >= 4 && width <= 64 && channels > 0) {
    const auto sum = VF_SIMD_DISPATCH(SumGappyTable<T>);
    return executor.ForRanges(segments.count, kGappyPairs / width, [&](int64_t first, int64_t end) {
      sum(end - first, width, terms.rows + first * width, terms.weights + first * width, values,
          channels, sums + first * channels);
    });
  }
  VF_SIMD_DISPATCH(SumSegments<T, PlanTerms<Accumulator<T>>>)
  (executor, segments, terms, values, channels, sums);
}

template <typename T>
void DotPairs(CpuExecutor& executor, Plan plan, const T* per_segment, const T* per_row,
              int64_t channels, Accumulator<T>* dots) {
  const auto dot_range = VF_SIMD_DISPATCH(DotPairRange<T>);
  executor.ForRanges(plan.pairs, RowsPerTask(channels), [&](int64_t begin, int64_t end) {
    dot_range(plan, {begin, end}, per_segment, per_row, channels, dots);
  });
}

VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_SUMS, CpuExecutor)

}  // namespace voxelflow
#endif
