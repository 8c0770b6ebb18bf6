// A grid in sorted order. An op takes two inputs for it:
//
//   indices  [M,4] int32   batch, x, y, z; no row twice
//   order    [M] uint32    the row of each rank; empty where the rows are sorted
#pragma once

#include <cstdint>

#include "tf_ops/core/op_call.h"
#include "tf_ops/core/scratch.h"
#include "tf_ops/voxels/voxel.h"

namespace voxelflow {

struct GridInputs {
  const char* indices;
  const char* order;
  // The shape function's name for M.
  const char* rows;
};

struct SortedVoxels {
  int64_t rows;
  const Voxel* voxels;
  // Null where the rows are sorted.
  const uint32_t* order;

  VF_HOST_DEVICE int64_t RowOfRank(int64_t rank) const { return order ? order[rank] : rank; }
  VF_HOST_DEVICE Voxel AtRank(int64_t rank) const { return voxels[RowOfRank(rank)]; }
};

// Finds voxels by their keys. It is a view, for kernels to capture.
struct GridIndex : SortedVoxels {
  KeySpace space;
  // By rank, so ascending.
  const uint64_t* keys;

  // The lowest rank whose key is at least `key`.
  VF_HOST_DEVICE int64_t LowerBound(uint64_t key) const {
    if (rows == 0) return 0;
    const uint64_t* base = keys;
    for (int64_t n = rows; n > 1; n -= n / 2) base += base[n / 2 - 1] < key ? n / 2 : 0;
    return base - keys + (*base < key ? 1 : 0);
  }

  // The row of a Voxel or of four int64_t, or -1.
  template <typename Cell>
  VF_HOST_DEVICE int64_t Find(const Cell& cell) const {
    if (!space.Contains(cell)) return -1;
    const uint64_t key = space.KeyOf(cell);
    const int64_t rank = LowerBound(key);
    return rank < rows && keys[rank] == key ? RowOfRank(rank) : -1;
  }
};

struct SortedGrid : SortedVoxels {
  VoxelBounds bounds;
};

struct IndexedGrid {
  GridIndex index;
  Scratch<uint64_t> memory;
};

inline const Voxel* InputVoxels(const OpCall& call, std::string_view name) {
  return reinterpret_cast<const Voxel*>(call.input<int32_t>(name));
}

inline Voxel* OutputVoxels(OpCall& call, std::string_view name, int64_t rows) {
  return reinterpret_cast<Voxel*>(call.output<int32_t>(name, {rows}));
}

void CheckGrid(ShapeCheck& shapes, const GridInputs& inputs);

// Validates a grid's contents, with one wait for the device.
SortedGrid ReadGrid(CpuExecutor& executor, const OpCall& call, const GridInputs& inputs);
SortedGrid ReadGrid(CudaExecutor& executor, const OpCall& call, const GridInputs& inputs);

IndexedGrid IndexGrid(CpuExecutor& executor, const SortedGrid& grid);
IndexedGrid IndexGrid(CudaExecutor& executor, const SortedGrid& grid);

}  // namespace voxelflow
