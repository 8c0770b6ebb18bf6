// The weighted segment sum on the CPU, for any source of terms (see PlanTerms). Call it as
// VF_SIMD_DISPATCH(SumSegments<T, Terms>)(executor, segments, terms, values, channels, sums).
#if defined(VF_SEGMENTS_SUM_SEGMENTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef VF_SEGMENTS_SUM_SEGMENTS_INL_H_
#undef VF_SEGMENTS_SUM_SEGMENTS_INL_H_
#else
#define VF_SEGMENTS_SUM_SEGMENTS_INL_H_
#endif

#include "tf_ops/segments/channel_blocks-inl.h"
#include "tf_ops/segments/segment_tasks.h"

HWY_BEFORE_NAMESPACE();
namespace voxelflow::HWY_NAMESPACE {

// Writes one row: the weighted sum of the rows in `range`, over `divisor`.
template <typename Block, typename Terms, typename T, typename Out>
HWY_INLINE void SumRange(Block block, PairRange range, int64_t last, const Terms& terms,
                         const T* values, Accumulator<T> divisor, Out* out) {
  const typename Block::D d;
  do {
    hn::Vec<typename Block::D> sums[Block::kVectors];
    for (auto& sum : sums) sum = hn::Zero(d);
    ForEachRowOf(block, range, last, terms, values,
                 [&](int64_t pair, uint32_t, const T* row) HWY_ATTR VF_ALWAYS_INLINE {
                   const auto weight = hn::Set(d, terms.Weight(pair));
                   for (int i = 0; i < Block::kVectors; ++i) {
                     sums[i] = hn::MulAdd(weight, block.Load(row, i), sums[i]);
                   }
                 });
    if (divisor != 1) {
      for (auto& sum : sums) sum = hn::Div(sum, hn::Set(d, divisor));
    }
    for (int i = 0; i < Block::kVectors; ++i) block.Store(sums[i], out, i);
  } while (NextBlock(block));
}

// Sums the segments from `first` to `end`. `partials` holds the chunks' sums of the long ones.
template <typename T, typename Terms>
HWY_NOINLINE void SumSegmentRange(const Segments segments, int64_t first, int64_t end,
                                  const Terms terms, const T* values, int64_t channels,
                                  const Accumulator<T>* partials, T* sums) {
  const int64_t last = segments.Begin(segments.count) - 1;
  WithChannelBlock<Accumulator<T>>(channels, [&](auto block) HWY_ATTR VF_ALWAYS_INLINE {
    for (int64_t segment = first; segment < end; ++segment) {
      const PairRange range = segments.Range(segment);
      const Accumulator<T> divisor = terms.Divisor(segment);
      T* const out = sums + segment * channels;
      PrefetchSegment(block, sums, segment, end);
      if (HWY_LIKELY(!range.is_long())) {
        SumRange(block, range, last, terms, values, divisor, out);
        continue;
      }
      for (int64_t c = 0; c < channels; ++c) {
        out[c] = Narrow<T>(SumOfChunks(partials + c, channels, range) / divisor);
      }
    }
  });
}

template <typename T, typename Terms>
HWY_NOINLINE void SumChunk(PairRange chunk, const Terms terms, const T* values, int64_t channels,
                           Accumulator<T>* partial) {
  WithChannelBlock<Accumulator<T>>(channels, [&](auto block) HWY_ATTR VF_ALWAYS_INLINE {
    SumRange(block, chunk, chunk.end - 1, terms, values, 1, partial);
  });
}

template <typename T, typename Terms>
void SumSegments(CpuExecutor& executor, Segments segments, Terms terms, const T* values,
                 int64_t channels, T* sums) {
  if (channels == 0) return;
  const auto partials = executor.Allocate<Accumulator<T>>(segments.slots() * channels);
  ForEachChunk(executor, segments, channels, [&](int64_t slot, PairRange chunk) {
    SumChunk(chunk, terms, values, channels, partials.get() + slot * channels);
  });
  ForSegmentRanges(executor, segments, channels, [&](int64_t first, int64_t end) {
    SumSegmentRange(segments, first, end, terms, values, channels, partials.get(), sums);
  });
}

}  // namespace voxelflow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
