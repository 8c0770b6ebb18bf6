#include "tf_ops/voxels/key_join.h"

#include <algorithm>

#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/voxels/key_join_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The first key from j on that is at least `wanted`, in time that grows with the log of the step.
HWY_INLINE int64_t Gallop(const KeyJoin& join, int64_t j, int64_t wanted) {
  int64_t step = 1;
  for (; j + step < join.key_count && join.keys[j + step] < wanted; step *= 2) j += step;
  const int64_t* last = join.keys + std::min(j + step, join.key_count);
  return std::lower_bound(join.keys + j, last, wanted) - join.keys;
}

#if HWY_MAX_BYTES >= 32 && !HWY_HAVE_SCALABLE

// Each step holds two vectors of keys in registers, and searches them for a vector of queries.
template <int kRun>
HWY_INLINE void Join(const KeyJoin& join, uint64_t** next) {
  const hn::CappedTag<int64_t, kJoinSlack / 2> d;
  constexpr int64_t kLanes = hn::MaxLanes(d), kHeld = 2 * kLanes;
  const int64_t *keys = join.keys, *queries = join.queries, end = join.end, shift = join.shift;
  const auto one = hn::Set(d, 1), lanes_as_queries = hn::ShiftLeft<32>(hn::Iota(d, 0));
  int64_t i = join.begin, j = Gallop(join, 0, queries[i] + shift);
  while (true) {
    const auto low = hn::LoadU(d, keys + j), high = hn::LoadU(d, keys + j + kLanes);
    const auto key_at = [&](auto place) HWY_ATTR VF_ALWAYS_INLINE {
      return hn::TwoTablesLookupLanes(d, low, high, hn::IndicesFromVec(d, place));
    };
    auto wanted = hn::Add(hn::LoadU(d, queries + i), hn::Set(d, shift));
    // A query is settled once the held keys reach the end of its run.
    const auto settled = hn::AndNot(hn::Gt(wanted, hn::Set(d, keys[j + kHeld - 1] - (kRun - 1))),
                                    hn::FirstN(d, std::min(end - i, kLanes)));
    auto place =
        hn::IfThenElseZero(hn::Lt(hn::Set(d, keys[j + kLanes - 1]), wanted), hn::Set(d, kLanes));
    for (int64_t step = kLanes / 2; step > 0; step /= 2) {
      const auto is_below = hn::Lt(key_at(hn::Add(place, hn::Set(d, step - 1))), wanted);
      place = hn::MaskedAddOr(place, is_below, place, hn::Set(d, step));
    }
    const auto first_pair = hn::Add(lanes_as_queries, hn::Set(d, PackPair(j, i)));
    for (int t = 0; t < kRun; ++t) {
      const auto hit = hn::And(settled, hn::Eq(key_at(place), wanted));
      hn::StoreU(hn::Compress(hn::Add(first_pair, place), hit), d,
                 reinterpret_cast<int64_t*>(next[t]));
      next[t] += hn::CountTrue(d, hit);
      place = hn::MaskedAddOr(place, hit, place, one);
      wanted = hn::Add(wanted, one);
    }
    i += hn::CountTrue(d, settled);
    if (i == end) return;
    const int64_t upcoming = queries[i] + shift;
    j += hn::CountTrue(d, hn::Lt(low, hn::Set(d, upcoming))) +
         hn::CountTrue(d, hn::Lt(high, hn::Set(d, upcoming)));
    if (HWY_UNLIKELY(keys[std::min(j + 4 * kHeld, join.key_count)] < upcoming)) {
      j = Gallop(join, j, upcoming);
    }
  }
}

#else

// Two lanes are too few to search in.
template <int kRun>
HWY_INLINE void Join(const KeyJoin& join, uint64_t** next) {
  const int64_t* keys = join.keys;
  for (int64_t i = join.begin, j = 0; i < join.end; ++i) {
    const int64_t wanted = join.queries[i] + join.shift;
    j += (keys[j] < wanted) + (keys[j + 1] < wanted) + (keys[j + 2] < wanted) +
         (keys[j + 3] < wanted);
    if (keys[j] < wanted) j = Gallop(join, j, wanted);
    for (int64_t t = 0, place = j; t < kRun; ++t) {
      const bool hit = keys[place] == wanted + t;
      *next[t] = PackPair(place, i);
      next[t] += hit;
      place += hit;
    }
  }
}

#endif

template <int kRun>
void JoinRun(const KeyJoin& given, uint64_t* pairs, int64_t capacity, int64_t* counts) {
  const KeyJoin join = given;
  uint64_t* next[kRun];
  for (int t = 0; t < kRun; ++t) next[t] = pairs + t * capacity;
  Join<kRun>(join, next);
  for (int t = 0; t < kRun; ++t) counts[t] = next[t] - (pairs + t * capacity);
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

void JoinKeys(const KeyJoin& join, uint64_t* pairs, int64_t capacity, int64_t* counts) {
  static_assert(kMaxJoinRun == 3);
  const auto run = join.run == 1   ? VF_SIMD_DISPATCH(JoinRun<1>)
                   : join.run == 2 ? VF_SIMD_DISPATCH(JoinRun<2>)
                                   : VF_SIMD_DISPATCH(JoinRun<3>);
  run(join, pairs, capacity, counts);
}

}  // namespace voxelflow
#endif
