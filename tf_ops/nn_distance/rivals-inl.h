// A guess at the nearest point, and the region in which a better one may lie.
#if defined(VF_NN_DISTANCE_RIVALS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_NN_DISTANCE_RIVALS_INL_H_
#undef VF_NN_DISTANCE_RIVALS_INL_H_
#else
#define VF_NN_DISTANCE_RIVALS_INL_H_
#endif

#include <hwy/highway.h>

#include <limits>

#include "tf_ops/search/tree_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

// A point of a split tree that is near `query`, if not the nearest.
template <typename T>
HWY_INLINE Point<T> PointNear(const PointTree<T>& tree, Point<T> query) {
  using D = hn::ScalableTag<T>;
  using DI = hn::RebindToSigned<D>;
  PointRun run = {0, 0};
  while (run.count == 0) {
    const TreeNode<T>& node = tree.nodes[run.offset];
    run = node.children[OpenChildren<T>(node, {query, query}).Take(kInfinity<T>)];
  }
  // The lowest bits of a distance make room for the point's place in the leaf.
  constexpr int kPlaces = PointTree<T>::kLeafSize - 1;
  auto least = hn::Set(DI(), hwy::LimitsMax<LaneIndex<T>>());
  ForEachLeafVector<D>(run, [&](int first) HWY_ATTR VF_ALWAYS_INLINE {
    const PointLanes<D> points = LoadAxes(D(), tree.axes, run.offset + first, hn::MaxLanes(D()));
    const auto order = hn::BitCast(DI(), (Broadcast(D(), query) - points).SquaredNorm());
    const auto keys = hn::Or(hn::AndNot(hn::Set(DI(), kPlaces), order), hn::Iota(DI(), first));
    least = hn::MaskedMinOr(least, LanesUnder(DI(), first, run.count), least, keys);
  });
  return tree.at(run.offset + (hn::ReduceMin(DI(), least) & kPlaces));
}

// The region of the points that, for some query in a box, are as near as a given point. The
// difference of two squared distances is linear in the query, so the box's corners decide, and each
// axis on its own. However far away the box is, few points of a surface are in this region.
template <typename T>
class Rivals {
 public:
  using D = hn::ScalableTag<T>;

  HWY_INLINE Rivals(const Box<T>& queries, Point<T> point) : corners_(queries) {
    const auto squares = [](Point<T> p) { return Point<T>{p.x * p.x, p.y * p.y, p.z * p.z}; };
    const Point<T> low = squares(queries.low - point), high = squares(queries.high - point);
    to_low_ = Broadcast(D(), low);
    to_high_ = Broadcast(D(), high);
    // Rounding, here and in the distances that are compared, comes to under 12 epsilons of this.
    const T farthest = Larger(low.x, high.x) + Larger(low.y, high.y) + Larger(low.z, high.z);
    slack_ = 16 * (Limits::epsilon() * farthest + Limits::min());
    usable_ = farthest < Limits::max() / 4;
  }

  // False if distances may overflow.
  HWY_INLINE bool usable() const { return usable_; }

  HWY_INLINE hn::Mask<D> Meets(const BoxLanes<D>& boxes) const {
    return AsNear(boxes.Gap(corners_.low), boxes.Gap(corners_.high));
  }

  HWY_INLINE hn::Mask<D> Holds(const PointLanes<D>& points) const {
    return AsNear(corners_.low - points, corners_.high - points);
  }

 private:
  using Limits = std::numeric_limits<T>;

  HWY_INLINE hn::Mask<D> AsNear(const PointLanes<D>& low, const PointLanes<D>& high) const {
    const auto x =
        hn::Min(hn::MulSub(low.x, low.x, to_low_.x), hn::MulSub(high.x, high.x, to_high_.x));
    const auto y =
        hn::Min(hn::MulSub(low.y, low.y, to_low_.y), hn::MulSub(high.y, high.y, to_high_.y));
    const auto z =
        hn::Min(hn::MulSub(low.z, low.z, to_low_.z), hn::MulSub(high.z, high.z, to_high_.z));
    return hn::Le(hn::Add(hn::Add(x, y), z), hn::Set(D(), slack_));
  }

  BoxLanes<D> corners_;
  PointLanes<D> to_low_, to_high_;
  T slack_;
  bool usable_;
};

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
