#include "tf_ops/segments/packs_gpu.h"

namespace voxelflow {
namespace {

// `values` points at the thread's first channel.
template <int kWidth, typename T>
__device__ Pack<Accumulator<T>, kWidth> SumRange(const Segments& segments, PairRange range,
                                                 const PlanTerms<Accumulator<T>>& terms,
                                                 const T* values, int64_t channels) {
  Pack<Accumulator<T>, kWidth> sum = {};
  const auto add = [&](int64_t pair, uint32_t, const Pack<T, kWidth>& pack) {
    const Accumulator<T> weight = terms.Weight(pair);
    for (int i = 0; i < kWidth; ++i) {
      sum.lanes[i] = std::fma(weight, Widen(pack.lanes[i]), sum.lanes[i]);
    }
  };
  ForEachPack<kWidth>(Plan{segments, terms.rows}, range, values, channels, add);
  return sum;
}

template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    SumChunksKernel(PackGrid<kWidth> grid, Segments segments, PlanTerms<Accumulator<T>> terms,
                    const T* values, Accumulator<T>* partials) {
  int64_t slot, channel;
  if (!grid.Locate(slot, channel)) return;
  const PairRange chunk = Clamped(segments, segments.ChunkInSlot(slot));
  if (chunk.size() == 0) return;
  SumRange<kWidth>(segments, chunk, terms, values + channel, grid.channels)
      .Store(partials + slot * grid.channels + channel);
}

template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    SumSegmentsKernel(PackGrid<kWidth> grid, Segments segments, PlanTerms<Accumulator<T>> terms,
                      const T* values, const Accumulator<T>* partials, T* sums) {
  int64_t segment, channel;
  if (!grid.Locate(segment, channel)) return;
  const PairRange range = Clamped(segments, segments.Range(segment));
  const Accumulator<T> divisor = terms.Divisor(segment);
  T* const out = sums + segment * grid.channels + channel;
  if (range.is_long()) {
    for (int i = 0; i < kWidth; ++i) {
      out[i] = Narrow<T>(SumOfChunks(partials + channel + i, grid.channels, range) / divisor);
    }
    return;
  }
  const auto sum = SumRange<kWidth>(segments, range, terms, values + channel, grid.channels);
  Pack<T, kWidth> result;
  for (int i = 0; i < kWidth; ++i) {
    result.lanes[i] = Narrow<T>(divisor == 1 ? sum.lanes[i] : sum.lanes[i] / divisor);
  }
  result.Store(out);
}

constexpr int kThreadsAPair = 8;

template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    DotPairsKernel(Plan plan, const T* per_segment, const T* per_row, int64_t channels,
                   Accumulator<T>* dots) {
  const int64_t pair = GlobalThreadIndex() / kThreadsAPair;
  const int lane = threadIdx.x % kThreadsAPair;
  const uint32_t row = pair < plan.pairs ? plan.Row(pair) : kNoRow;
  const int64_t segment = row >= plan.row_limit ? plan.count : plan.SegmentOf(pair);
  Accumulator<T> dot = 0;
  for (int64_t c = lane * kWidth; segment < plan.count && c < channels;
       c += kThreadsAPair * kWidth) {
    const auto a = Pack<T, kWidth>::Load(per_segment + segment * channels + c);
    const auto b = Pack<T, kWidth>::Load(per_row + row * channels + c);
    for (int i = 0; i < kWidth; ++i) dot = std::fma(Widen(a.lanes[i]), Widen(b.lanes[i]), dot);
  }
  for (int distance = kThreadsAPair / 2; distance > 0; distance /= 2) {
    dot += __shfl_xor_sync(kWholeWarp, dot, distance);
  }
  if (lane == 0 && pair < plan.pairs) dots[pair] = dot;
}

}  // namespace

void SortIntoSegments(CudaExecutor& executor, const uint32_t* ids, int64_t n, int64_t segments,
                      uint32_t* splits, uint32_t* order) {
  const auto key_memory = executor.Allocate<uint32_t>(2 * n);
  uint32_t *const keys = key_memory.get(), *const sorted = keys + n;
  executor.ForEach(n,
                   [=] VF_HOST_DEVICE(int64_t i) { keys[i] = Smaller<int64_t>(ids[i], segments); });
  executor.Sort(keys, n, Larger(BitsFor(segments), 1), sorted, reinterpret_cast<int32_t*>(order));
  executor.ForEach(segments + 1, [=] VF_HOST_DEVICE(int64_t segment) {
    splits[segment] = FirstWhere(n, [&](int64_t i) { return sorted[i] >= segment; });
  });
}

template <typename T>
void SumRows(CudaExecutor& executor, Segments segments, PlanTerms<Accumulator<T>> terms,
             const T* values, int64_t channels, T* sums) {
  const auto partials = executor.Allocate<Accumulator<T>>(segments.slots() * channels);
  const auto launch = [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const PackGrid<kWidth> chunks = {segments.slots(), channels}, all = {segments.count, channels};
    Launch(executor, SumChunksKernel<kWidth, T>, chunks.blocks(), kPackThreads, chunks, segments,
           terms, values, partials.get());
    Launch(executor, SumSegmentsKernel<kWidth, T>, all.blocks(), kPackThreads, all, segments, terms,
           values, partials.get(), sums);
  };
  WithPackWidth<T>(channels, launch, values, sums);
}

template <typename T>
void DotPairs(CudaExecutor& executor, Plan plan, const T* per_segment, const T* per_row,
              int64_t channels, Accumulator<T>* dots) {
  const auto launch = [&](auto width) {
    Launch(executor, DotPairsKernel<decltype(width)::value, T>,
           CeilDiv(plan.pairs * kThreadsAPair, kPackThreads), kPackThreads, plan, per_segment,
           per_row, channels, dots);
  };
  WithPackWidth<T>(channels, launch, per_segment, per_row);
}

VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_SUMS, CudaExecutor)

}  // namespace voxelflow
