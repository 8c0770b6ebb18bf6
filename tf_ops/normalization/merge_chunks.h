// Adds up each sample's chunks, channel by channel, in float64.
#pragma once

#include "tf_ops/core/executor.h"
#include "tf_ops/normalization/row_chunks.h"

namespace voxelflow {

struct Totals {
  double terms, products;
};

template <typename Part>
VF_HOST_DEVICE Totals AddChunks(const RowChunks& chunks, int64_t slot, int64_t nth, int step,
                                const Part& part) {
  const int64_t sample = slot / chunks.channels, channel = slot % chunks.channels;
  const int64_t count = CeilDiv(chunks.size(sample), chunks.chunk_rows);
  const int64_t first = chunks.first(sample) * chunks.channels + channel;
  Totals totals = {0, 0};
  for (; nth < count; nth += step) {
    const Chunk chunk = chunks.Of(sample, nth);
    const Totals next = part(first + nth * chunks.channels, first, chunk.end - chunk.begin);
    totals = {totals.terms + next.terms, totals.products + next.products};
  }
  return totals;
}

#ifdef VOXELFLOW_DEVICE_CUDA

// One warp for each element of `totals`, where samples have several chunks.
template <typename Part>
__global__ void MergeChunksKernel(RowChunks chunks, Part part, Totals* totals) {
  const int64_t slot = GlobalThreadIndex() / kWarpSize;
  if (slot >= chunks.samples * chunks.channels) return;
  const Totals mine = AddChunks(chunks, slot, threadIdx.x % kWarpSize, kWarpSize, part);
  const Totals all = {WarpSum(mine.terms), WarpSum(mine.products)};
  if (threadIdx.x % kWarpSize == 0) totals[slot] = all;
}

#endif

// The [B,C] sums of part(index, first, rows). `index` is a chunk's place in a [chunks,C] array,
// `first` that of the sample's first chunk, and `rows` the chunk's size.
template <typename Part>
Scratch<Totals> MergeChunks(Executor& executor, const RowChunks chunks, Part part) {
  const int64_t slots = chunks.samples * chunks.channels;
  auto memory = executor.Allocate<Totals>(slots);
  Totals* const totals = memory.get();
#ifdef VOXELFLOW_DEVICE_CUDA
  if (chunks.rows > chunks.chunk_rows * chunks.samples) {
    Launch(executor, MergeChunksKernel<Part>, CeilDiv(slots, kForEachThreads / kWarpSize),
           kForEachThreads, chunks, part, totals);
    return memory;
  }
#endif
  constexpr int64_t kChunksPerTask = 8192;
  executor.ForEach(
      slots,
      [=] VF_HOST_DEVICE(int64_t slot) { totals[slot] = AddChunks(chunks, slot, 0, 1, part); },
      16 + kChunksPerTask * chunks.samples / (chunks.count() + 1));
  return memory;
}

}  // namespace voxelflow
