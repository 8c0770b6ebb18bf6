// How the CPU schedules cut a map's pairs into tasks.
#pragma once

#include <cstdint>
#include <vector>

#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/kernel_map/kernel_map.h"

namespace voxelflow {

// One thread, if a convolution over `map` ends sooner than another would wake.
CpuExecutor ThreadsFor(const CpuExecutor& executor, const KernelMap& map,
                       int64_t weights_an_offset);

// Where the rows of one side of the pairs lie.
struct Rows {
  const void* first;
  int64_t row_bytes;
  KernelMapSide side;

  const char* At(int64_t pair) const {
    return static_cast<const char*>(first) + side.RowOfRank(side.ranks[pair]) * row_bytes;
  }
};

// Tiles of consecutive output ranks, whose sums fit the second-level cache.
class Tiling {
 public:
  // Each tile makes `tasks_a_tile` tasks, which hold `row_bytes` of sums for each row.
  Tiling(CpuExecutor& executor, const KernelMap& map, int64_t row_bytes, int64_t tasks_a_tile);

  int64_t rows() const { return rows_; }
  int64_t count() const { return count_; }
  int64_t FirstRank(int64_t tile) const { return tile * rows_; }
  int64_t Rows(int64_t tile) const { return Smaller(rows_, map_.output.rows - FirstRank(tile)); }

  // Finds an offset's pairs in each tile, and tells if it has any. Threads may share the offsets.
  bool Cut(int64_t offset) const;

  int64_t FirstPair(int64_t offset, int64_t tile) const {
    return first_pairs_.get()[offset * (count_ + 1) + tile];
  }
  int64_t Pairs(int64_t offset, int64_t tile) const {
    return FirstPair(offset, tile + 1) - FirstPair(offset, tile);
  }

 private:
  KernelMap map_;
  int64_t rows_, count_;
  Scratch<int64_t> first_pairs_;
};

// Consecutive pairs of one offset, whose outer products are summed on their own.
struct Piece {
  int64_t offset, begin, end;
  // Its place among the partial sums, or -1 if it is the whole offset.
  int64_t slot;
};

// Pieces depend on nothing but the map and the kernel's size, so that sums are reproducible.
struct Pieces {
  Pieces(const KernelMap& map, int64_t weights_an_offset);

  // Ordered by their rows, so that neighbours find each other's in cache.
  std::vector<Piece> all;
  // Offset k has the slots from first_slots[k] to first_slots[k + 1].
  std::vector<int64_t> first_slots;
};

}  // namespace voxelflow
