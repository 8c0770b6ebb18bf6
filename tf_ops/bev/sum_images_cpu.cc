#include "tf_ops/bev/sum_images.h"
#include "tf_ops/core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tf_ops/bev/sum_images_cpu.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "tf_ops/segments/channel_blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {
namespace {

// A long segment is summed in chunks, which keeps its rounding error small.
template <typename Block, typename T, typename Terms>
HWY_NOINLINE void SumBlock(const Block block, const Segments segments, const Terms terms,
                           const T* images, T* sums) {
  const typename Block::D d;
  constexpr int kVectors = Block::kVectors;
  for (int64_t segment = 0; segment < segments.count; ++segment) {
    hn::Vec<typename Block::D> totals[kVectors], parts[kVectors];
    for (int i = 0; i < kVectors; ++i) totals[i] = hn::Zero(d);
    for (int64_t pair = segments.splits[segment], end = segments.splits[segment + 1]; pair < end;) {
      for (int i = 0; i < kVectors; ++i) parts[i] = hn::Zero(d);
      for (const int64_t stop = Smaller(pair + kChunkPairs, end); pair < stop; ++pair) {
        const T* const row = images + terms.Row(pair) * block.channels;
        const auto weight = hn::Set(d, terms.Weight(pair));
        for (int i = 0; i < kVectors; ++i) {
          parts[i] = hn::MulAdd(weight, block.Load(row, i), parts[i]);
        }
      }
      for (int i = 0; i < kVectors; ++i) totals[i] = hn::Add(totals[i], parts[i]);
    }
    for (int i = 0; i < kVectors; ++i) block.Store(totals[i], sums + segment * block.channels, i);
  }
}

template <typename T, typename Terms>
void SumBlocks(Segments segments, Terms terms, const T* images, int64_t channels, T* sums) {
  using A = Accumulator<T>;
  constexpr int64_t kLanes = ChannelBlock<A, 1>::kLanes;
  for (int64_t first = 0; first < channels;) {
    const auto sum = [&](auto block) HWY_ATTR {
      block.first = first, block.channels = channels;
      SumBlock(block, segments, terms, images, sums);
      first += block.kVectors * kLanes;
    };
    const int64_t vectors = CeilDiv(channels - first, kLanes);
    channels <= kLanes ? sum(ChannelBlock<A, 1, true>{})
    : vectors <= 2     ? sum(ChannelBlock<A, 2>{})
    : vectors % 5 == 0 ? sum(ChannelBlock<A, 5>{})
                       : sum(ChannelBlock<A, 4>{});
  }
}

}  // namespace
}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace voxelflow {

template <typename T, typename Terms>
void SumImages(Segments segments, Terms terms, const T* images, int64_t channels, T* sums) {
  const auto sum = VF_SIMD_DISPATCH(SumBlocks<T, Terms>);
  sum(segments, terms, images, channels, sums);
}

#define VF_INSTANTIATE(Terms, T) template void SumImages(Segments, Terms<T>, const T*, int64_t, T*);
VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE, RayTerms)
VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE, ListedTerms)

}  // namespace voxelflow
#endif
