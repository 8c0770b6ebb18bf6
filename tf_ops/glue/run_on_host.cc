#include <utility>

#include "tf_ops/glue/huge_pages.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {

void RunOnHost(const OpDefinition& op, CpuExecutor& executor, Invocation invocation) {
  const OpCall::AllocateOutput allocate = std::move(invocation.allocate_output);
  invocation.allocate_output = [&allocate](int index, DType dtype, const Shape& shape) {
    return WithHugePages(allocate(index, dtype, shape), ElementCount(shape) * SizeOf(dtype));
  };
  RunKernel(op, op.cpu, executor, std::move(invocation));
}

}  // namespace voxelflow
