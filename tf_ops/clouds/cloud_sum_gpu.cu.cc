#include "tf_ops/clouds/cloud_sum.h"
#include "tf_ops/core/cuda_launch.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 512;

// One block a sample.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    SumSamplesKernel(CloudLayout layout, const T* values, bool mean, T* sums) {
  __shared__ double warp_sums[kThreads / kWarpSize];
  const int64_t sample = blockIdx.x, size = layout.size(sample);
  values += layout.begin(sample);
  double sum = 0;
  for (int64_t i = threadIdx.x; i < size; i += kThreads) sum += values[i];
  sum = WarpSum(sum);
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int warp = 1; warp < kThreads / kWarpSize; ++warp) sum += warp_sums[warp];
  sums[sample] = sum / Divisor(layout, sample, mean);
}

}  // namespace

template <typename T>
void SumSamples(CudaExecutor& executor, CloudLayout layout, const T* values, bool mean, T* sums) {
  Launch(executor, SumSamplesKernel<T>, layout.batch, kThreads, layout, values, mean, sums);
}

template void SumSamples(CudaExecutor&, CloudLayout, const float*, bool, float*);
template void SumSamples(CudaExecutor&, CloudLayout, const double*, bool, double*);

}  // namespace voxelflow
