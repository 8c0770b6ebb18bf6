#include "tf_ops/bev/transpose.h"
#include "tf_ops/core/cuda_launch.h"

namespace voxelflow {
namespace {

constexpr int kSide = kWarpSize, kWarps = 8;

// A block turns one square in shared memory, so that both its reads and its writes coalesce.
template <typename U>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    TransposeKernel(Matrices shape, unsigned down, unsigned across, const U* from, U* to) {
  __shared__ U square[kSide][kSide + 1];
  const int64_t first = blockIdx.x / (down * across) * shape.rows * shape.columns;
  const int64_t row = blockIdx.x / across % down * kSide, column = blockIdx.x % across * kSide;
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  for (int i = warp; i < kSide; i += kWarps) {
    if (row + i < shape.rows && column + lane < shape.columns) {
      square[i][lane] = from[first + (row + i) * shape.columns + column + lane];
    }
  }
  __syncthreads();
  for (int i = warp; i < kSide; i += kWarps) {
    if (row + lane < shape.rows && column + i < shape.columns) {
      to[first + (column + i) * shape.rows + row + lane] = square[lane][i];
    }
  }
}

}  // namespace

void Transpose(CudaExecutor& executor, Matrices shape, const void* from, void* to) {
  const unsigned down = CeilDiv(shape.rows, kSide), across = CeilDiv(shape.columns, kSide);
  WithElementBits(shape.element_bytes, [&](auto bits) {
    using U = decltype(bits);
    Launch(executor, TransposeKernel<U>, shape.count * down * across, kWarps * kWarpSize, shape,
           down, across, static_cast<const U*>(from), static_cast<U*>(to));
  });
}

}  // namespace voxelflow
