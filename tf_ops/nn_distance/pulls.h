// The derivatives of squared distances to given neighbours. NnDistance and kNN share them.
#pragma once

#include <cstdint>

#include "tf_ops/clouds/clouds.h"

namespace voxelflow {

// Each row has k neighbours in the other side's sample; k may be 0. A pair is one of rows * k.
struct NeighborIndices {
  int64_t k = 0;
  // Valid: -1, or a point of the other side. Those of padding rows are never used.
  const int32_t* idx = nullptr;
};

template <typename T>
struct GradientSide : NeighborIndices {
  Clouds<T> clouds;
  const T* grad_dist;
  Point<T>* grad_xyz;

  // What a pair adds to the gradient of its row, and takes from its neighbour's.
  VF_HOST_DEVICE Point<T> Pull(int64_t row, int64_t pair, Point<T> neighbor) const {
    return (clouds.points[row] - neighbor) * (2 * grad_dist[pair]);
  }

  // The sum over a row's own pairs. `others` are the points of the other side's sample.
  VF_HOST_DEVICE Point<T> OwnPulls(int64_t row, int64_t count, const Point<T>* others) const {
    Point<T> sum = {};
    for (int64_t pair = row * count; pair < (row + 1) * count; ++pair) {
      if (idx[pair] >= 0) sum = sum + Pull(row, pair, others[idx[pair]]);
    }
    return sum;
  }
};

// Points, and the directions in which they move.
template <typename T>
struct MovingClouds {
  Clouds<T> clouds;
  const Point<T>* tangents;
};

#define VF_DECLARE_PULLS(Executor)                                                                \
  /* Validates the input `name`, which has k indices for each row of `from`. */                   \
  NeighborIndices ReadNeighborIndices(Executor&, const OpCall& call, const char* name, int64_t k, \
                                      CloudLayout from, CloudLayout to);                          \
                                                                                                  \
  template <typename T>                                                                           \
  void SumPulls(Executor&, const GradientSide<T>& a, const GradientSide<T>& b);                   \
                                                                                                  \
  /* How fast each pair's squared distance changes. */                                            \
  template <typename T>                                                                           \
  void DistanceTangents(Executor&, MovingClouds<T> from, MovingClouds<T> to, NeighborIndices,     \
                        T* rates)

VF_DECLARE_PULLS(CpuExecutor);
VF_DECLARE_PULLS(CudaExecutor);

}  // namespace voxelflow
