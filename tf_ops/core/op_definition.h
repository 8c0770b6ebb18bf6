// An op as its callers see it: TensorFlow, XLA and the GPU check.
#pragma once

#include <utility>
#include <vector>

#include "tf_ops/core/op_call.h"

namespace voxelflow {

// kStatic: the output shapes follow from the input shapes and attributes, so XLA can run the op.
enum class OutputShapes { kStatic, kDataDependent };

struct OpDefinition {
  const char* name;
  ShapeFunction check_shapes;
  Kernel<CpuExecutor> cpu;
  Kernel<CudaExecutor> cuda;
  OutputShapes output_shapes;
};

// What a caller gives to run an op.
struct Invocation {
  const ArgumentNames& names;
  const Attributes& attributes;
  std::vector<TensorView> inputs;
  OpCall::AllocateOutput allocate_output;
};

template <typename Executor>
void RunKernel(const OpDefinition& op, Kernel<Executor> kernel, Executor& executor,
               Invocation invocation) {
  OpCall call(invocation.names, invocation.attributes, op.check_shapes,
              std::move(invocation.inputs), std::move(invocation.allocate_output));
  kernel(executor, call);
}

}  // namespace voxelflow
