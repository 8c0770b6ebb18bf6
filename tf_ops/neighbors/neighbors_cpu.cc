#include "tf_ops/clouds/for_each_sample.h"
#include "tf_ops/core/simd.h"
#include "tf_ops/neighbors/neighbors.h"
#include "tf_ops/search/point_tree.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/neighbors/neighbors_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/neighbors/collectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// Fills a row's slots from `count` on.
template <typename T>
HWY_INLINE void FinishRow(const NeighborSearch<T>& search, int64_t row, int64_t count,
                          T distance = kInfinity<T>) {
  if (search.counts) search.counts[row] = count;
  if (count == search.k) return;
  std::fill_n(search.idx + row * search.k + count, search.k - count, -1);
  if (search.dist) std::fill_n(search.dist + row * search.k + count, search.k - count, distance);
}

template <typename T>
void SearchGroups(CpuExecutor& executor, const NeighborSearch<T> search, int64_t sample,
                  const PointTree<T>& points, const PointTree<T>& queries, int64_t begin,
                  int64_t end) {
  const int64_t first_row = search.queries.begin(sample), k = Smaller(search.k, points.size);
  const auto dist_of = [&](int64_t row) {
    return search.dist ? search.dist + row * search.k : nullptr;
  };
  // A packet passes every point that any of its queries wants through all k slots.
  constexpr int64_t kMostPacketWork = 5000;
  const int64_t shared = hn::MaxLanes(hn::ScalableTag<T>()) * points.size / queries.size + 3 * k;
  if (!search.by_index && k <= SortedSlots<T>::kMaxSlots && (k + 4) * shared <= kMostPacketWork) {
    ForEachGroup(queries, begin, end, [&](PointRun group) HWY_ATTR {
      ForEachPacket(queries, group, [&](int, const Packet<T>& packet) HWY_ATTR {
        SortedSlots<T> slots(k, search.Spare());
        Search(points, packet, slots);
        for (int lane = 0; lane < packet.count; ++lane) {
          const int64_t row = first_row + packet.indices[lane];
          FinishRow(search, row, slots.Write(lane, dist_of(row), search.idx + row * search.k));
        }
      });
    });
    return;
  }
  Shortlist<T> shortlist(executor, search, k);
  for (int64_t group = begin; group < end; ++group) {
    const PointRun run = queries.groups[group];
    for (size_t slot = run.offset; slot < run.offset + run.count; ++slot) {
      shortlist.Clear();
      Search(points, Packet<T>(queries, slot), shortlist);
      const int64_t row = first_row + queries.indices[slot];
      FinishRow(search, row, shortlist.Write(dist_of(row), search.idx + row * search.k));
    }
  }
}

template <typename T>
void SearchSample(CpuExecutor& executor, const NeighborSearch<T>& search, int64_t sample) {
  const int64_t begin = search.queries.begin(sample);
  const Point<T>* const clouds[2] = {search.points.points + search.points.begin(sample),
                                     search.queries.points + begin};
  const int64_t sizes[2] = {search.points.size(sample), search.queries.size(sample)};
  // A tree costs as much as a few dozen passes over its points.
  const bool flat = sizes[1] <= 24 || sizes[0] <= PointTree<T>::kLeafSize;
  const int built = clouds[0] == clouds[1] && sizes[0] == sizes[1] ? 1 : 2;
  PointTree<T> trees[2];
  executor.ParallelFor(built, [&](int64_t i, int) {
    trees[i] = PointTree<T>::Build(executor, clouds[i], sizes[i],
                                   flat ? TreeShape::kFlat : TreeShape::kSplit);
  });
  const PointTree<T>&points = trees[0], &queries = trees[built - 1];

  const int64_t padding = begin + sizes[1];
  const bool all_searched = points.size > 0 && queries.size == sizes[1];
  for (int64_t row = all_searched ? padding : begin; row < search.queries.begin(sample + 1);
       ++row) {
    const T distance = search.UnsearchedDistance(row, row >= padding);
    if (row >= padding || points.size == 0 || distance != distance) {
      FinishRow(search, row, 0, distance);
    }
  }
  if (points.size == 0) return;
  const int64_t grain = 1 + 256 / (search.k + 4 + (flat ? points.size / 16 : 0));
  executor.ForRanges(queries.group_count, grain, [&](int64_t first, int64_t end) HWY_ATTR {
    SearchGroups(executor, search, sample, points, queries, first, end);
  });
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
void FindNeighbors(CpuExecutor& executor, const NeighborSearch<T>& search) {
  const auto cost = [&](int64_t sample) {
    return 500 + 12.0 * search.points.size(sample) +
           8.0 * (search.k + 4) * search.queries.size(sample);
  };
  ForEachSample(executor, search.queries.batch, cost, [&](CpuExecutor& threads, int64_t sample) {
    VF_SIMD_DISPATCH(SearchSample<T>)(threads, search, sample);
  });
}

template void FindNeighbors(CpuExecutor&, const NeighborSearch<float>&);
template void FindNeighbors(CpuExecutor&, const NeighborSearch<double>&);

}  // namespace voxelflow
#endif
