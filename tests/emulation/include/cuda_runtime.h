// The part of CUDA that the kernels use, on the CPU. Blocks run one after another, and a block's
// threads are fibers that run in a new order each time, until they reach a barrier.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct dim3 {
  dim3(unsigned x = 1) : x(x) {}
  unsigned x;
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

enum cudaError_t {
  cudaSuccess,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorIllegalAddress,
  cudaErrorLaunchFailure,
};

inline const char* cudaGetErrorString(cudaError_t error) {
  constexpr const char* kMessages[] = {"no error", "out of memory", "invalid launch configuration",
                                       "write outside an allocation", "divergent barrier"};
  return kMessages[error];
}

inline cudaError_t cudaGetLastError() { return cudaSuccess; }

using cudaStream_t = void*;

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

namespace emulation {

// Runs host code that stands in for the device: only such code may touch device memory.
cudaError_t OnDevice(const std::function<void()>& work);

cudaError_t RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& thread);

// Waits for the warp, and returns the values of its lanes. Only whole warps are supported.
const uint64_t* ExchangeInWarp(unsigned mask, uint64_t value);

}  // namespace emulation

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  return emulation::RunGrid(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
}

void __syncthreads();

inline void __syncwarp(unsigned mask = ~0u) { emulation::ExchangeInWarp(mask, 0); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int lane) {
  static_assert(std::is_arithmetic_v<T>);
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  memcpy(&value, emulation::ExchangeInWarp(mask, bits) + (lane & 31), sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return __shfl_sync(mask, value, threadIdx.x ^ lanes);
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  const uint64_t* votes = emulation::ExchangeInWarp(mask, vote);
  unsigned ballot = 0;
  for (int lane = 0; lane < 32; ++lane) ballot |= unsigned{votes[lane] == 1} << lane;
  return ballot;
}

inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// Fibers are never interrupted, so plain updates are atomic.
#define VF_EMULATED_ATOMIC(name, updated) \
  template <typename T>                   \
  T name(T* address, T value) {           \
    static_assert(std::is_integral_v<T>); \
    const T old = *address;               \
    *address = updated;                   \
    return old;                           \
  }
VF_EMULATED_ATOMIC(atomicAdd, old + value)
VF_EMULATED_ATOMIC(atomicOr, old | value)
VF_EMULATED_ATOMIC(atomicMin, (value < old ? value : old))
VF_EMULATED_ATOMIC(atomicMax, (value > old ? value : old))

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t);
cudaError_t cudaFreeAsync(void* memory, cudaStream_t);

enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  return emulation::OnDevice([=] { memcpy(to, from, bytes); });
}

inline cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t) {
  return emulation::OnDevice([=] { memset(memory, byte, bytes); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t);

// The rest is for the GPU check alone.
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

using cudaMemPool_t = void*;
enum { cudaMemPoolAttrReleaseThreshold };
inline cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) { return cudaSuccess; }
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, int, void*) { return cudaSuccess; }

using cudaEvent_t = std::chrono::steady_clock::time_point*;

inline cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new std::chrono::steady_clock::time_point;
  return cudaSuccess;
}

inline cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

inline cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  *event = std::chrono::steady_clock::now();
  return cudaSuccess;
}

inline cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = std::chrono::duration<float, std::milli>(*end - *start).count();
  return cudaSuccess;
}
