// Reads a kernel map that may not have been validated. A corrupt one gives meaningless rows, but
// none that is out of bounds.
#pragma once

#include "tf_ops/kernel_map/kernel_map.h"

namespace voxelflow {

class ClampedSide {
 public:
  explicit ClampedSide(const KernelMapSide& side) : side_(side) {}

  VF_HOST_DEVICE int64_t rows() const { return side_.rows; }
  VF_HOST_DEVICE int64_t RankOfPair(int64_t pair) const { return Clamp(side_.ranks[pair]); }
  VF_HOST_DEVICE int64_t RowOfRank(int64_t rank) const { return Clamp(side_.RowOfRank(rank)); }
  VF_HOST_DEVICE int64_t RowOfPair(int64_t pair) const { return RowOfRank(RankOfPair(pair)); }

 private:
  VF_HOST_DEVICE uint32_t Clamp(uint32_t row) const { return Smaller<uint32_t>(row, rows() - 1); }

  KernelMapSide side_;
};

class ClampedMap {
 public:
  explicit ClampedMap(const KernelMap& map)
      : offsets(map.offsets),
        pairs(map.pairs),
        input(map.input),
        output(map.output),
        splits_(map.offset_splits) {}

  // The first pair of an offset.
  VF_HOST_DEVICE int64_t Split(int64_t offset) const {
    return Smaller<uint64_t>(splits_[Smaller(offset, offsets)], pairs);
  }

  int64_t offsets, pairs;
  ClampedSide input, output;

 private:
  const int64_t* splits_;
};

}  // namespace voxelflow
