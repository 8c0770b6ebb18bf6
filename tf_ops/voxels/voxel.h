// Voxel coordinates, and the keys that sort them by (batch, x, y, z).
#pragma once

#include <cstdint>
#include <ostream>

#include "tf_ops/core/error.h"
#include "tf_ops/core/scalar.h"

namespace voxelflow {

inline constexpr int64_t kCoordinateLimit = int64_t{1} << 30;

// For b > 0.
VF_HOST_DEVICE constexpr int64_t FloorDiv(int64_t a, int64_t b) {
  return a / b - (a % b < 0 ? 1 : 0);
}

// A row of int32 `[M,4]` indices: batch, x, y, z.
struct Voxel {
  int32_t at[4];

  VF_HOST_DEVICE int32_t& operator[](int column) { return at[column]; }
  VF_HOST_DEVICE int32_t operator[](int column) const { return at[column]; }

  // Two columns as one number that sorts as they do.
  VF_HOST_DEVICE int64_t Pair(int column) const {
    return at[column] * (int64_t{1} << 32) + (at[column + 1] - int64_t{INT32_MIN});
  }
  VF_HOST_DEVICE bool operator==(const Voxel& other) const {
    return (Pair(0) == other.Pair(0)) & (Pair(2) == other.Pair(2));
  }
  VF_HOST_DEVICE bool operator<(const Voxel& other) const {
    return (Pair(0) < other.Pair(0)) | ((Pair(0) == other.Pair(0)) & (Pair(2) < other.Pair(2)));
  }
};

inline std::ostream& operator<<(std::ostream& text, const Voxel& voxel) {
  return text << "(" << voxel[0] << ", " << voxel[1] << ", " << voxel[2] << ", " << voxel[3] << ")";
}

// The lowest and the highest value of each column.
struct VoxelBounds {
  Voxel low, high;

  VF_HOST_DEVICE static VoxelBounds Empty() {
    return {{INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX},
            {INT32_MIN, INT32_MIN, INT32_MIN, INT32_MIN}};
  }

  VF_HOST_DEVICE bool is_empty() const { return low[0] > high[0]; }

  VF_HOST_DEVICE void Add(const Voxel& voxel) { Merge({voxel, voxel}); }

  VF_HOST_DEVICE void Merge(const VoxelBounds& other) {
    for (int column = 0; column < 4; ++column) {
      low[column] = Smaller(low[column], other.low[column]);
      high[column] = Larger(high[column], other.high[column]);
    }
  }
};

// What one pass over some rows finds out, so that the host waits for the device only once.
struct Survey {
  VoxelBounds bounds;
  // The first row that must be refused, or INT32_MAX.
  int32_t first_bad;
  // The pass decides what these two mean.
  int32_t count, largest;

  VF_HOST_DEVICE static Survey Empty() { return {VoxelBounds::Empty(), INT32_MAX, 0, -1}; }

  bool is_good() const { return first_bad == INT32_MAX; }

  VF_HOST_DEVICE void Reject(int64_t row) {
    first_bad = Smaller(first_bad, static_cast<int32_t>(row));
  }

  VF_HOST_DEVICE void Merge(const Survey& other) {
    bounds.Merge(other.bounds);
    Reject(other.first_bad);
    count += other.count;
    largest = Larger(largest, other.largest);
  }
};

// A box whose cells are numbered in sorted order. A key is a cell's number, so equal keys mean
// equal voxels.
struct KeySpace {
  int64_t low[4], size[4];

  // Refuses bounds past the limits, in the name of the tensor that has them.
  static KeySpace Of(const VoxelBounds& bounds, const char* name);

  // The number of cells, or 0 if that is 2^63 or more.
  uint64_t cells() const;

  template <typename Cell>
  VF_HOST_DEVICE bool Contains(const Cell& cell) const {
    bool inside = true;
    for (int column = 0; column < 4; ++column) {
      inside &=
          static_cast<uint64_t>(cell[column] - low[column]) < static_cast<uint64_t>(size[column]);
    }
    return inside;
  }

  // `cell` is a Voxel or four int64_t.
  template <typename Cell>
  VF_HOST_DEVICE uint64_t KeyOf(const Cell& cell) const {
    uint64_t key = 0;
    for (int column = 0; column < 4; ++column) {
      key = key * size[column] + static_cast<uint64_t>(cell[column] - low[column]);
    }
    return key;
  }

  // Dividing a 32-bit Key is quicker.
  template <typename Key>
  VF_HOST_DEVICE Voxel VoxelOf(Key key) const {
    Voxel voxel;
    for (int column = 3; column > 0; --column) {
      const Key cells = static_cast<Key>(size[column]);
      voxel[column] = static_cast<int32_t>(low[column] + static_cast<int64_t>(key % cells));
      key /= cells;
    }
    voxel[0] = static_cast<int32_t>(low[0] + static_cast<int64_t>(key));
    return voxel;
  }
};

}  // namespace voxelflow
