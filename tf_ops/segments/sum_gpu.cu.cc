#include "tf_ops/segments/sum_segments_gpu.h"

namespace voxelflow {
namespace {

constexpr int kThreadsAPair = 8;

template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    DotPairsKernel(Plan plan, const T* per_segment, const T* per_row, int64_t channels,
                   Accumulator<T>* dots) {
  const int64_t pair = GlobalThreadIndex() / kThreadsAPair;
  const int lane = threadIdx.x % kThreadsAPair;
  const uint32_t row = pair < plan.pairs ? plan.Row(pair) : kNoRow;
  const int64_t segment = row == kNoRow ? plan.count : plan.SegmentOf(pair);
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
  SumSegments(executor, segments, terms, values, channels, sums);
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
