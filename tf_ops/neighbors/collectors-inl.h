// The two ways in which the CPU keeps a query's first k points during a tree search.
#if defined(VF_NEIGHBORS_COLLECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_NEIGHBORS_COLLECTORS_INL_H_
#undef VF_NEIGHBORS_COLLECTORS_INL_H_
#else
#define VF_NEIGHBORS_COLLECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <vector>

#include "tf_ops/neighbors/neighbors.h"
#include "tf_ops/search/tree_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

// A query a lane, each with a sorted list of its nearest points. Every candidate passes through all
// k slots of all lanes, which pays if k is small and the queries share most of their neighbours.
template <typename T>
class SortedSlots {
 public:
  using D = hn::ScalableTag<T>;
  using DI = hn::RebindToSigned<D>;
  static constexpr int kMaxSlots = 32;

  HWY_INLINE SortedSlots(int k, Ranked<T> spare) : last_(k - 1), reach_(spare.key) {
    for (int slot = 0; slot < k; ++slot) Store(Broadcast(D(), spare), slot);
  }

  HWY_INLINE T Reach() const { return reach_; }

  HWY_INLINE bool Wants(hn::Vec<D> distance, int32_t index) const {
    return !hn::AllFalse(D(), RankedLanes<D>{distance, hn::Set(DI(), index)} < Load(last_));
  }

  HWY_INLINE void Scan(const PointTree<T>& tree, PointRun run, const Packet<T>& packet) {
    constexpr size_t kBatch = PointTree<T>::kLeafSize;
    for (size_t slot = run.offset, end = slot + run.count; slot < end;) {
      // Sifting a batch without branches costs less than mispredicting one a point.
      HWY_ALIGN T distances[kBatch][kLanes];
      LaneIndex<T> indices[kBatch];
      const auto bar = hn::Load(D(), keys_[last_]);
      int wanted = 0;
      for (const size_t stop = Smaller(end, slot + kBatch); slot < stop; ++slot) {
        const auto distance = (packet.points - BroadcastSlot(tree, slot)).SquaredNorm();
        hn::Store(distance, D(), distances[wanted]);
        indices[wanted] = tree.indices[slot];
        wanted += !hn::AllFalse(D(), hn::Le(distance, bar));
      }
      for (int i = 0; i < wanted; ++i) {
        Insert({hn::Load(D(), distances[i]), hn::Set(DI(), indices[i])});
      }
    }
    reach_ = hn::ReduceMax(D(), hn::Load(D(), keys_[last_]));
  }

  // Writes a lane's points in order, and returns their number. `dist` may be null.
  HWY_INLINE int Write(int lane, T* dist, int32_t* idx) const {
    int count = last_ + 1;
    while (count > 0 && indices_[count - 1][lane] == kNoIndex) --count;
    for (int slot = 0; slot < count; ++slot) {
      idx[slot] = indices_[slot][lane];
      if (dist) dist[slot] = keys_[slot][lane];
    }
    return count;
  }

 private:
  static constexpr int kLanes = hn::MaxLanes(D());

  HWY_INLINE RankedLanes<D> Load(int slot) const {
    return {hn::Load(D(), keys_[slot]), hn::Load(DI(), indices_[slot])};
  }

  HWY_INLINE void Store(const RankedLanes<D>& entries, int slot) {
    hn::Store(entries.key, D(), keys_[slot]);
    hn::Store(entries.index, DI(), indices_[slot]);
  }

  HWY_INLINE void Insert(const RankedLanes<D> candidate) {
    RankedLanes<D> pushed = candidate;
    for (int slot = 0, last = last_; slot <= last; ++slot) {
      const RankedLanes<D> held = Load(slot);
      const auto yields = hn::RebindMask(DI(), candidate < held);
      Store({hn::Min(held.key, pushed.key), hn::IfThenElse(yields, pushed.index, held.index)},
            slot);
      pushed = {hn::Max(held.key, candidate.key),
                hn::IfThenElse(yields, held.index, candidate.index)};
    }
  }

  HWY_ALIGN T keys_[kMaxSlots][kLanes];
  HWY_ALIGN LaneIndex<T> indices_[kMaxSlots][kLanes];
  const int last_;
  T reach_;
};

// One query, and a point a lane. Candidates that pass a bar gather unsorted; whenever there are too
// many, the bar is lowered so that about k remain. They are sorted once, at the end.
template <typename T>
class Shortlist {
 public:
  using D = hn::ScalableTag<T>;
  using DI = hn::RebindToSigned<D>;

  // `k` is at least 1.
  Shortlist(CpuExecutor& executor, const NeighborSearch<T>& search, int64_t k)
      : k_(k), limit_(search.limit), by_index_(search.by_index), spare_(search.Spare()) {
    const int64_t capacity = Crowded() + PointTree<T>::kLeafSize + 2 * kLanes;
    memory_ = executor.Allocate<char>(3 * capacity * sizeof(T));
    keys_ = reinterpret_cast<T*>(memory_.get());
    indices_ = reinterpret_cast<LaneIndex<T>*>(keys_ + capacity);
    ranks_ = indices_ + capacity;
  }

  HWY_INLINE void Clear() {
    size_ = 0;
    bar_ = spare_;
    thin_at_ = k_;
  }

  HWY_INLINE T Reach() const { return by_index_ ? limit_ : bar_.key; }

  HWY_INLINE bool Wants(hn::Vec<D> distances, int32_t index) const {
    const T distance = hn::GetLane(distances);
    return by_index_ ? Ranked<T>{T(index), index} < bar_ : Ranked<T>{distance, index} < bar_;
  }

  HWY_INLINE void Scan(const PointTree<T>& tree, PointRun run, const Packet<T>& packet) {
    for (size_t slot = run.offset, end = slot + run.count; slot < end;) {
      const RankedLanes<D> bar = Broadcast(D(), bar_);
      int64_t size = size_;
      for (const size_t stop = Smaller(end, slot + PointTree<T>::kLeafSize); slot < stop;
           slot += kLanes) {
        const size_t count = Smaller<size_t>(end - slot, kLanes);
        const auto distance = (packet.points - LoadAxes(D(), tree.axes, slot, count)).SquaredNorm();
        const auto index = hn::LoadN(DI(), tree.indices + slot, count);
        const RankedLanes<D> points = {by_index_ ? hn::ConvertTo(D(), index) : distance, index};
        const auto within = hn::And(hn::FirstN(D(), count), hn::Le(distance, hn::Set(D(), limit_)));
        size = Append(points, hn::And(within, points < bar), size);
      }
      size_ = size;
      if (size >= thin_at_) Thin();
      // Indices ascend within a run.
      if (by_index_ && slot < end && tree.indices[slot] > bar_.key) return;
    }
  }

  // Writes the first k points in order, and returns their number. `dist` may be null.
  HWY_INLINE int64_t Write(T* dist, int32_t* idx) {
    if (size_ > Roomy() + kLanes) Thin();
    Rank();
    for (int64_t i = 0; i < size_; ++i) {
      if (ranks_[i] >= k_) continue;
      idx[ranks_[i]] = indices_[i];
      if (dist) dist[ranks_[i]] = keys_[i];
    }
    return Smaller(size_, k_);
  }

 private:
  static constexpr int kLanes = hn::MaxLanes(D());

  int64_t Roomy() const { return k_ + k_ / 4 + 2; }
  int64_t Crowded() const { return 2 * k_ + 8; }

  HWY_INLINE RankedLanes<D> Load(int64_t i) const {
    return {hn::LoadU(D(), keys_ + i), hn::LoadU(DI(), indices_ + i)};
  }

  HWY_INLINE int64_t Append(const RankedLanes<D>& points, hn::Mask<D> chosen, int64_t size) {
    const Selection<D> selection(chosen);
    selection.Store(points.key, keys_ + size);
    selection.Store(points.index, indices_ + size);
    return size + selection.count;
  }

  // Lets loops read whole vectors: these entries come before nothing.
  HWY_INLINE void Pad() {
    hn::StoreU(hn::Inf(D()), D(), keys_ + size_);
    hn::StoreU(hn::Set(DI(), kNoIndex), DI(), indices_ + size_);
  }

  HWY_NOINLINE void Thin() {
    Pad();
    if (!GuessBar()) {
      Rank();
      const int64_t last = std::find(ranks_, ranks_ + size_, k_ - 1) - ranks_;
      bar_ = {keys_[last], static_cast<int32_t>(indices_[last] + 1)};
    }
    int64_t kept = 0;
    const RankedLanes<D> bar = Broadcast(D(), bar_);
    for (int64_t i = 0, size = size_; i < size; i += kLanes) {
      const RankedLanes<D> entries = Load(i);
      kept = Append(entries, entries < bar, kept);
    }
    size_ = kept;
    thin_at_ = Crowded();
  }

  // Looks for a key that from k to Roomy() entries reach. On a surface their number grows in step
  // with the squared distance, so interpolation soon finds one, unless there are many ties.
  HWY_INLINE bool GuessBar() {
    constexpr int kGuesses = 8;
    auto largest = hn::Zero(D());
    auto smallest = hn::Inf(D());
    for (int64_t i = 0; i < size_; i += kLanes) {
      const auto keys = hn::LoadU(D(), keys_ + i);
      smallest = hn::Min(smallest, keys);
      largest = hn::MaskedMaxOr(largest, hn::FirstN(D(), Smaller<int64_t>(size_ - i, kLanes)),
                                largest, keys);
    }
    T low = hn::ReduceMin(D(), smallest), high = hn::ReduceMax(D(), largest);
    if (low == high || high == kInfinity<T>) return false;
    const T goal = T(0.5) * (k_ + Roomy());
    int64_t under_low = 0, under_high = size_;
    for (int guesses = 0; under_high > Roomy(); ++guesses) {
      if (guesses == kGuesses) return false;
      const T guess = low + (high - low) * ((goal - under_low) / (under_high - under_low));
      int64_t under = 0;
      for (int64_t i = 0; i < size_; i += kLanes) {
        under += hn::CountTrue(D(), hn::Le(hn::LoadU(D(), keys_ + i), hn::Set(D(), guess)));
      }
      (under < k_ ? low : high) = guess;
      (under < k_ ? under_low : under_high) = under;
    }
    // An exact bar at the same key may be lower.
    bar_ = Smaller(bar_, Ranked<T>{high, kNoIndex});
    return true;
  }

  // An entry's rank is the number of entries before it. Counting has no branches, and beats sorting
  // up to several hundred.
  HWY_NOINLINE void Rank() {
    const int64_t size = size_;
    if (size > 40 * kLanes) return RankBySorting();
    Pad();
    const auto count_before = [&](auto before) HWY_ATTR VF_ALWAYS_INLINE {
      auto total = hn::Zero(DI());
      for (int64_t first = 0; first < size; first += kLanes) {
        const RankedLanes<D> entries = Load(first);
        const auto one = hn::Set(DI(), 1);
        auto even = hn::Zero(DI()), odd = even;
        for (int64_t i = 0; i < size; i += 2) {
          even = hn::MaskedAddOr(even, hn::RebindMask(DI(), before(i, entries)), even, one);
          odd = hn::MaskedAddOr(odd, hn::RebindMask(DI(), before(i + 1, entries)), odd, one);
        }
        const auto ranks = hn::Add(even, odd);
        hn::StoreU(ranks, DI(), ranks_ + first);
        total = hn::MaskedAddOr(total, hn::FirstN(DI(), Smaller<int64_t>(size - first, kLanes)),
                                total, ranks);
      }
      return hn::ReduceSum(DI(), total);
    };
    const int64_t total = count_before([&](int64_t i, const RankedLanes<D>& entries) HWY_ATTR {
      return hn::Lt(hn::Set(D(), keys_[i]), entries.key);
    });
    // Only a tie makes the ranks add up to less.
    if (total == size * (size - 1) / 2) return;
    count_before([&](int64_t i, const RankedLanes<D>& entries) HWY_ATTR {
      return RankedLanes<D>{hn::Set(D(), keys_[i]), hn::Set(DI(), indices_[i])} < entries;
    });
  }

  void RankBySorting() {
    std::vector<Ranked<T>> sorted(size_);
    for (int64_t i = 0; i < size_; ++i) sorted[i] = {keys_[i], static_cast<int32_t>(indices_[i])};
    std::sort(sorted.begin(), sorted.end());
    for (int64_t i = 0; i < size_; ++i) {
      keys_[i] = sorted[i].key;
      indices_[i] = sorted[i].index;
      ranks_[i] = i;
    }
  }

  const int64_t k_;
  const T limit_;
  const bool by_index_;
  const Ranked<T> spare_;
  Ranked<T> bar_;
  int64_t size_, thin_at_;
  T* keys_;
  LaneIndex<T>*indices_, *ranks_;
  Scratch<char> memory_;
};

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
