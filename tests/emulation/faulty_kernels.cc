// Reverses an array in shared memory, with the fault that the argument names, or "none".
// The emulation must catch every fault.
#include <cuda_runtime.h>

#include <cstdio>
#include <string_view>

namespace {

constexpr int kThreads = 100;

__global__ void Reverse(std::string_view fault, int* values) {
  __shared__ int staged[kThreads];
  const int i = threadIdx.x;
  staged[i] = fault == "uninitialised_read" ? values[i] : i;
  if (fault == "divergent_barrier" && i == 7) return;
  if (fault == "warp_barrier_for_block") {
    __syncwarp();
  } else if (fault != "missing_barrier") {
    __syncthreads();
  }
  values[i] = staged[kThreads - 1 - i];
  if (fault == "write_past_end" && i == 0) values[kThreads] = 0;
  if (fault == "write_before_start" && i == 0) values[-1] = 0;
  if (fault == "read_past_end" && i == 0) staged[0] = *static_cast<volatile int*>(values + 128);
}

}  // namespace

int main(int, char** arguments) {
  const std::string_view fault = arguments[1];
  void* memory = nullptr;
  int result[kThreads];
  cudaMallocAsync(&memory, sizeof(result), nullptr);
  const cudaLaunchConfig_t config = {1, kThreads, nullptr};
  if (const auto error = cudaLaunchKernelEx(&config, Reverse, fault, static_cast<int*>(memory))) {
    std::puts(cudaGetErrorString(error));
    return 1;
  }
  if (fault == "host_read") result[0] = *static_cast<volatile int*>(memory);
  cudaMemcpyAsync(result, memory, sizeof(result), cudaMemcpyDeviceToHost, nullptr);
  for (int i = 0; i < kThreads; ++i) {
    if (result[i] != kThreads - 1 - i) {
      std::puts("wrong result");
      return 1;
    }
  }
}
