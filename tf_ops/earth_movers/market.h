// The state of one sample's auction. Each point of the first cloud is a bidder and each of the
// second a good. A good's value to a bidder is their distance plus its price, and less is better.
#pragma once

#include <cstdint>

#include "tf_ops/clouds/point.h"

namespace voxelflow {

inline constexpr int32_t kNobody = -1;

// `Real` is float for coordinates that were moved into a box of diameter 1, or double for the
// caller's own, whose distances are then scaled and capped at 1.
//
// Each bidder keeps a list: of the goods j with j % kListSize == i, the one that was best at the
// last look. Prices only rise, so the least value that was seen among the others remains a bound.
template <typename Real, int kListSize>
struct Market {
  // The number of goods with the padding, which is priced at infinity.
  VF_HOST_DEVICE static constexpr int64_t Padded(int64_t size) {
    return CeilDiv(size, kListSize) * kListSize;
  }

  static constexpr int64_t kBytesAPoint = (kListSize + 9) * sizeof(Real) + (kListSize + 2) * 4;

  // `memory` holds kBytesAPoint for each of Padded(size).
  VF_HOST_DEVICE Market(char* memory, int64_t size, Real scale) : size(size), scale(scale) {
    const int64_t padded = Padded(size);
    listed_costs = reinterpret_cast<Real*>(memory);
    for (int axis = 0; axis < 3; ++axis) goods[axis] = listed_costs + (kListSize + axis) * padded;
    prices = goods[2] + padded;
    unlisted_bounds = prices + padded;
    least_values = unlisted_bounds + padded;
    bidders = reinterpret_cast<Point<Real>*>(least_values + padded);
    listed_goods = reinterpret_cast<int32_t*>(bidders + padded);
    owners = listed_goods + kListSize * padded;
    choices = owners + padded;
  }

  VF_HOST_DEVICE Real Cost(int64_t bidder, int64_t good) const {
    const Point<Real> offset =
        bidders[bidder] - Point<Real>{goods[0][good], goods[1][good], goods[2][good]};
    if constexpr (sizeof(Real) == 4) return std::sqrt(SquaredNorm(offset));
    return Smaller<Real>(std::sqrt(SquaredNorm(offset * scale)), 1);
  }

  // What a bidder offers for its best good: the most at which that is still within `step` of the
  // runner-up. `best` may be above the runner-up by half a step, so the price rises by at least
  // half.
  VF_HOST_DEVICE static Real Offer(Real price, Real best, Real runner_up, Real step) {
    return price + (Smaller<Real>(runner_up - best, 1) + step);
  }

  int64_t size;
  Real scale;
  Point<Real>* bidders;
  Real *goods[3], *prices;
  // A good's bidder and a bidder's good, or kNobody.
  int32_t *owners, *choices;

  // [size, kListSize].
  Real* listed_costs;
  int32_t* listed_goods;
  // A bidder's bound is -infinity before its first look.
  Real *unlisted_bounds, *least_values;
};

}  // namespace voxelflow
