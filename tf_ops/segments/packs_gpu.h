// On the GPU a thread owns a few consecutive channels of one output row, and moves them at once.
#pragma once

#include <cstdint>
#include <type_traits>

#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/core/feature.h"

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

}  // namespace voxelflow
