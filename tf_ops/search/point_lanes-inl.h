// Vector forms of clouds/point.h: one point or box a lane.
#if defined(VF_SEARCH_POINT_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_SEARCH_POINT_LANES_INL_H_
#undef VF_SEARCH_POINT_LANES_INL_H_
#else
#define VF_SEARCH_POINT_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "tf_ops/clouds/point.h"
#include "tf_ops/search/point_tree.h"
#include "tf_ops/search/ranked.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename D>
struct PointLanes {
  hn::Vec<D> x, y, z;

  HWY_INLINE PointLanes operator-(const PointLanes& other) const {
    return {hn::Sub(x, other.x), hn::Sub(y, other.y), hn::Sub(z, other.z)};
  }

  HWY_INLINE hn::Vec<D> SquaredNorm() const {
    return hn::Add(hn::Add(hn::Mul(x, x), hn::Mul(y, y)), hn::Mul(z, z));
  }

  HWY_INLINE hn::Mask<D> Finite() const {
    return hn::And(hn::IsFinite(x), hn::And(hn::IsFinite(y), hn::IsFinite(z)));
  }
};

template <typename D, typename T>
HWY_INLINE PointLanes<D> Broadcast(D d, Point<T> point) {
  return {hn::Set(d, point.x), hn::Set(d, point.y), hn::Set(d, point.z)};
}

// Spare lanes are 0.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadUpTo(D d, const T* from, size_t count) {
  const bool whole = __builtin_constant_p(count) && count == hn::MaxLanes(d);
  return whole ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
}

template <typename D, typename T>
HWY_INLINE void StoreUpTo(hn::Vec<D> lanes, D d, T* to, size_t count) {
  const bool whole = __builtin_constant_p(count) && count == hn::MaxLanes(d);
  whole ? hn::StoreU(lanes, d, to) : hn::StoreN(lanes, d, to, count);
}

// Moves the chosen lanes of several vectors to the front. One permutation serves them all: on AMD's
// CPUs, consecutive Compress instructions wait for each other.
template <typename D>
class Selection {
 public:
  HWY_INLINE explicit Selection(hn::Mask<D> chosen)
      : count(hn::CountTrue(D(), chosen)),
        order_(hn::Compress(hn::Iota(DI(), 0), hn::RebindMask(DI(), chosen))) {}

  template <typename V>
  HWY_INLINE V Pack(V lanes) const {
    return hn::TableLookupLanes(lanes, hn::IndicesFromVec(hn::DFromV<V>(), order_));
  }

  // Writes a whole vector.
  template <typename V>
  HWY_INLINE void Store(V lanes, hn::TFromV<V>* to) const {
    hn::StoreU(Pack(lanes), hn::DFromV<V>(), to);
  }

  const size_t count;

 private:
  using DI = hn::RebindToSigned<D>;
  const hn::Vec<DI> order_;
};

// Calls visit(offset, lanes), with a constant lane count for all but the last vector.
template <typename D, typename Visit>
HWY_INLINE void ForEachVector(PointRun run, Visit visit) {
  constexpr size_t kLanes = hn::MaxLanes(D());
  size_t offset = run.offset;
  const size_t end = offset + run.count;
  for (; offset + kLanes < end; offset += kLanes) visit(offset, kLanes);
  visit(offset, end - offset);
}

// The lanes, numbered from `first`, that are under `count`.
template <typename D>
HWY_INLINE hn::Mask<D> LanesUnder(D d, int first, int count) {
  const hn::RebindToSigned<D> di;
  return hn::RebindMask(d, hn::Lt(hn::Iota(di, first), hn::Set(di, count)));
}

// The lanes, numbered from `first`, whose bits are set.
template <typename D>
HWY_INLINE hn::Mask<D> LanesIn(D d, int first, uint32_t bits) {
  const uint16_t shifted = bits >> first;
  const uint8_t bytes[8] = {static_cast<uint8_t>(shifted), static_cast<uint8_t>(shifted >> 8)};
  return hn::LoadMaskBits(d, bytes);
}

// Calls visit(first) for the vectors of a leaf or a group. They may be loaded whole.
template <typename D, typename Visit>
HWY_INLINE void ForEachLeafVector(PointRun leaf, Visit visit) {
  constexpr int kLanes = hn::MaxLanes(D());
  // With wide vectors, a constant count is quicker than a mispredicted one.
  const int end = kLanes >= 8 ? PointTree<hn::TFromD<D>>::kLeafSize : leaf.count;
  for (int first = 0; first < end; first += kLanes) visit(first);
}

// From separate coordinate arrays.
template <typename D, typename T>
HWY_INLINE PointLanes<D> LoadAxes(D d, const T* const* axes, size_t offset, size_t count) {
  return {LoadUpTo(d, axes[0] + offset, count), LoadUpTo(d, axes[1] + offset, count),
          LoadUpTo(d, axes[2] + offset, count)};
}

// From rows of x, y, z.
template <typename D, typename T>
HWY_INLINE PointLanes<D> LoadPoints(D d, const Point<T>* points, size_t count) {
  Point<T> padded[hn::MaxLanes(D())];
  if (count < hn::Lanes(d)) {
    std::fill(std::copy_n(points, count, padded), std::end(padded), Point<T>{});
    points = padded;
  }
  PointLanes<D> lanes;
  hn::LoadInterleaved3(d, &points->x, lanes.x, lanes.y, lanes.z);
  return lanes;
}

// Vector form of Ranked.
template <typename D>
struct RankedLanes {
  using DI = hn::RebindToSigned<D>;

  HWY_INLINE hn::Mask<D> operator<(const RankedLanes& other) const {
    const auto lower_index = hn::RebindMask(D(), hn::Lt(index, other.index));
    return hn::Or(hn::Lt(key, other.key), hn::And(hn::Eq(key, other.key), lower_index));
  }

  // Takes the other's entries where they come `earlier`.
  HWY_INLINE void Take(const RankedLanes& other, hn::Mask<D> earlier) {
    key = hn::Min(key, other.key);
    index = hn::IfThenElse(hn::RebindMask(DI(), earlier), other.index, index);
  }

  hn::Vec<D> key;
  hn::Vec<DI> index;
};

template <typename D, typename T>
HWY_INLINE RankedLanes<D> Broadcast(D d, Ranked<T> ranked) {
  return {hn::Set(d, ranked.key), hn::Set(hn::RebindToSigned<D>(), ranked.index)};
}

template <typename D>
struct BoxLanes {
  using T = hn::TFromD<D>;

  PointLanes<D> low, high;

  HWY_INLINE BoxLanes(const PointLanes<D>& low, const PointLanes<D>& high) : low(low), high(high) {}
  HWY_INLINE explicit BoxLanes(const Box<T>& box = Box<T>::Empty())
      : low(Broadcast(D(), box.low)), high(Broadcast(D(), box.high)) {}

  HWY_INLINE void Include(const PointLanes<D>& points, hn::Mask<D> chosen) {
    low = {hn::MaskedMinOr(low.x, chosen, low.x, points.x),
           hn::MaskedMinOr(low.y, chosen, low.y, points.y),
           hn::MaskedMinOr(low.z, chosen, low.z, points.z)};
    high = {hn::MaskedMaxOr(high.x, chosen, high.x, points.x),
            hn::MaskedMaxOr(high.y, chosen, high.y, points.y),
            hn::MaskedMaxOr(high.z, chosen, high.z, points.z)};
  }

  // The box around all lanes.
  HWY_INLINE Box<T> Reduce() const {
    const D d;
    return {{hn::ReduceMin(d, low.x), hn::ReduceMin(d, low.y), hn::ReduceMin(d, low.z)},
            {hn::ReduceMax(d, high.x), hn::ReduceMax(d, high.y), hn::ReduceMax(d, high.z)}};
  }

  HWY_INLINE hn::Mask<D> Meets(const BoxLanes& other) const {
    const auto x = hn::MaskedLe(hn::Le(low.x, other.high.x), other.low.x, high.x);
    const auto y = hn::MaskedLe(hn::Le(low.y, other.high.y), other.low.y, high.y);
    const auto z = hn::MaskedLe(hn::Le(low.z, other.high.z), other.low.z, high.z);
    return hn::And(hn::And(x, y), z);
  }

  HWY_INLINE hn::Mask<D> Holds(const PointLanes<D>& points) const {
    return Meets({points, points});
  }

  HWY_INLINE hn::Vec<D> SquaredGap(const BoxLanes& other) const {
    const PointLanes<D> below = other.low - high, above = low - other.high;
    const auto zero = hn::Zero(D());
    return PointLanes<D>{hn::Max(zero, hn::Max(below.x, above.x)),
                         hn::Max(zero, hn::Max(below.y, above.y)),
                         hn::Max(zero, hn::Max(below.z, above.z))}
        .SquaredNorm();
  }

  // For points inside: no point outside is nearer than this, whatever the rounding.
  HWY_INLINE hn::Vec<D> SquaredDepth(const PointLanes<D>& points) const {
    const PointLanes<D> below = points - low, above = high - points;
    const auto depth = hn::Min(hn::Min(hn::Min(below.x, above.x), hn::Min(below.y, above.y)),
                               hn::Min(below.z, above.z));
    return hn::Mul(depth, depth);
  }

  // The offsets of points from the nearest points of the boxes.
  HWY_INLINE PointLanes<D> Gap(const PointLanes<D>& points) const {
    return points - PointLanes<D>{hn::Clamp(points.x, low.x, high.x),
                                  hn::Clamp(points.y, low.y, high.y),
                                  hn::Clamp(points.z, low.z, high.z)};
  }

  HWY_INLINE hn::Vec<D> SquaredGap(const PointLanes<D>& points) const {
    return Gap(points).SquaredNorm();
  }
};

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
