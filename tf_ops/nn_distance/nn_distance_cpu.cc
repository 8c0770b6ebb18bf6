#include "tf_ops/clouds/for_each_sample.h"
#include "tf_ops/core/simd.h"
#include "tf_ops/nn_distance/nn_distance.h"
#include "tf_ops/search/point_tree.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/nn_distance/nn_distance_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/nn_distance/nearest-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

template <typename T>
void SearchGroups(const PointTree<T>& queries, int64_t begin, int64_t end,
                  const PointTree<T>& targets, T* dist, int32_t* idx) {
  NearestSearch<T> search(queries, targets);
  ForEachGroup(queries, begin, end, [&](PointRun group) HWY_ATTR { search.Run(group, dist, idx); });
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {
namespace {

// Nanoseconds on one core: for a pair of points by brute force, and for a point through trees.
constexpr double kPairCost = 0.12, kTreePointCost = 14;

template <typename T>
void FindNearestInSample(CpuExecutor& executor, const NearestSide<T>* sides, int64_t sample) {
  const int64_t sizes[2] = {sides[0].clouds.size(sample), sides[1].clouds.size(sample)};
  const bool flat = kPairCost * sizes[0] * sizes[1] <= kTreePointCost * (sizes[0] + sizes[1]);
  PointTree<T> trees[2];
  executor.ParallelFor(2, [&](int64_t side, int) {
    const Clouds<T>& clouds = sides[side].clouds;
    trees[side] = PointTree<T>::Build(executor, clouds.points + clouds.begin(sample), sizes[side],
                                      flat ? TreeShape::kFlat : TreeShape::kSplit);
  });

  const bool searching = trees[0].size > 0 && trees[1].size > 0;
  int64_t grains[2], tasks[2];
  for (int side = 0; side < 2; ++side) {
    const int64_t begin = sides[side].clouds.begin(sample), padding = begin + sizes[side];
    const int64_t end = sides[side].clouds.begin(sample + 1);
    const bool all_matched = searching && trees[side].size == sizes[side];
    for (int64_t row = all_matched ? padding : begin; row < end; ++row) {
      sides[side].SetUnmatched(row, row >= padding);
    }
    grains[side] = flat ? 1 + 16384 / (sizes[1 - side] + 1) : 128;
    tasks[side] = searching ? CeilDiv(trees[side].group_count, grains[side]) : 0;
  }

  // Two threads take a side each for as long as they can: sharing one would have them writing
  // to the same cache lines.
  std::atomic<int64_t> taken[2] = {};
  const auto search_groups = VF_SIMD_DISPATCH(SearchGroups<T>);
  executor.ParallelFor(tasks[0] + tasks[1], [&](int64_t, int worker) {
    int side = worker % 2;
    int64_t task = taken[side]++;
    if (task >= tasks[side]) task = taken[side ^= 1]++;
    const int64_t begin = sides[side].clouds.begin(sample);
    search_groups(trees[side], task * grains[side],
                  Smaller((task + 1) * grains[side], trees[side].group_count), trees[1 - side],
                  sides[side].dist + begin, sides[side].idx + begin);
  });
}

}  // namespace

template <typename T>
void FindNearest(CpuExecutor& executor, const NearestSide<T>& a, const NearestSide<T>& b) {
  const NearestSide<T> sides[2] = {a, b};
  const auto cost = [&](int64_t sample) {
    const double n = a.clouds.size(sample), m = b.clouds.size(sample);
    return 500 + Smaller(kPairCost * n * m + 2 * (n + m), kTreePointCost * (n + m));
  };
  ForEachSample(executor, a.clouds.batch, cost, [&](CpuExecutor& threads, int64_t sample) {
    FindNearestInSample(threads, sides, sample);
  });
}

template void FindNearest(CpuExecutor&, const NearestSide<float>&, const NearestSide<float>&);
template void FindNearest(CpuExecutor&, const NearestSide<double>&, const NearestSide<double>&);

}  // namespace voxelflow
#endif
