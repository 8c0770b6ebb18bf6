// The pairs of voxels that a window joins, grouped by the window's offsets (z fastest).
//
// A voxel's rank is its place in its grid sorted by (batch, x, y, z). A window's offset keeps that
// order, so within one offset both lists of ranks strictly ascend: the pairs of a range of ranks
// are found by binary search, and swapping the two sides gives the transpose.
//
//   input          shape         holds
//   offset_splits  [K+1] int64   offset k has the pairs from offset_splits[k] to offset_splits[k+1]
//   input_ranks    [P] uint32
//   output_ranks   [P] uint32
//   input_order    [N] uint32    the row of each rank; empty where the rows are sorted
//   output_order   [M] uint32    likewise
//
// Maps are unsigned because TensorFlow keeps int32 tensors in host memory on a GPU.
#pragma once

#include <cstdint>

#include "tf_ops/core/op_call.h"
#include "tf_ops/core/scalar.h"

namespace voxelflow {

inline constexpr int64_t kMaxKernelOffsets = 4096;

struct KernelMapSide {
  int64_t rows;
  const uint32_t* ranks;
  // Null where the rows are sorted.
  const uint32_t* order;

  VF_HOST_DEVICE int64_t RowOfRank(int64_t rank) const { return order ? order[rank] : rank; }
};

struct KernelMap {
  int64_t offsets, pairs;
  const int64_t* offset_splits;
  KernelMapSide input, output;

  KernelMap Transposed() const { return {offsets, pairs, offset_splits, output, input}; }

  VF_HOST_DEVICE bool HasBadSplit(int64_t offset) const {
    return offset_splits[0] != 0 || offset_splits[offsets] != pairs ||
           offset_splits[offset] > offset_splits[offset + 1];
  }

  // The first pair of `offset` whose output has this rank or a higher one.
  VF_HOST_DEVICE int64_t FirstPairFrom(int64_t offset, int64_t output_rank) const {
    const int64_t begin = offset_splits[offset];
    return begin + FirstWhere(offset_splits[offset + 1] - begin,
                              [&](int64_t i) { return output.ranks[begin + i] >= output_rank; });
  }
};

// Checks the five inputs above, and binds "K" and "P".
void CheckKernelMap(ShapeCheck& shapes);

// Validates their contents against the row counts of the two grids. The GPU is waited for once,
// or if the map is `trusted`, not at all: it must then be read as a ClampedMap.
KernelMap ReadKernelMap(CpuExecutor& executor, const OpCall& call, int64_t input_rows,
                        int64_t output_rows, bool trusted = false);
KernelMap ReadKernelMap(CudaExecutor& executor, const OpCall& call, int64_t input_rows,
                        int64_t output_rows, bool trusted = false);

// Whether a map passes ReadKernelMap's checks: quicker than they are, but silent on the cause.
bool IsValid(CpuExecutor& executor, const KernelMap& map);

}  // namespace voxelflow

// The five inputs, for REGISTER_OP.
#define VF_KERNEL_MAP_INPUTS         \
  Input("offset_splits: int64")      \
      .Input("input_ranks: uint32")  \
      .Input("output_ranks: uint32") \
      .Input("input_order: uint32")  \
      .Input("output_order: uint32")
