// Vector forms of feature.h. `D` is a tag of Accumulator<T>.
#if defined(VF_CORE_FEATURE_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_CORE_FEATURE_LANES_INL_H_
#undef VF_CORE_FEATURE_LANES_INL_H_
#else
#define VF_CORE_FEATURE_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include "tf_ops/core/feature.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Highway's name for a feature type.
template <typename T>
using StoredLane =
    std::conditional_t<std::is_same_v<T, BFloat16>, hwy::bfloat16_t,
                       std::conditional_t<std::is_same_v<T, Float16>, hwy::float16_t, T>>;

template <typename D, typename V>
HWY_INLINE hn::Vec<D> WidenLanes(D d, V stored) {
  if constexpr (sizeof(hn::TFromV<V>) > 2) {
    return stored;
  } else if constexpr (std::is_same_v<hn::TFromV<V>, hwy::float16_t> && HWY_TARGET > HWY_AVX2) {
    // Without F16C, Highway reads infinity and NaN as numbers from 65,536 up.
    const hn::Vec<D> wide = hn::PromoteTo(d, stored);
    return hn::Or(wide, hn::IfThenElseZero(hn::Ge(hn::Abs(wide), hn::Set(d, 65536)), hn::Inf(d)));
  } else {
    return hn::PromoteTo(d, stored);
  }
}

template <typename T, typename V>
HWY_INLINE auto NarrowLanes(V wide) {
  if constexpr (sizeof(T) > 2) {
    return wide;
  } else {
    return hn::DemoteTo(hn::Rebind<StoredLane<T>, hn::DFromV<V>>(), wide);
  }
}

template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadFeatures(D d, const T* from) {
  const auto* lanes = reinterpret_cast<const StoredLane<T>*>(from);
  return WidenLanes(d, hn::LoadU(hn::Rebind<StoredLane<T>, D>(), lanes));
}

// Reads only `count` features; the other lanes are 0.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadFeatures(D d, const T* from, size_t count) {
  const auto* lanes = reinterpret_cast<const StoredLane<T>*>(from);
  return WidenLanes(d, hn::LoadN(hn::Rebind<StoredLane<T>, D>(), lanes, count));
}

template <typename D, typename T>
HWY_INLINE void StoreFeatures(hn::Vec<D> wide, D, T* to) {
  auto* lanes = reinterpret_cast<StoredLane<T>*>(to);
  hn::StoreU(NarrowLanes<T>(wide), hn::Rebind<StoredLane<T>, D>(), lanes);
}

template <typename D, typename T>
HWY_INLINE void StoreFeatures(hn::Vec<D> wide, D, T* to, size_t count) {
  auto* lanes = reinterpret_cast<StoredLane<T>*>(to);
  hn::StoreN(NarrowLanes<T>(wide), hn::Rebind<StoredLane<T>, D>(), lanes, count);
}

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
