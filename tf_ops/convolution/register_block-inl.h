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
inline constexpr int kBlockRows = kVectors < kMaxVectors ? 8 : 6;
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
#define VF_ROLLED _Pragma("GCC unroll 1")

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

// Without masks, part of a vector takes so much code that it is kept out of line.
#undef VF_PART_INLINING
#if HWY_TARGET <= HWY_AVX3
#define VF_PART_INLINING HWY_INLINE
#else
#define VF_PART_INLINING HWY_NOINLINE
#endif

template <typename D, typename T>
VF_PART_INLINING hn::Vec<D> LoadPart(const T* from, size_t count) {
  return LoadFeatures(D(), from, count);
}

template <typename D, typename T>
VF_PART_INLINING void StorePart(hn::Vec<D> lanes, T* to, size_t count) {
  StoreFeatures(lanes, D(), to, count);
}

// These touch no more than `count` features; the lanes past those are read as 0.
template <typename D, typename T>
HWY_INLINE hn::Vec<D> LoadUpTo(D d, const T* from, size_t count) {
  return HWY_LIKELY(count >= hn::Lanes(d)) ? LoadFeatures(d, from) : LoadPart<D>(from, count);
}

template <typename D, typename T>
HWY_INLINE void StoreUpTo(hn::Vec<D> lanes, D d, T* to, size_t count) {
  if (HWY_LIKELY(count >= hn::Lanes(d))) return StoreFeatures(lanes, d, to);
  StorePart<D>(lanes, to, count);
}

// Moves a bundle's inputs to the lanes of the outputs that they feed.
template <typename D>
class LanePicker {
 public:
  explicit LanePicker(const Bundles& bundles) : is_needed_(!bundles.channels.is_depthwise()) {
    HWY_ALIGN hn::TFromD<Indices> lanes[hn::MaxLanes(D())] = {};
    for (int64_t group = 0, lane = 0; is_needed_ && group < bundles.groups; ++group) {
      VF_ROLLED for (int64_t i = 0; i < bundles.channels.width; ++i) {
        lanes[lane++] = group * bundles.channels.depth;
      }
    }
    first_inputs_ = hn::Load(Indices(), lanes);
  }

  // Input `row` of each lane's group.
  HWY_INLINE hn::Vec<D> Pick(hn::Vec<D> inputs, int64_t row) const {
    if (!is_needed_) return inputs;
    const auto lanes = hn::Add(first_inputs_, hn::Set(Indices(), row));
    return hn::TableLookupLanes(inputs, hn::IndicesFromVec(D(), lanes));
  }

 private:
  using Indices = hn::RebindToSigned<D>;
  bool is_needed_;
  hn::Vec<Indices> first_inputs_;
};

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
