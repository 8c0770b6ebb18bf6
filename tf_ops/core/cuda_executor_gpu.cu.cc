// The only source that includes CUB, which is slow to compile.
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "tf_ops/core/cuda_launch.h"

namespace voxelflow {
namespace {

// CUB's algorithms are called twice: for the size of their workspace, then to run.
template <typename Algorithm>
void RunCub(CudaExecutor& executor, const char* action, Algorithm algorithm) {
  size_t bytes = 0;
  CheckCuda(algorithm(nullptr, bytes), action);
  const auto workspace = executor.Allocate<char>(Larger<size_t>(bytes, 1));
  CheckCuda(algorithm(workspace.get(), bytes), action);
}

}  // namespace

template <typename T>
void CudaExecutor::ExclusiveScan(const T* values, int64_t n, T* sums) {
  if (n == 0) return;
  RunCub(*this, "scan", [&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(workspace, bytes, values, sums, n, StreamOf(*this));
  });
}

template <typename Key>
void CudaExecutor::Sort(const Key* keys, int64_t n, int bits, Key* sorted, int32_t* order) {
  if (n == 0) return;
  Require(n < kRowLimit, "cannot sort ", n, " rows; the limit is 2^31");
  const auto rows_memory = Allocate<int32_t>(n);
  int32_t* const rows = rows_memory.get();
  ForEach(n, [=] VF_HOST_DEVICE(int64_t i) { rows[i] = static_cast<int32_t>(i); });
  RunCub(*this, "sort", [&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, sorted, rows, order,
                                           static_cast<int>(n), 0, Larger(bits, 1),
                                           StreamOf(*this));
  });
}

void CudaExecutor::CopyToHost(const void* device, size_t bytes, void* host) {
  CheckCuda(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, StreamOf(*this)),
            "copy to the host");
  CheckCuda(cudaStreamSynchronize(StreamOf(*this)), "finish its work");
}

template void CudaExecutor::ExclusiveScan(const int32_t*, int64_t, int32_t*);
template void CudaExecutor::ExclusiveScan(const int64_t*, int64_t, int64_t*);
template void CudaExecutor::Sort(const uint32_t*, int64_t, int, uint32_t*, int32_t*);
template void CudaExecutor::Sort(const uint64_t*, int64_t, int, uint64_t*, int32_t*);

}  // namespace voxelflow
