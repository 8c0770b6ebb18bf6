#pragma once

#include <cuda_runtime.h>

#include <numeric>

namespace cub::DeviceScan {

template <typename T>
cudaError_t ExclusiveSum(void* workspace, size_t&, const T* values, T* sums, int64_t n,
                         cudaStream_t) {
  if (workspace == nullptr) return cudaSuccess;
  return emulation::OnDevice([=] { std::exclusive_scan(values, values + n, sums, T{0}); });
}

}  // namespace cub::DeviceScan
