#include <algorithm>
#include <numeric>
#include <utility>

#include "tf_ops/core/simd.h"
#include "tf_ops/earth_movers/auction.h"
#include "tf_ops/search/point_tree.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/earth_movers/earth_movers_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/search/point_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// The same on every vector target, so that the bids are too.
constexpr int kShelfSize = 16;

// Bidders bid one at a time. Goods are in spatial order, on shelves of 16 with a box and a lowest
// price each, so that a bidder who renews its list can pass most shelves by.
template <typename Real>
class Bidding {
 public:
  Bidding(CpuExecutor& executor, const Market<Real, kShelfSize>& market)
      : executor_(executor),
        market_(market),
        shelves_(CeilDiv(market.size, kShelfSize)),
        stride_(market.Padded(shelves_)),
        shelf_memory_(executor.Allocate<Real>(7 * stride_)),
        lowest_prices_(shelf_memory_.get() + 6 * stride_),
        visits_(
            executor.Allocate<LaneIndex<Real>>((stride_ + kShelfSize) * executor.num_threads())),
        queue_(executor.Allocate<int32_t>(market.size)) {
    std::fill_n(shelf_memory_.get(), 7 * stride_, Real(0));
    for (int axis = 0; axis < 3; ++axis) {
      low_[axis] = shelf_memory_.get() + axis * stride_;
      high_[axis] = low_[axis] + 3 * stride_;
      for (int64_t shelf = 0; shelf < shelves_; ++shelf) {
        const Real* const goods = market.goods[axis] + shelf * kShelfSize;
        low_[axis][shelf] = *std::min_element(goods, goods + kShelfSize);
        high_[axis][shelf] = *std::max_element(goods, goods + kShelfSize);
      }
    }
  }

  void Survey() {
    constexpr int64_t kGrain = 512;
    executor_.ParallelFor(CeilDiv(market_.size, kGrain), [&](int64_t task, int worker) HWY_ATTR {
      for (int64_t i = task * kGrain; i < Smaller(market_.size, (task + 1) * kGrain); ++i) {
        market_.least_values[i] = Choose(i, 0, worker).best;
      }
    });
  }

  void Assign(Real step) {
    int32_t* const queue = queue_.get();
    int64_t waiting = 0;
    for (int64_t i = 0; i < market_.size; ++i) {
      if (market_.choices[i] == kNobody) queue[waiting++] = i;
    }
    while (waiting > 0) {
      int64_t outbid = 0;
      for (int64_t i = 0; i < waiting; ++i) {
        const int32_t bidder = queue[i];
        const Choice choice = Choose(bidder, step / 2, 0);
        SetPrice(choice.good,
                 market_.Offer(market_.prices[choice.good], choice.best, choice.runner_up, step));
        queue[outbid] = std::exchange(market_.owners[choice.good], bidder);
        outbid += queue[outbid] != kNobody;
        market_.choices[bidder] = choice.good;
      }
      waiting = outbid;
    }
  }

 private:
  using D = hn::ScalableTag<Real>;
  using DI = hn::RebindToSigned<D>;
  using D32 = hn::Rebind<int32_t, D>;
  static constexpr int kLanes = hn::MaxLanes(D());
  static constexpr int kVectors = kShelfSize / kLanes;

  struct Choice {
    int32_t good;
    // The runner-up's value is a lower bound.
    Real best, runner_up, worst_listed;
  };

  // As Market::Cost.
  HWY_INLINE hn::Vec<D> Cost(const PointLanes<D>& offset) const {
    if constexpr (sizeof(Real) == 4) return hn::Sqrt(offset.SquaredNorm());
    const auto scale = hn::Set(D(), market_.scale);
    const PointLanes<D> scaled = {hn::Mul(offset.x, scale), hn::Mul(offset.y, scale),
                                  hn::Mul(offset.z, scale)};
    return hn::Min(hn::Sqrt(scaled.SquaredNorm()), hn::Set(D(), 1));
  }

  HWY_INLINE void SetPrice(int32_t good, Real price) {
    Real* const prices = market_.prices + good / kShelfSize * kShelfSize;
    auto lowest = hn::Inf(D());
    for (int first = 0; first < kShelfSize; first += kLanes) {
      const auto is_it = hn::Eq(hn::Iota(DI(), first), hn::Set(DI(), good % kShelfSize));
      const auto lanes = hn::IfThenElse(hn::RebindMask(D(), is_it), hn::Set(D(), price),
                                        hn::Load(D(), prices + first));
      hn::Store(lanes, D(), prices + first);
      lowest = hn::Min(lowest, lanes);
    }
    lowest_prices_[good / kShelfSize] = hn::ReduceMin(D(), lowest);
  }

  HWY_INLINE Choice ChooseListed(int64_t bidder) const {
    const int32_t* const goods = market_.listed_goods + bidder * kShelfSize;
    hn::Vec<D> values[kVectors], best = hn::Inf(D()), worst = hn::Zero(D());
    for (int v = 0; v < kVectors; ++v) {
      HWY_ALIGN Real prices[kLanes];
      for (int lane = 0; lane < kLanes; ++lane)
        prices[lane] = market_.prices[goods[v * kLanes + lane]];
      values[v] = hn::Add(hn::Load(D(), prices),
                          hn::Load(D(), market_.listed_costs + bidder * kShelfSize + v * kLanes));
      best = hn::Min(best, values[v]);
      worst = hn::Max(worst, values[v]);
    }
    best = hn::MinOfLanes(D(), best);
    uint64_t ties = 0;
    auto others = hn::Set(D(), market_.unlisted_bounds[bidder]);
    for (int v = 0; v < kVectors; ++v) {
      ties |= hn::BitsFromMask(D(), hn::Eq(values[v], best)) << (v * kLanes);
      others = hn::MaskedMinOr(others, hn::Ne(values[v], best), others, values[v]);
    }
    const Real runner_up = hn::ReduceMin(D(), others);
    return {goods[hwy::Num0BitsBelowLS1Bit_Nonzero64(ties)], hn::GetLane(best),
            ties & (ties - 1) ? Smaller(runner_up, hn::GetLane(best)) : runner_up,
            hn::ReduceMax(D(), worst)};
  }

  // A good whose value is within `slack` of the least.
  HWY_INLINE Choice Choose(int64_t bidder, Real slack, int worker) {
    Real reach = kInfinity<Real>;
    if (market_.unlisted_bounds[bidder] > -kInfinity<Real>) {
      const Choice choice = ChooseListed(bidder);
      if (choice.best <= market_.unlisted_bounds[bidder] + slack) return choice;
      reach = choice.best + (choice.worst_listed - choice.best) / 2;
    }
    RenewList(bidder, reach, visits_.get() + worker * (stride_ + kShelfSize));
    return ChooseListed(bidder);
  }

  // Looks at every shelf that may hold a value of `reach` or less. Some good must have such a
  // value.
  HWY_NOINLINE void RenewList(int64_t bidder, Real reach, LaneIndex<Real>* visits) {
    const PointLanes<D> point = Broadcast(D(), market_.bidders[bidder]);
    int64_t count = 0;
    for (int64_t first = 0; first < shelves_; first += kLanes) {
      const BoxLanes<D> boxes(LoadAxes(D(), low_, first, kLanes),
                              LoadAxes(D(), high_, first, kLanes));
      const auto bound = hn::Add(Cost(boxes.Gap(point)), hn::Load(D(), lowest_prices_ + first));
      const auto shelves = hn::Iota(DI(), first);
      const auto near = hn::And(hn::RebindMask(DI(), hn::Le(bound, hn::Set(D(), reach))),
                                hn::Lt(shelves, hn::Set(DI(), shelves_)));
      hn::StoreU(hn::Compress(shelves, near), DI(), visits + count);
      count += hn::CountTrue(DI(), near);
    }

    auto unlisted = hn::Set(D(), reach);
    for (int first = 0; first < kShelfSize; first += kLanes) {
      auto best = hn::Inf(D()), best_cost = best;
      auto best_shelf = hn::Zero(DI());
      for (int64_t i = 0; i < count; ++i) {
        const size_t good = visits[i] * kShelfSize + first;
        const auto cost = Cost(point - LoadAxes(D(), market_.goods, good, kLanes));
        const auto value = hn::Add(cost, hn::Load(D(), market_.prices + good));
        const auto better = hn::Lt(value, best);
        unlisted = hn::Min(unlisted, hn::Max(value, best));
        best = hn::Min(best, value);
        best_cost = hn::IfThenElse(better, cost, best_cost);
        best_shelf =
            hn::IfThenElse(hn::RebindMask(DI(), better), hn::Set(DI(), visits[i]), best_shelf);
      }
      const auto goods = hn::Add(hn::ShiftLeft<4>(best_shelf), hn::Iota(DI(), first));
      int32_t* const listed = market_.listed_goods + bidder * kShelfSize + first;
      if constexpr (sizeof(Real) == 4) {
        hn::Store(goods, D32(), listed);
      } else {
        hn::Store(hn::DemoteTo(D32(), goods), D32(), listed);
      }
      hn::Store(best_cost, D(), market_.listed_costs + bidder * kShelfSize + first);
    }
    market_.unlisted_bounds[bidder] = hn::ReduceMin(D(), unlisted);
  }

  CpuExecutor& executor_;
  const Market<Real, kShelfSize> market_;
  const int64_t shelves_, stride_;
  const Scratch<Real> shelf_memory_;
  Real *low_[3], *high_[3], *const lowest_prices_;
  const Scratch<LaneIndex<Real>> visits_;
  const Scratch<int32_t> queue_;
};

struct SerialTeam {
  static constexpr int kListSize = kShelfSize;

  CpuExecutor& executor;

  template <typename Body>
  void ForEach(int64_t n, Body body) const {
    for (int64_t i = 0; i < n; ++i) body(i);
  }

  template <typename Term>
  double Sum(int64_t n, Term term) const {
    double sum = 0;
    for (int64_t i = 0; i < n; ++i) sum += term(i);
    return sum;
  }

  template <typename Term>
  double Max(int64_t n, Term term) const {
    double largest = -kInfinity<double>;
    for (int64_t i = 0; i < n; ++i) largest = Larger<double>(largest, term(i));
    return largest;
  }

  template <typename Real>
  Bidding<Real> Open(const Market<Real, kListSize>& market) const {
    return Bidding<Real>(executor, market);
  }
};

// Orders the goods by median splits of the longest axis, so that each shelf is one cell.
template <typename T>
void Shelve(const Point<T>* points, int32_t* order, int64_t count) {
  if (count <= kShelfSize) return;
  Box<T> box = Box<T>::Empty();
  for (int64_t i = 0; i < count; ++i) box = box.Union({points[order[i]], points[order[i]]});
  const int axis = box.LongestAxis();
  const int64_t half = CeilDiv(count, 2 * kShelfSize) * kShelfSize;
  std::nth_element(order, order + half, order + count,
                   [&](int32_t a, int32_t b) { return points[a][axis] < points[b][axis]; });
  Shelve(points, order, half);
  Shelve(points, order + half, count - half);
}

template <typename T>
void MatchSample(CpuExecutor& executor, const Matching<T>& matching, int64_t sample) {
  using SampleAuction = Auction<T, SerialTeam>;
  const int64_t size = matching.goods.size(sample);
  const auto order = executor.Allocate<int32_t>(size);
  const Point<T>* const goods = matching.goods.points + matching.goods.begin(sample);
  std::iota(order.get(), order.get() + size, 0);
  if (std::all_of(goods, goods + size, IsFinite<T>)) Shelve(goods, order.get(), size);
  const auto memory = executor.Allocate<char>(Market<double, kShelfSize>::Padded(size) *
                                              SampleAuction::kBytesAPoint);
  SerialTeam team = {executor};
  SampleAuction(team, matching, sample, order.get(), memory.get()).Run();
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T>
void FindMatching(CpuExecutor& executor, const Matching<T>& matching) {
  // Bidding is serial, so large samples run side by side too.
  const CloudLayout& clouds = matching.bidders;
  executor.ForRanges(
      clouds.batch, 1 + 64 * clouds.batch / clouds.rows, [&](int64_t sample, int64_t end) {
        CpuExecutor threads = clouds.batch < executor.num_threads() ? executor : executor.Serial();
        for (; sample < end; ++sample) VF_SIMD_DISPATCH(MatchSample<T>)(threads, matching, sample);
      });
}

template void FindMatching(CpuExecutor&, const Matching<float>&);
template void FindMatching(CpuExecutor&, const Matching<double>&);

}  // namespace voxelflow
#endif
