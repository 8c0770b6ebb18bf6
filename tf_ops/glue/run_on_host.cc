#include <utility>

#include "tf_ops/glue/op.h"

namespace voxelflow {

void RunOnHost(const OpDefinition& op, CpuExecutor& executor, Invocation invocation) {
  RunKernel(op, op.cpu, executor, std::move(invocation));
}

}  // namespace voxelflow
