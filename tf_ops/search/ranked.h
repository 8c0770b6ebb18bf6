// The order in which every search prefers points.
#pragma once

#include <cstdint>

#include "tf_ops/core/scalar.h"

namespace voxelflow {

// Comes after the index of every point.
inline constexpr int32_t kNoIndex = INT32_MAX;

// A point by its key, which is usually a distance. A tie goes to the lowest index, and a key of NaN
// comes before nothing.
template <typename T>
struct Ranked {
  T key;
  int32_t index;

  VF_HOST_DEVICE bool operator<(const Ranked& other) const {
    return key < other.key || (key == other.key && index < other.index);
  }

  // As ops give it.
  VF_HOST_DEVICE int32_t IndexOrMissing() const { return index == kNoIndex ? -1 : index; }
};

}  // namespace voxelflow
