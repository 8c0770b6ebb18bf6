// The weighted segment sum on the GPU, for any source of terms (see PlanTerms).
#pragma once

#include "tf_ops/segments/packs_gpu.h"
#include "tf_ops/segments/segments.h"

namespace voxelflow {

// `values` points at the thread's first channel.
template <int kWidth, typename T, typename Terms>
__device__ Pack<Accumulator<T>, kWidth> SumRange(PairRange range, const Terms& terms,
                                                 const T* __restrict__ values, int64_t channels) {
  Pack<Accumulator<T>, kWidth> sum = {};
#pragma unroll 4
  for (int64_t pair = range.begin; pair < range.end; ++pair) {
    const uint32_t row = terms.Row(pair);
    if (row == kNoRow) continue;
    const Accumulator<T> weight = terms.Weight(pair);
    const auto pack = Pack<T, kWidth>::Load(values + row * channels);
    for (int i = 0; i < kWidth; ++i) {
      sum.lanes[i] = std::fma(weight, Widen(pack.lanes[i]), sum.lanes[i]);
    }
  }
  return sum;
}

template <int kWidth, typename T, typename Terms>
__global__ void __launch_bounds__(kPackThreads)
    SumChunksKernel(PackGrid<kWidth> grid, Segments segments, Terms terms, const T* values,
                    Accumulator<T>* partials) {
  int64_t slot, channel;
  if (!grid.Locate(slot, channel)) return;
  const PairRange chunk = segments.ChunkInSlot(slot);
  if (chunk.size() == 0) return;
  SumRange<kWidth>(chunk, terms, values + channel, grid.channels)
      .Store(partials + slot * grid.channels + channel);
}

template <int kWidth, typename T, typename Terms>
__global__ void __launch_bounds__(kPackThreads)
    SumSegmentsKernel(PackGrid<kWidth> grid, Segments segments, Terms terms, const T* values,
                      const Accumulator<T>* partials, T* sums) {
  int64_t segment, channel;
  if (!grid.Locate(segment, channel)) return;
  const PairRange range = segments.Range(segment);
  const Accumulator<T> divisor = terms.Divisor(segment);
  T* const out = sums + segment * grid.channels + channel;
  if (range.is_long()) {
    for (int i = 0; i < kWidth; ++i) {
      out[i] = Narrow<T>(SumOfChunks(partials + channel + i, grid.channels, range) / divisor);
    }
    return;
  }
  const auto sum = SumRange<kWidth>(range, terms, values + channel, grid.channels);
  Pack<T, kWidth> result;
  for (int i = 0; i < kWidth; ++i) {
    result.lanes[i] = Narrow<T>(divisor == 1 ? sum.lanes[i] : sum.lanes[i] / divisor);
  }
  result.Store(out);
}

template <typename T, typename Terms>
void SumSegments(CudaExecutor& executor, Segments segments, Terms terms, const T* values,
                 int64_t channels, T* sums) {
  const auto partials = executor.Allocate<Accumulator<T>>(segments.slots() * channels);
  const auto launch = [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const PackGrid<kWidth> chunks = {segments.slots(), channels}, all = {segments.count, channels};
    Launch(executor, SumChunksKernel<kWidth, T, Terms>, chunks.blocks(), kPackThreads, chunks,
           segments, terms, values, partials.get());
    Launch(executor, SumSegmentsKernel<kWidth, T, Terms>, all.blocks(), kPackThreads, all, segments,
           terms, values, partials.get(), sums);
  };
  WithPackWidth<T>(channels, launch, values, sums);
}

}  // namespace voxelflow
