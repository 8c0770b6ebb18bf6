#include "tests/standalone/device.h"
#include "tf_ops/core/cuda_launch.h"
#include "tf_ops/core/staging.h"

namespace voxelflow {
namespace {

// Keeps freed memory, as TensorFlow's allocator does.
class PoolAllocator final : public Allocator {
 public:
  PoolAllocator() {
    cudaMemPool_t pool = nullptr;
    uint64_t keep = UINT64_MAX;
    CheckCuda(cudaDeviceGetDefaultMemPool(&pool, 0), "find a GPU");
    CheckCuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep), "keep memory");
  }

  void* Allocate(size_t bytes) override {
    void* memory = nullptr;
    return cudaMallocAsync(&memory, bytes, nullptr) == cudaSuccess ? memory : nullptr;
  }
  void Free(void* memory) override { cudaFreeAsync(memory, nullptr); }
};

struct Event {
  Event() {
    CheckCuda(cudaEventCreate(&handle), "create an event");
    CheckCuda(cudaEventRecord(handle, nullptr), "record an event");
  }
  ~Event() { cudaEventDestroy(handle); }

  cudaEvent_t handle;
};

void Synchronize() { CheckCuda(cudaDeviceSynchronize(), "finish its work"); }

CopyBytes Copier(cudaMemcpyKind kind) {
  return [kind](void* to, const void* from, size_t bytes) {
    CheckCuda(cudaMemcpyAsync(to, from, bytes, kind, nullptr), "copy");
    Synchronize();
  };
}

}  // namespace

double RunOnDevice(const OpDefinition& op, const Invocation& invocation, int repeats) {
  if (op.cuda == nullptr) throw Error(ErrorCode::kInternal, op.name, " has no CUDA kernel");
  PoolAllocator allocator;
  CudaExecutor executor(allocator, nullptr);
  float milliseconds = 0;
  const auto run = [&](const Invocation& on_device) {
    RunKernel(op, op.cuda, executor, on_device);
    const Event start;
    for (int i = 0; i < repeats; ++i) RunKernel(op, op.cuda, executor, on_device);
    const Event end;
    Synchronize();
    CheckCuda(cudaEventElapsedTime(&milliseconds, start.handle, end.handle), "time the op");
  };
  RunStaged(invocation, allocator, Copier(cudaMemcpyHostToDevice), run,
            Copier(cudaMemcpyDeviceToHost));
  return milliseconds / Larger(repeats, 1);
}

}  // namespace voxelflow
