#include <dlfcn.h>

#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/env.h"
#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/core/staging.h"
#include "tf_ops/glue/tensorflow_bridge.h"
#include "tf_ops/glue/xla.h"

namespace voxelflow {
namespace {

// A CPU-only build has no CUDA headers, but XLA has already loaded the driver.
template <typename... Arguments>
void CallDriver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto function =
      reinterpret_cast<int (*)(Arguments...)>(driver ? dlsym(driver, name) : nullptr);
  if (function == nullptr) throw Error(ErrorCode::kInternal, "the CUDA driver has no ", name);
  if (const int error = function(arguments...)) {
    throw Error(ErrorCode::kInternal, name, " failed with CUDA error ", error);
  }
}

}  // namespace

void RunThroughHost(const OpDefinition& op, void* stream, Invocation invocation) {
  const auto copy_with = [stream](const char* function) {
    return [=](void* to, const void* from, size_t bytes) {
      CallDriver(function, to, from, bytes, stream);
      CallDriver("cuStreamSynchronize", stream);
    };
  };
  TensorFlowAllocator allocator(tensorflow::cpu_allocator());
  CpuExecutor executor(allocator, tensorflow::port::MaxParallelism(),
                       [](std::function<void()> task) {
                         tensorflow::Env::Default()->SchedClosure(std::move(task));
                       });
  RunStaged(
      invocation, allocator, copy_with("cuMemcpyDtoHAsync_v2"),
      [&](const Invocation& on_host) { RunKernel(op, op.cpu, executor, on_host); },
      copy_with("cuMemcpyHtoDAsync_v2"));
}

}  // namespace voxelflow
