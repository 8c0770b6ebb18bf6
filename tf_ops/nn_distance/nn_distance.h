// For each point of two clouds, the squared distance to the nearest point of the other, and its
// index within the sample. A tie goes to the lowest index.
#pragma once

#include <cstdint>

#include "tf_ops/clouds/clouds.h"

namespace voxelflow {

inline constexpr CloudInputs kClouds1 = {"xyz1", "lengths1", "row_splits1", "...rows1"};
inline constexpr CloudInputs kClouds2 = {"xyz2", "lengths2", "row_splits2", "...rows2"};
// NnDistance and NnDistanceGrad have only the points.
inline constexpr CloudInputs kDenseClouds1 = {"xyz1", nullptr, nullptr, "...rows1"};
inline constexpr CloudInputs kDenseClouds2 = {"xyz2", nullptr, nullptr, "...rows2"};

template <typename T>
struct NearestSide {
  Clouds<T> clouds;
  T* dist;
  int32_t* idx;

  VF_HOST_DEVICE void Set(int64_t row, T distance, int32_t index) const {
    dist[row] = distance;
    idx[row] = index;
  }

  VF_HOST_DEVICE void SetUnmatched(int64_t row, bool is_padding) const {
    Set(row, is_padding ? 0 : IsFinite(clouds.points[row]) ? kInfinity<T> : kNan<T>, -1);
  }
};

template <typename T>
void FindNearest(CpuExecutor& executor, const NearestSide<T>& a, const NearestSide<T>& b);
template <typename T>
void FindNearest(CudaExecutor& executor, const NearestSide<T>& a, const NearestSide<T>& b);

VF_DECLARE_KERNEL(DenseNnDistance);
VF_DECLARE_KERNEL(DenseNnDistanceGrad);
VF_DECLARE_KERNEL(NnDistance);
VF_DECLARE_KERNEL(NnDistanceGrad);
VF_DECLARE_KERNEL(NnDistanceGradGrad);

}  // namespace voxelflow
