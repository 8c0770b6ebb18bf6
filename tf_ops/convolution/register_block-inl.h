// The innermost product of the CPU schedules: a block of sums that stays in registers.
#if defined(VF_CONVOLUTION_REGISTER_BLOCK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_CONVOLUTION_REGISTER_BLOCK_INL_H_
#undef VF_CONVOLUTION_REGISTER_BLOCK_INL_H_
#else
#define VF_CONVOLUTION_REGISTER_BLOCK_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "tf_ops/convolution/panels.h"
#include "tf_ops/core/feature_lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

// A factor is a word the size of a sum. With kDots it holds two bfloat16s, which are neighbours
// along the dimension that is summed.
template <typename Sum, bool kDots>
struct Words {
  using Word = Sum;
  using D = hn::ScalableTag<Sum>;
  static constexpr int kLanes = hn::MaxLanes(D());
  static constexpr int kTerms = kDots ? 2 : 1;

  static HWY_INLINE hn::Vec<D> Broadcast(const void* word) {
    Sum value;
    memcpy(&value, word, sizeof(Sum));
    return hn::Set(D(), value);
  }

  static HWY_INLINE hn::Vec<D> MulAdd(hn::Vec<D> a, hn::Vec<D> b, hn::Vec<D> sum) {
    if constexpr (kDots) {
      static_assert(HWY_NATIVE_DOT_BF16 || !kDots, "only the native form leaves `unused` alone");
      const hn::Repartition<hwy::bfloat16_t, D> halves;
      auto unused = hn::Zero(D());
      return hn::ReorderWidenMulAccumulate(D(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                           unused);
    } else {
      return hn::MulAdd(a, b, sum);
    }
  }
};

// Words of two bfloat16s, from floats that are already rounded to them.
template <typename D>
HWY_INLINE hn::Vec<D> JoinHalves(D d, hn::Vec<D> first, hn::Vec<D> second) {
  const hn::RebindToUnsigned<D> bits;
  return hn::Or(hn::BitCast(d, hn::ShiftRight<16>(hn::BitCast(bits, first))), second);
}

inline constexpr bool kHas32Registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;
inline constexpr int kMaxVectors = kHas32Registers ? 4 : 2;

// The rows of a full block, and of the smaller ones that finish a run.
template <int kVectors>
inline constexpr int kBlockRows = kVectors < kMaxVectors && kVectors <= 2 ? 8 : 6;
template <int kVectors>
inline constexpr int kTailRows = kBlockRows<kVectors> == 8 ? 4 : 2;

// Calls body(std::integral_constant<int, vectors>()).
template <int kVectors = kMaxVectors, typename Body>
HWY_INLINE void WithVectors(int64_t vectors, const Body& body) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return WithVectors<kVectors - 1>(vectors, body);
  }
  body(std::integral_constant<int, kVectors>());
}

#define VF_UNROLLED _Pragma("GCC unroll 8")

template <typename W, int kRows, int kVectors>
class RegisterBlock {
 public:
  using Word = typename W::Word;
  using D = typename W::D;

  HWY_INLINE RegisterBlock() {
    VF_UNROLLED for (int row = 0; row < kRows; ++row) {
      VF_UNROLLED for (int v = 0; v < kVectors; ++v) sums_[row][v] = hn::Zero(D());
    }
  }

  // Adds the outer product of the words at word_of(row) and `vectors`.
  template <typename WordOf>
  HWY_INLINE void AddProduct(const WordOf& word_of, const Word* vectors) {
    hn::Vec<D> right[kVectors];
    VF_UNROLLED for (int v = 0; v < kVectors; ++v) right[v] =
        hn::LoadU(D(), vectors + v * W::kLanes);
    VF_UNROLLED for (int row = 0; row < kRows; ++row) {
      const auto left = W::Broadcast(word_of(row));
      VF_UNROLLED for (int v = 0; v < kVectors; ++v) {
        sums_[row][v] = W::MulAdd(left, right[v], sums_[row][v]);
      }
    }
  }

  // Adds each row to the aligned vectors at total_of(row).
  template <typename TotalOf>
  HWY_INLINE void AddTo(const TotalOf& total_of) const {
    VF_UNROLLED for (int row = 0; row < kRows; ++row) {
      Word* const total = total_of(row);
      VF_UNROLLED for (int v = 0; v < kVectors; ++v) {
        Word* const at = total + v * W::kLanes;
        hn::Store(hn::Add(hn::Load(D(), at), sums_[row][v]), D(), at);
      }
    }
  }

 private:
  hn::Vec<D> sums_[kRows][kVectors];
};

// Calls body(column, load, store) for each vector of `width` columns. `load(features)` and
// `store(vector, features)` touch none past the last.
template <typename D, typename Body>
HWY_INLINE void ForEachVector(D d, int64_t width, const Body& body) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  int64_t column = 0;
  for (; column + kLanes <= width; column += kLanes) {
    body(
        column, [&](const auto* from) HWY_ATTR VF_ALWAYS_INLINE { return LoadFeatures(d, from); },
        [&](hn::Vec<D> lanes, auto* to) HWY_ATTR VF_ALWAYS_INLINE { StoreFeatures(lanes, d, to); });
  }
  if (const size_t rest = width - column) {
    body(
        column,
        [&](const auto* from) HWY_ATTR VF_ALWAYS_INLINE { return LoadFeatures(d, from, rest); },
        [&](hn::Vec<D> lanes, auto* to)
            HWY_ATTR VF_ALWAYS_INLINE { StoreFeatures(lanes, d, to, rest); });
  }
}

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
