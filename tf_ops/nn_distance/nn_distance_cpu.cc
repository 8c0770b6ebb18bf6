#include "tf_ops/clouds/for_each_sample.h"
#include "tf_ops/core/simd.h"
#include "tf_ops/nn_distance/nn_distance.h"
#include "tf_ops/search/point_tree.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/nn_distance/nn_distance_cpu.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/search/tree_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

template <typename T>
struct NearestLanes {
  using D = hn::ScalableTag<T>;
  using DI = hn::RebindToSigned<D>;

  HWY_INLINE NearestLanes()
      : distances(hn::Inf(D())), indices(hn::Set(DI(), kNoIndex)), reach(kInfinity<T>) {}

  HWY_INLINE T Reach() const { return reach; }

  HWY_INLINE hn::Mask<D> Beats(hn::Vec<D> distance, hn::Vec<DI> index) const {
    return RankedLanes<D>{distance, index} < RankedLanes<D>{distances, indices};
  }

  HWY_INLINE bool Wants(hn::Vec<D> distance, int32_t index) const {
    return !hn::AllFalse(D(), Beats(distance, hn::Set(DI(), index)));
  }

  // Indices ascend within a leaf, so there the first of equals wins without comparing them.
  HWY_INLINE void Scan(const PointTree<T>& tree, PointRun run, const Packet<T>& packet) {
    auto best = hn::Inf(D());
    auto best_index = hn::Set(DI(), tree.indices[run.offset]);
    const auto consider = [&](size_t slot) HWY_ATTR VF_ALWAYS_INLINE {
      const auto distance = (packet.points - BroadcastSlot(tree, slot)).SquaredNorm();
      const auto closer = hn::RebindMask(DI(), hn::Lt(distance, best));
      best_index = hn::IfThenElse(closer, hn::Set(DI(), tree.indices[slot]), best_index);
      best = hn::Min(best, distance);
    };
    if (run.count > PointTree<T>::kLeafSize || reach == kInfinity<T>) {
      for (size_t slot = run.offset, end = slot + run.count; slot < end; ++slot) consider(slot);
    } else {
      uint32_t near = PointsWithin(tree, run, packet.box, reach);
      if (near == 0) return;
      for (; near != 0; near &= near - 1)
        consider(run.offset + hwy::Num0BitsBelowLS1Bit_Nonzero32(near));
    }
    indices = hn::IfThenElse(hn::RebindMask(DI(), Beats(best, best_index)), best_index, indices);
    distances = hn::Min(distances, best);
    reach = hn::ReduceMax(D(), distances);
  }

  hn::Vec<D> distances;
  hn::Vec<DI> indices;
  T reach;
};

template <typename T>
void SearchGroups(const PointTree<T>& queries, int64_t begin, int64_t end,
                  const PointTree<T>& targets, T* dist, int32_t* idx) {
  ForEachPacket(queries, begin, end, [&](const Packet<T>& packet) HWY_ATTR {
    // The results are scattered, so their lines are fetched during the search.
    for (int lane = 0; lane < packet.count; ++lane) {
      hwy::Prefetch(dist + packet.indices[lane]);
      hwy::Prefetch(idx + packet.indices[lane]);
    }
    NearestLanes<T> nearest;
    Search(targets, packet, nearest);
    const hn::ScalableTag<T> d;
    HWY_ALIGN T distances[hn::MaxLanes(d)];
    HWY_ALIGN LaneIndex<T> indices[hn::MaxLanes(d)];
    hn::Store(nearest.distances, d, distances);
    hn::Store(nearest.indices, hn::RebindToSigned<decltype(d)>(), indices);
    for (int lane = 0; lane < packet.count; ++lane) {
      dist[packet.indices[lane]] = distances[lane];
      idx[packet.indices[lane]] = indices[lane];
    }
  });
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {
namespace {

// Nanoseconds on one core: for a pair of points by brute force, and for a point through trees.
constexpr double kPairCost = 0.12, kTreePointCost = 24;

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
    grains[side] = flat ? 1 + 16384 / (sizes[1 - side] + 1) : 64;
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
