// On the GPU a thread owns a few consecutive channels of one output row, and moves them at once.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/core/feature.h"
#include "tf_ops/segments/segments.h"

namespace voxelflow {

inline constexpr int kPackBytes = 16;

template <typename T, int kWidth>
struct alignas(Smaller<int>(sizeof(T) * kWidth, kPackBytes)) Pack {
  T lanes[kWidth];

  __device__ static Pack Load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  __device__ void Store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
};

// Calls body(width), an integral constant: a full pack where the rows allow it, else 1.
template <typename T, typename Body, typename... Arrays>
void WithPackWidth(int64_t channels, Body body, const Arrays*... arrays) {
  constexpr int kWidth = kPackBytes / sizeof(T);
  const bool aligned = ((reinterpret_cast<uintptr_t>(arrays) % kPackBytes == 0) && ...);
  if (aligned && channels % kWidth == 0) return body(std::integral_constant<int, kWidth>());
  body(std::integral_constant<int, 1>());
}

inline constexpr int kPackThreads = 256;

// The threads of a launch over `rows` rows.
template <int kWidth>
struct PackGrid {
  int64_t rows, channels;

  int64_t blocks() const { return CeilDiv(rows * (channels / kWidth), kPackThreads); }

  // False for a thread past the end.
  __device__ bool Locate(int64_t& row, int64_t& channel) const {
    const int64_t thread = GlobalThreadIndex(), packs = channels / kWidth;
    // A 64-bit division costs more than a short segment.
    row = thread < kRowLimit && packs < kRowLimit
              ? static_cast<uint32_t>(thread) / static_cast<uint32_t>(packs)
              : thread / packs;
    channel = (thread - row * packs) * kWidth;
    return row < rows;
  }
};

// What exists of a range. The plan may not have been validated.
__device__ inline PairRange Clamped(const Segments& segments, PairRange range) {
  const int64_t end = Smaller(range.end, segments.pairs);
  return {Smaller(range.begin, end), end};
}

// Calls take(pair, row, pack) for the pairs of a range that have a row, in order. `values` points
// at the thread's first channel. Several loads are in flight at once, because a long range would
// otherwise hold up the whole launch for two memory latencies a pair.
template <int kWidth, typename T, typename Take>
__device__ void ForEachPack(const Plan& plan, PairRange range, const T* __restrict__ values,
                            int64_t channels, Take take) {
  constexpr int kInFlight = 4;
#pragma unroll 1
  for (int64_t first = range.begin; first < range.end; first += kInFlight) {
    uint32_t rows[kInFlight];
    Pack<T, kWidth> packs[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      rows[i] = first + i < range.end ? plan.Row(first + i) : kNoRow;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (rows[i] < plan.row_limit) packs[i] = Pack<T, kWidth>::Load(values + rows[i] * channels);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (rows[i] < plan.row_limit) take(first + i, rows[i], packs[i]);
    }
  }
}

}  // namespace voxelflow
