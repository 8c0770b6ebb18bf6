// CpuExecutor's interface on the framework's CUDA stream. Only Read and FindFirst wait for the
// device. This header needs no CUDA; sources that launch kernels include cuda_launch.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tf_ops/core/scratch.h"

namespace voxelflow {

class CudaExecutor {
 public:
  CudaExecutor(Allocator& allocator, void* stream) : allocator_(allocator), stream_(stream) {}

  void* stream() const { return stream_; }

  template <typename T>
  Scratch<T> Allocate(int64_t count) {
    return Scratch<T>(allocator_, count);
  }

  template <typename Body>
  void ForEach(int64_t n, Body body, int64_t cpu_grain = 0);

  template <typename Predicate>
  int64_t FindFirst(int64_t n, Predicate holds);

  template <typename T>
  void ExclusiveScan(const T* values, int64_t n, T* sums);

  template <typename Key>
  void Sort(const Key* keys, int64_t n, int bits, Key* sorted, int32_t* order);

  template <typename T>
  T Read(const T* value) {
    T copy;
    CopyToHost(value, sizeof(T), &copy);
    return copy;
  }

 private:
  void CopyToHost(const void* device, size_t bytes, void* host);

  Allocator& allocator_;
  void* stream_;
};

}  // namespace voxelflow
