#include "tf_ops/core/simd.h"
#include "tf_ops/farthest_points/farthest_points.h"
#include "tf_ops/search/point_tree.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/farthest_points/farthest_points_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/search/tree_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// The keys of a tree's points, and the first point under each child of each node.
template <typename T>
class FarthestTree {
 public:
  FarthestTree(CpuExecutor& executor, const PointTree<T>& tree)
      : tree_(tree),
        key_memory_(executor.Allocate<T>(tree.size)),
        first_memory_(executor.Allocate<Firsts>(tree.node_count)),
        keys_(key_memory_.get()),
        firsts_(first_memory_.get()) {
    std::fill_n(keys_, tree.size, -kInfinity<T>);
    for (int64_t node = 0; node < tree.node_count; ++node) {
      for (int child = 0; child < kWidth; ++child) {
        const bool exists = child < tree.nodes[node].child_count;
        firsts_[node].keys[child] = exists ? -kInfinity<T> : kTaken<T>;
        firsts_[node].indices[child] = exists ? tree.nodes[node].lowest_index[child] : kNoIndex;
      }
    }
  }

  int32_t First() const { return FirstOf(firsts_[0]).index; }

  // Takes the point that First gave, or any point at the first step, and returns the next.
  int32_t Take(Point<T> point, int32_t index) { return UpdateNode(0, point, index).index; }

 private:
  using D = hn::ScalableTag<T>;
  using DI = hn::RebindToSigned<D>;
  static constexpr int kWidth = TreeNode<T>::kWidth;
  static constexpr int kLanes = hn::MaxLanes(D());

  struct alignas(64) Firsts {
    T keys[kWidth];
    LaneIndex<T> indices[kWidth];

    HWY_INLINE RankedLanes<D> Load(int child) const {
      return {hn::Load(D(), keys + child), hn::Load(DI(), indices + child)};
    }
  };

  static HWY_INLINE Ranked<T> FirstOf(const RankedLanes<D>& lanes) {
    const auto key = hn::MinOfLanes(D(), lanes.key);
    const auto tied = hn::RebindMask(DI(), hn::Eq(lanes.key, key));
    const auto index =
        hn::ReduceMin(DI(), hn::IfThenElse(tied, lanes.index, hn::Set(DI(), kNoIndex)));
    return {hn::GetLane(key), static_cast<int32_t>(index)};
  }

  static HWY_INLINE Ranked<T> FirstOf(const Firsts& firsts) {
    RankedLanes<D> first = firsts.Load(0);
    for (int child = kLanes; child < kWidth; child += kLanes) {
      first.Take(firsts.Load(child), firsts.Load(child) < first);
    }
    return FirstOf(first);
  }

  HWY_INLINE Ranked<T> UpdateLeaf(PointRun run, const PointLanes<D>& point, hn::Vec<DI> index) {
    const auto taken = hn::Set(D(), kTaken<T>);
    RankedLanes<D> first = {taken, hn::Set(DI(), kNoIndex)};
    const T* const axes[3] = {tree_.axes[0], tree_.axes[1], tree_.axes[2]};
    const LaneIndex<T>* const all_indices = tree_.indices;
    T* const all_keys = keys_;
    ForEachVector<D>(run, [&](size_t slot, size_t count) HWY_ATTR VF_ALWAYS_INLINE {
      const auto distance = (point - LoadAxes(D(), axes, slot, count)).SquaredNorm();
      const auto indices = LoadUpTo(DI(), all_indices + slot, count);
      const auto is_out =
          hn::Or(hn::RebindMask(D(), hn::Eq(indices, index)), hn::Not(hn::FirstN(D(), count)));
      const auto keys = hn::IfThenElse(
          is_out, taken, hn::Max(LoadUpTo(D(), all_keys + slot, count), hn::Neg(distance)));
      StoreUpTo(keys, D(), all_keys + slot, count);
      // Indices ascend within a leaf.
      first.Take({keys, indices}, hn::Lt(keys, first.key));
    });
    return FirstOf(first);
  }

  Ranked<T> UpdateNode(uint32_t number, Point<T> taken, int32_t taken_index) {
    const TreeNode<T>& node = tree_.nodes[number];
    Firsts& firsts = firsts_[number];
    const PointLanes<D> point = Broadcast(D(), taken);
    const auto index = hn::Set(DI(), taken_index);
    uint64_t changing = 0;
    for (int child = 0; child < kWidth; child += kLanes) {
      const RankedLanes<D> first = firsts.Load(child);
      const auto nearer = hn::Gt(hn::Neg(ChildBoxes(node, child).SquaredGap(point)), first.key);
      const auto holds_it = hn::RebindMask(D(), hn::Eq(first.index, index));
      changing |= hn::BitsFromMask(D(), hn::Or(nearer, holds_it)) << child;
    }
    for (; changing != 0; changing &= changing - 1) {
      const int child = hwy::Num0BitsBelowLS1Bit_Nonzero64(changing);
      const PointRun run = node.children[child];
      const Ranked<T> first = run.count > 0 ? UpdateLeaf(run, point, index)
                                            : UpdateNode(run.offset, taken, taken_index);
      firsts.keys[child] = first.key;
      firsts.indices[child] = first.index;
    }
    return FirstOf(firsts);
  }

  const PointTree<T>& tree_;
  const Scratch<T> key_memory_;
  const Scratch<Firsts> first_memory_;
  T* const keys_;
  Firsts* const firsts_;
};

template <typename T>
void SampleCloud(CpuExecutor& executor, const FarthestSampling<T>& sampling, int64_t sample) {
  const Point<T>* const points = sampling.clouds.points + sampling.clouds.begin(sample);
  const int64_t size = sampling.clouds.size(sample);
  const bool flat = size <= 512 || sampling.k <= 64;
  const auto tree =
      PointTree<T>::Build(executor, points, size, flat ? TreeShape::kFlat : TreeShape::kSplit);
  int32_t* const idx = sampling.idx + sample * sampling.k;
  const int64_t count = Smaller(sampling.k, tree.size);
  std::fill(idx + count, idx + sampling.k, -1);
  if (count == 0) return;
  FarthestTree<T> farthest(executor, tree);
  const int32_t start = sampling.start(sample);
  idx[0] = IsFinite(points[start]) ? start : farthest.First();
  for (int64_t i = 1; i < count; ++i) idx[i] = farthest.Take(points[idx[i - 1]], idx[i - 1]);
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
void SampleFarthest(CpuExecutor& executor, const FarthestSampling<T>& sampling) {
  // Only the tree's building can use more than one thread, so large samples run side by side too.
  const CloudLayout& clouds = sampling.clouds;
  const int64_t cost = 1 + (clouds.rows / Larger<int64_t>(clouds.batch, 1) + sampling.k) / 16;
  executor.ForRanges(clouds.batch, 1 + 64 / cost, [&](int64_t sample, int64_t end) {
    CpuExecutor threads =
        clouds.batch < executor.num_threads() && cost > 1024 ? executor : executor.Serial();
    for (; sample < end; ++sample) VF_SIMD_DISPATCH(SampleCloud<T>)(threads, sampling, sample);
  });
}

template void SampleFarthest(CpuExecutor&, const FarthestSampling<float>&);
template void SampleFarthest(CpuExecutor&, const FarthestSampling<double>&);

}  // namespace voxelflow
#endif
