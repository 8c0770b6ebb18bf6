// The sum or mean of one value a point over each sample, and its transpose. TensorFlow's own
// reductions add in an order that depends on the thread count.
#pragma once

#include "tf_ops/clouds/clouds.h"

namespace voxelflow {

inline constexpr CloudInputs kPointValues = {"values", "lengths", "row_splits", "...rows", 0};

// An empty sample's mean is 0.
VF_HOST_DEVICE inline double Divisor(const CloudLayout& layout, int64_t sample, bool mean) {
  return mean ? Larger<int64_t>(layout.size(sample), 1) : 1;
}

template <typename T>
void SumSamples(CpuExecutor& executor, CloudLayout layout, const T* values, bool mean, T* sums);
template <typename T>
void SumSamples(CudaExecutor& executor, CloudLayout layout, const T* values, bool mean, T* sums);

VF_DECLARE_KERNEL(CloudSum);
VF_DECLARE_KERNEL(CloudSumGrad);

}  // namespace voxelflow
