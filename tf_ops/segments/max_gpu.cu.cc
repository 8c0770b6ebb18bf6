#include "tf_ops/segments/packs_gpu.h"
#include "tf_ops/segments/segments.h"

namespace voxelflow {
namespace {

// `values` points at the thread's first channel.
template <int kWidth, typename T>
__device__ void OfferRange(const Plan& plan, PairRange range, const T* values, int64_t channels,
                           Maximum<Accumulator<T>> (&maxima)[kWidth]) {
  const auto offer = [&](int64_t, uint32_t row, const Pack<T, kWidth>& pack) {
    for (int i = 0; i < kWidth; ++i) maxima[i].Offer(Widen(pack.lanes[i]), row);
  };
  ForEachPack<kWidth>(plan, range, values, channels, offer);
}

template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    MaxOfChunksKernel(PackGrid<kWidth> grid, Plan plan, const T* values,
                      ChunkMaxima<Accumulator<T>> chunks) {
  int64_t slot, channel;
  if (!grid.Locate(slot, channel)) return;
  const PairRange chunk = Clamped(plan, plan.ChunkInSlot(slot));
  if (chunk.size() == 0) return;
  Maximum<Accumulator<T>> maxima[kWidth];
  OfferRange(plan, chunk, values + channel, grid.channels, maxima);
  for (int i = 0; i < kWidth; ++i) {
    chunks.values[slot * grid.channels + channel + i] = maxima[i].value;
    chunks.winners[slot * grid.channels + channel + i] = maxima[i].winner;
  }
}

// One of `pooled` and `winners` is null.
template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    MaxOfSegmentsKernel(PackGrid<kWidth> grid, Plan plan, const T* values,
                        ChunkMaxima<Accumulator<T>> chunks, Accumulator<T> empty, T* pooled,
                        uint32_t* winners) {
  int64_t segment, channel;
  if (!grid.Locate(segment, channel)) return;
  const PairRange range = Clamped(plan, plan.Range(segment));
  Maximum<Accumulator<T>> maxima[kWidth];
  if (range.is_long()) {
    // As ChunkMaxima::Merge, but no load waits for another.
#pragma unroll 2
    for (int64_t slot = range.first_slot(); slot < range.end_slot(); ++slot) {
      const int64_t at = slot * grid.channels + channel;
      const auto best = Pack<Accumulator<T>, kWidth>::Load(chunks.values + at);
      const auto rows = Pack<uint32_t, kWidth>::Load(chunks.winners + at);
      for (int i = 0; i < kWidth; ++i) {
        if (rows.lanes[i] != kNoRow) maxima[i].Offer(best.lanes[i], rows.lanes[i]);
      }
    }
  } else {
    OfferRange(plan, range, values + channel, grid.channels, maxima);
  }
  Pack<T, kWidth> best;
  Pack<uint32_t, kWidth> rows;
  for (int i = 0; i < kWidth; ++i) {
    rows.lanes[i] = maxima[i].winner;
    best.lanes[i] = Narrow<T>(maxima[i].winner == kNoRow ? empty : maxima[i].value);
  }
  const int64_t offset = segment * grid.channels + channel;
  pooled ? best.Store(pooled + offset) : rows.Store(winners + offset);
}

template <int kWidth, typename T>
__global__ void __launch_bounds__(kPackThreads)
    GatherWinningsKernel(PackGrid<kWidth> grid, Plan transposed, const uint32_t* winners,
                         const T* per_segment, T* per_row) {
  int64_t row, channel;
  if (!grid.Locate(row, channel)) return;
  const PairRange range = Clamped(transposed, transposed.Range(row));
  Accumulator<T> sums[kWidth] = {};
  for (int64_t pair = range.begin; pair < range.end; ++pair) {
    const uint32_t segment = transposed.Row(pair);
    if (segment >= transposed.row_limit) continue;
    const auto rows = Pack<uint32_t, kWidth>::Load(winners + segment * grid.channels + channel);
    const auto prize = Pack<T, kWidth>::Load(per_segment + segment * grid.channels + channel);
    for (int i = 0; i < kWidth; ++i) sums[i] += rows.lanes[i] == row ? Widen(prize.lanes[i]) : 0;
  }
  Pack<T, kWidth> result;
  for (int i = 0; i < kWidth; ++i) result.lanes[i] = Narrow<T>(sums[i]);
  result.Store(per_row + row * grid.channels + channel);
}

template <typename T>
void ReduceToMaxima(CudaExecutor& executor, Plan plan, const T* values, int64_t channels,
                    Accumulator<T> empty, T* pooled, uint32_t* winners) {
  const auto chunk_values = executor.Allocate<Accumulator<T>>(plan.slots() * channels);
  const auto chunk_winners = executor.Allocate<uint32_t>(plan.slots() * channels);
  const ChunkMaxima<Accumulator<T>> chunks = {chunk_values.get(), chunk_winners.get()};
  const auto launch = [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const PackGrid<kWidth> slots = {plan.slots(), channels}, all = {plan.count, channels};
    Launch(executor, MaxOfChunksKernel<kWidth, T>, slots.blocks(), kPackThreads, slots, plan,
           values, chunks);
    Launch(executor, MaxOfSegmentsKernel<kWidth, T>, all.blocks(), kPackThreads, all, plan, values,
           chunks, empty, pooled, winners);
  };
  WithPackWidth<T>(channels, launch, values, pooled, winners);
}

}  // namespace

template <typename T>
void MaxOfRows(CudaExecutor& executor, Plan plan, const T* values, int64_t channels,
               Accumulator<T> empty, T* maxima) {
  ReduceToMaxima(executor, plan, values, channels, empty, maxima, nullptr);
}

template <typename T>
void FindWinners(CudaExecutor& executor, Plan plan, const T* values, int64_t channels,
                 uint32_t* winners) {
  ReduceToMaxima<T>(executor, plan, values, channels, 0, nullptr, winners);
}

template <typename T>
void GiveToWinners(CudaExecutor& executor, Plan plan, Plan transposed, const T* values,
                   const T* per_segment, int64_t channels, T* per_row) {
  const auto winners = executor.Allocate<uint32_t>(plan.count * channels);
  FindWinners(executor, plan, values, channels, winners.get());
  const auto launch = [&](auto width) {
    constexpr int kWidth = decltype(width)::value;
    const PackGrid<kWidth> grid = {transposed.count, channels};
    Launch(executor, GatherWinningsKernel<kWidth, T>, grid.blocks(), kPackThreads, grid, transposed,
           winners.get(), per_segment, per_row);
  };
  WithPackWidth<T>(channels, launch, per_segment, per_row);
}

VF_FOR_EACH_FEATURE_TYPE(VF_INSTANTIATE_MAXIMA, CudaExecutor)

}  // namespace voxelflow
