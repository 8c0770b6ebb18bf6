// Farthest-point sampling: each step takes the point that is farthest from all taken so far.
//
// A point's key is minus its squared distance to the nearest taken point, so that the first in the
// order of Ranked is the next to take. Taking a point can change only those that are nearer to it
// than their keys say, so a bucket is skipped if its box is farther away than its first key says.
#pragma once

#include <cstdint>

#include "tf_ops/clouds/clouds.h"
#include "tf_ops/search/ranked.h"

namespace voxelflow {

inline constexpr CloudInputs kSampledPoints = {"points", "lengths", "row_splits", "...rows"};

// The key of a point that is taken, or not finite. It comes after every other.
template <typename T>
inline constexpr T kTaken = 1;

template <typename T>
struct FarthestSampling {
  Clouds<T> clouds;
  int64_t k;
  // One for all samples, or one each. It is valid where the sample has points.
  const int64_t* starts;
  bool start_is_shared;
  int32_t* idx;

  VF_HOST_DEVICE int64_t start(int64_t sample) const {
    return starts[start_is_shared ? 0 : sample];
  }
};

template <typename T>
void SampleFarthest(CpuExecutor& executor, const FarthestSampling<T>& sampling);
template <typename T>
void SampleFarthest(CudaExecutor& executor, const FarthestSampling<T>& sampling);

VF_DECLARE_KERNEL(FarthestPointSample);

}  // namespace voxelflow
