// A CUDA block's tile of a matrix product whose factors are gathered from rows in global memory.
#pragma once

#include "tf_ops/convolution/fragments.h"

namespace voxelflow {

inline constexpr int kProductWarps = 4, kProductThreads = kProductWarps * kWarpSize;

// What a thread moves at once.
struct alignas(16) ChunkBits {
  uint32_t words[4];
};

template <typename T>
inline constexpr int kChunkSize = sizeof(ChunkBits) / sizeof(T);

template <typename T>
int64_t WholeChunks(int64_t size) {
  return CeilDiv(size, kChunkSize<T>) * kChunkSize<T>;
}

// Features whose groups are whole, aligned chunks.
template <typename T>
struct ChunkedRows {
  const T* values;
  int64_t groups, width;

  // Null past the group's end.
  __device__ const T* At(int64_t row, int64_t group, int64_t column) const {
    return column < width ? values + (row * groups + group) * width + column : nullptr;
  }
};

// Pads a copy with zeros, in `memory`, unless the features will do as they are.
template <typename T>
ChunkedRows<T> InChunks(CudaExecutor& executor, const T* values, int64_t rows, int64_t groups,
                        int64_t width, Scratch<T>& memory) {
  const int64_t padded = WholeChunks<T>(width);
  if (padded == width && reinterpret_cast<uintptr_t>(values) % sizeof(ChunkBits) == 0) {
    return {values, groups, width};
  }
  memory = executor.Allocate<T>(rows * groups * padded);
  T* const copy = memory.get();
  executor.ForEach(rows * groups * padded, [=] VF_HOST_DEVICE(int64_t i) {
    copy[i] = i % padded < width ? values[i / padded * width + i % padded] : T{};
  });
  return {copy, groups, padded};
}

template <typename T, int kRows, int kColumns>
struct alignas(32) SharedTile {
  // The padding spreads a column over the banks, and keeps the rows aligned for WMMA.
  static constexpr int kStride = kColumns + 32 / sizeof(T);
  static constexpr int kChunksARow = kColumns / kChunkSize<T>;
  static constexpr int kRowsATurn = kProductThreads / kChunksARow, kTurns = kRows / kRowsATurn;
  static_assert(kProductThreads % kChunksARow == 0 && kRows % kRowsATurn == 0);

  // A thread's share, on its way from global memory.
  struct Share {
    ChunkBits chunks[kTurns];
  };

  __device__ static int Row(int turn) { return turn * kRowsATurn + threadIdx.x / kChunksARow; }
  __device__ static int Column() { return threadIdx.x % kChunksARow * kChunkSize<T>; }

  // address(row, column) is where a chunk of the tile comes from, or null for zeros.
  template <typename Address>
  __device__ static void Fetch(Share& share, Address address) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const T* const from = address(Row(turn), Column());
      share.chunks[turn] = {};
      if (from) share.chunks[turn] = *reinterpret_cast<const ChunkBits*>(from);
    }
  }

  __device__ void Put(const Share& share) {
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      *reinterpret_cast<ChunkBits*>(values + Row(turn) * kStride + Column()) = share.chunks[turn];
    }
  }

  T values[kRows * kStride];
};

// Sums of kRows x kColumns, in steps of kDepth terms. With kTransposed the left factor's tile is
// [depth, rows], and the warps form a square; otherwise each has a strip of rows.
template <typename T, bool kWantsTensorCores, bool kTransposed, int kRows, int kColumns, int kDepth>
class BlockProduct {
 public:
  using LeftTile = SharedTile<T, kTransposed ? kDepth : kRows, kTransposed ? kRows : kDepth>;
  using RightTile = SharedTile<T, kDepth, kColumns>;

  struct Shared {
    LeftTile left;
    RightTile right;
    alignas(32) Accumulator<T> squares[kProductWarps][kFragmentSide * kFragmentSide];
  };

  __device__ explicit BlockProduct(Shared& shared) : shared_(shared) {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) F::Clear(sums_[i]);
  }

  // Starts to read a step's factors; see SharedTile::Fetch.
  template <typename LeftAddress, typename RightAddress>
  __device__ void Fetch(LeftAddress left, RightAddress right) {
    LeftTile::Fetch(left_, left);
    RightTile::Fetch(right_, right);
  }

  // Shows the fetched step to the block. The next may be fetched while this one is multiplied.
  __device__ void Publish() {
    __syncthreads();
    shared_.left.Put(left_);
    shared_.right.Put(right_);
    __syncthreads();
  }

  __device__ void Multiply() {
    constexpr int kRowStride = kTransposed ? 1 : LeftTile::kStride;
    constexpr int kDepthStride = kTransposed ? LeftTile::kStride : 1;
    const T* const lefts = shared_.left.values + FirstRow() * kRowStride;
    const T* const rights = shared_.right.values + FirstColumn();
#pragma unroll 2
    for (int k = 0; k < kDepth; k += F::kDepth) {
      typename F::Left left[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        F::Load(left[i], lefts + i * kFragmentSide * kRowStride + k * kDepthStride,
                LeftTile::kStride);
      }
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        typename F::Right right;
        F::Load(right, rights + k * RightTile::kStride + j * kFragmentSide, RightTile::kStride);
#pragma unroll
        for (int i = 0; i < kDown; ++i) F::MulAdd(left[i], right, sums_[i * kAcross + j]);
      }
    }
  }

  // Calls take(row, column, sum) for the whole tile, with neighbouring lanes along a row.
  template <typename Take>
  __device__ void Drain(Take take) const {
    Accumulator<T>* const square = shared_.squares[Warp()];
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      F::Store(sums_[i], square);
      __syncwarp();
#pragma unroll 1
      for (int at = threadIdx.x % kWarpSize; at < kFragmentSide * kFragmentSide; at += kWarpSize) {
        take(FirstRow() + i / kAcross * kFragmentSide + at / kFragmentSide,
             FirstColumn() + i % kAcross * kFragmentSide + at % kFragmentSide, square[at]);
      }
      __syncwarp();
    }
  }

 private:
  using F = Fragments<T, kWantsTensorCores, kTransposed>;
  static constexpr int kWarpsAcross = kTransposed ? 2 : 1;
  // A warp's fragments.
  static constexpr int kDown = kRows * kWarpsAcross / kProductWarps / kFragmentSide;
  static constexpr int kAcross = kColumns / kWarpsAcross / kFragmentSide;

  __device__ static int Warp() { return threadIdx.x / kWarpSize; }
  __device__ static int FirstRow() { return Warp() / kWarpsAcross * kDown * kFragmentSide; }
  __device__ static int FirstColumn() { return Warp() % kWarpsAcross * kAcross * kFragmentSide; }

  Shared& shared_;
  typename F::Sums sums_[kDown * kAcross];
  typename LeftTile::Share left_;
  typename RightTile::Share right_;
};

}  // namespace voxelflow
