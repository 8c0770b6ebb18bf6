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

// Above every key, since a grid has under 2^63 cells.
inline constexpr uint64_t kNoKey = ~uint64_t{0};

inline constexpr int kSearchesInStep = 8;

// Finds voxels by their keys. It is a view, for kernels to capture.
struct GridIndex : SortedVoxels {
  KeySpace space;
  // By rank, so ascending.
  const uint64_t* keys;
  // The keys with one value of `key >> shift` form a bucket, and a search looks at only one.
  const uint32_t* bucket_starts;
  uint64_t last_bucket;
  int shift;

  VF_HOST_DEVICE const uint32_t* BucketOf(uint64_t key) const {
    return bucket_starts + Smaller(key >> shift, last_bucket);
  }

  // The lowest rank whose key is at least `key`.
  VF_HOST_DEVICE int64_t LowerBound(uint64_t key) const {
    const uint32_t* bucket = BucketOf(key);
    if (bucket[0] == bucket[1]) return bucket[0];
    const uint64_t* base = keys + bucket[0];
    for (int64_t n = bucket[1] - bucket[0]; n > 1; n -= n / 2)
      base += base[n / 2 - 1] < key ? n / 2 : 0;
    return base - keys + (*base < key ? 1 : 0);
  }

  // For each key, the lowest rank whose key is no less, or the last rank. The grid is not empty.
  // The searches run in step, which hides the latency of their loads.
  template <int kCount>
  VF_HOST_DEVICE void Search(const uint64_t (&wanted)[kCount], int64_t (&ranks)[kCount]) const {
    int64_t n = 0;
    for (int i = 0; i < kCount; ++i) {
      const uint32_t* bucket = BucketOf(wanted[i]);
      ranks[i] = bucket[0];
      n = Larger<int64_t>(n, bucket[1] - bucket[0]);
    }
    // Every range is as long as the longest bucket, and holds the key after its own bucket too.
    n = Smaller(n + 1, rows);
    for (int i = 0; i < kCount; ++i) ranks[i] = Smaller(ranks[i], rows - n);
    for (; n > 1; n -= n / 2) {
      const uint64_t* const probes = keys + n / 2 - 1;
      for (int i = 0; i < kCount; ++i) ranks[i] += -(probes[ranks[i]] < wanted[i]) & n / 2;
    }
  }

  // The row at `rank` if it has this key, else the bits of -1. A branch would be unpredictable.
  VF_HOST_DEVICE uint32_t RowIf(int64_t rank, uint64_t key) const {
    return static_cast<uint32_t>(RowOfRank(rank)) | -uint32_t{keys[rank] != key};
  }

  // Writes the rows of kSearchesInStep items from `first` on, of `count` in all, or the bits of -1.
  // key_of(item) gives kNoKey for an item outside the space.
  template <typename KeyOf>
  VF_HOST_DEVICE void FindInStep(int64_t first, int64_t count, KeyOf key_of,
                                 uint32_t* found) const {
    uint64_t wanted[kSearchesInStep];
    int64_t ranks[kSearchesInStep];
    for (int i = 0; i < kSearchesInStep; ++i)
      wanted[i] = first + i < count ? key_of(first + i) : kNoKey;
    if (rows > 0) Search(wanted, ranks);
    for (int i = 0; i < kSearchesInStep && first + i < count; ++i) {
      found[first + i] = rows > 0 ? RowIf(ranks[i], wanted[i]) : ~0u;
    }
  }
};

struct SortedGrid : SortedVoxels {
  VoxelBounds bounds;
};

struct IndexedGrid {
  GridIndex index;
  Scratch<uint64_t> key_memory;
  Scratch<uint32_t> bucket_memory;
};

inline const Voxel* InputVoxels(const OpCall& call, std::string_view name) {
  return reinterpret_cast<const Voxel*>(call.input<int32_t>(name));
}

inline Voxel* OutputVoxels(OpCall& call, std::string_view name, int64_t rows) {
  return reinterpret_cast<Voxel*>(call.output<int32_t>(name, {rows}));
}

void CheckGrid(ShapeCheck& shapes, const GridInputs& inputs);

// Finds the bounds, and counts the ranks that are not above the one before. It rejects a rank whose
// row does not exist.
Survey SurveyVoxels(CpuExecutor& executor, SortedVoxels grid);
Survey SurveyVoxels(CudaExecutor& executor, SortedVoxels grid);

// Validates a grid's contents, with one wait for the device.
SortedGrid ReadGrid(CpuExecutor& executor, const OpCall& call, const GridInputs& inputs);
SortedGrid ReadGrid(CudaExecutor& executor, const OpCall& call, const GridInputs& inputs);

IndexedGrid IndexGrid(CpuExecutor& executor, const SortedGrid& grid);
IndexedGrid IndexGrid(CudaExecutor& executor, const SortedGrid& grid);

}  // namespace voxelflow
