// Kernel launches, for sources that are compiled for CUDA.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "tf_ops/core/cuda_executor.h"
#include "tf_ops/core/error.h"
#include "tf_ops/core/scalar.h"

namespace voxelflow {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffu;

inline void CheckCuda(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return;
  // Otherwise CUB would find this error after its next launch on this thread.
  cudaGetLastError();
  throw Error(ErrorCode::kInternal, "CUDA failed to ", action, ": ", cudaGetErrorString(error));
}

inline cudaStream_t StreamOf(const CudaExecutor& executor) {
  return static_cast<cudaStream_t>(executor.stream());
}

// Launches a one-dimensional grid. No blocks is no launch.
template <typename... Parameters, typename... Arguments>
void Launch(CudaExecutor& executor, void (*kernel)(Parameters...), int64_t blocks, int threads,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  Require(blocks < kRowLimit, "the input is too large for one CUDA launch: ", blocks, " blocks");
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(threads);
  config.stream = StreamOf(executor);
  CheckCuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

__device__ inline int64_t GlobalThreadIndex() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// Combines one value a lane in a fixed order, and gives every lane the result.
template <typename T, typename Combine>
__device__ T WarpReduce(T value, Combine combine) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

template <typename T>
__device__ T WarpSum(T value) {
  return WarpReduce(value, [](T a, T b) { return a + b; });
}

template <typename T>
__device__ T WarpMin(T value) {
  return WarpReduce(value, [](T a, T b) { return Smaller(a, b); });
}

template <typename T>
__device__ T WarpMax(T value) {
  return WarpReduce(value, [](T a, T b) { return Larger(a, b); });
}

template <typename Body>
__global__ void ForEachKernel(int64_t n, Body body) {
  if (GlobalThreadIndex() < n) body(GlobalThreadIndex());
}

template <typename Predicate>
__global__ void FindFirstKernel(int64_t n, Predicate holds, unsigned long long* first) {
  const int64_t i = GlobalThreadIndex();
  if (i < n && holds(i)) atomicMin(first, static_cast<unsigned long long>(i));
}

inline constexpr int kForEachThreads = 256;

template <typename Body>
void CudaExecutor::ForEach(int64_t n, Body body, int64_t) {
  Launch(*this, ForEachKernel<Body>, CeilDiv(n, kForEachThreads), kForEachThreads, n, body);
}

template <typename Predicate>
int64_t CudaExecutor::FindFirst(int64_t n, Predicate holds) {
  if (n == 0) return 0;
  const auto first = Allocate<unsigned long long>(1);
  CheckCuda(cudaMemsetAsync(first.get(), 0xff, sizeof(unsigned long long), StreamOf(*this)),
            "set memory");
  Launch(*this, FindFirstKernel<Predicate>, CeilDiv(n, kForEachThreads), kForEachThreads, n, holds,
         first.get());
  return Smaller<unsigned long long>(Read(first.get()), n);
}

}  // namespace voxelflow
