// Copies the points of a small region out of a PointTree. Unlike a search, this takes no step that
// waits for a distance, and almost no branch that depends on the data. A region has:
//
//   Mask Meets(boxes)     may it hold a point of these boxes?
//   Mask Holds(points)
#if defined(VF_SEARCH_NEARBY_POINTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_SEARCH_NEARBY_POINTS_INL_H_
#undef VF_SEARCH_NEARBY_POINTS_INL_H_
#else
#define VF_SEARCH_NEARBY_POINTS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <utility>

#include "tf_ops/search/tree_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

// The box around those points of a group whose bits are set.
template <typename T>
HWY_INLINE Box<T> BoxOf(const PointTree<T>& tree, PointRun group, uint32_t chosen) {
  using D = hn::ScalableTag<T>;
  BoxLanes<D> bounds;
  ForEachLeafVector<D>(group, [&](int first) HWY_ATTR VF_ALWAYS_INLINE {
    bounds.Include(LoadAxes(D(), tree.axes, group.offset + first, hn::MaxLanes(D())),
                   LanesIn(D(), first, chosen));
  });
  return bounds.Reduce();
}

// Guesses how far from a group its queries' neighbours lie, from the groups before it. Only speed
// depends on this.
template <typename T>
class MarginGuess {
 public:
  HWY_INLINE Box<T> Around(const Box<T>& group) {
    const T side = (group.high - group.low)[group.LongestAxis()];
    usual_side_ = Blend(usual_side_, side);
    margin_ = T(0.1) * side + T(0.85) * usual_reach_;
    const Point<T> margins = {margin_, margin_, margin_};
    return {group.low - margins, group.high + margins};
  }

  // Whether the last margin was no wider than a group.
  HWY_INLINE bool IsNarrow() const { return margin_ <= usual_side_; }

  // From the squared distance that each query of the group needed.
  HWY_INLINE void Learn(PointRun group, const T* distances) {
    using D = hn::ScalableTag<T>;
    auto largest = hn::Zero(D());
    ForEachLeafVector<D>(group, [&](int first) HWY_ATTR VF_ALWAYS_INLINE {
      largest = hn::MaskedMaxOr(largest, LanesUnder(D(), first, group.count), largest,
                                hn::LoadU(D(), distances + first));
    });
    usual_reach_ = Blend(usual_reach_, std::sqrt(hn::ReduceMax(D(), largest)));
  }

 private:
  // An outlier is soon forgotten, even an infinite one.
  static HWY_INLINE T Blend(T usual, T latest) {
    return Smaller(T(0.5) * (usual + latest), 8 * latest);
  }

  T usual_side_ = 0, usual_reach_ = 0, margin_ = 0;
};

template <typename T>
class NearbyPoints {
 public:
  using D = hn::ScalableTag<T>;
  static constexpr int kMostPoints = 1024;

  // False if the region meets more than `most_leaves` leaves, or is otherwise too large.
  template <typename Region>
  HWY_INLINE bool Gather(const PointTree<T>& tree, const Region region,
                         size_t most_leaves = SIZE_MAX) {
    constexpr size_t kQueued = 128, kMostNodes = 1024, kBatch = 64;
    Child inner[kMostNodes + 2 * kWidth], leaves[kBatch + 2 * kWidth];
    size_t inner_count = 0, leaf_count = 0;
    count = 0;
    for (size_t number = 0, next = 0;;) {
      const TreeNode<T>& node = tree.nodes[number];
      for (int first = 0; first < kWidth; first += kLanes) {
        const auto met = hn::And(LanesUnder(DU(), first, node.child_count),
                                 hn::RebindMask(DU(), region.Meets(ChildBoxes(node, first))));
        const auto is_leaf = LanesIn(DU(), first, node.leaves);
        const auto children = hn::Add(hn::Set(DU(), number * kWidth), hn::Iota(DU(), first));
        const auto nodes = hn::AndNot(is_leaf, met), ends = hn::And(is_leaf, met);
        hn::StoreU(hn::Compress(children, nodes), DU(), inner + inner_count);
        hn::StoreU(hn::Compress(children, ends), DU(), leaves + leaf_count);
        inner_count += hn::CountTrue(DU(), nodes);
        leaf_count += hn::CountTrue(DU(), ends);
      }
      if (inner_count > kMostNodes || leaf_count > most_leaves) return false;
      if (next == inner_count || leaf_count > kBatch) {
        if (!Sift(tree, region, leaves, leaf_count)) return false;
        if (next == inner_count) break;
        most_leaves -= std::exchange(leaf_count, 0);
      }
      // Breadth first, nodes do not wait for each other. Depth first, the list stays short.
      number = RunOf(tree, inner[inner_count > kQueued ? --inner_count : next++]).offset;
    }
    for (T* axis : axes) hn::StoreU(hn::Inf(D()), D(), axis + count);
    hn::StoreU(hn::Set(DI(), kNoIndex), DI(), indices + count);
    return true;
  }

  HWY_INLINE Point<T> at(size_t i) const { return {axes[0][i], axes[1][i], axes[2][i]}; }

 private:
  using DI = hn::RebindToSigned<D>;
  using DU = hn::RebindToUnsigned<D>;
  // kWidth times a node's number, plus a slot.
  using Child = hn::TFromD<DU>;
  static constexpr int kLanes = hn::MaxLanes(D());
  static constexpr int kWidth = TreeNode<T>::kWidth;
  static constexpr int kRoom = kMostPoints + PointTree<T>::kLeafSize + kLanes;

  static HWY_INLINE PointRun RunOf(const PointTree<T>& tree, Child child) {
    return tree.nodes[child / kWidth].children[child % kWidth];
  }

  // Appends the leaves' points that the region holds, if there is room.
  template <typename Region>
  HWY_INLINE bool Sift(const PointTree<T>& tree, const Region& region, const Child* leaves,
                       size_t leaf_count) {
    const T* const from[3] = {tree.axes[0], tree.axes[1], tree.axes[2]};
    const LaneIndex<T>* const from_indices = tree.indices;
    size_t kept = count;
    for (size_t i = 0; i < leaf_count; ++i) {
      if (kept > kMostPoints) return false;
      const PointRun run = RunOf(tree, leaves[i]);
      ForEachLeafVector<D>(run, [&](int first) HWY_ATTR VF_ALWAYS_INLINE {
        const size_t slot = run.offset + first;
        const PointLanes<D> points = LoadAxes(D(), from, slot, kLanes);
        const Selection<D> inside(hn::And(LanesUnder(D(), first, run.count), region.Holds(points)));
        inside.Store(points.x, axes[0] + kept);
        inside.Store(points.y, axes[1] + kept);
        inside.Store(points.z, axes[2] + kept);
        inside.Store(hn::LoadU(DI(), from_indices + slot), indices + kept);
        kept += inside.count;
      });
    }
    count = kept;
    return true;
  }

 public:
  // In no order, and followed by a vector of points at infinity.
  HWY_ALIGN T axes[3][kRoom];
  HWY_ALIGN LaneIndex<T> indices[kRoom];
  size_t count = 0;
};

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
