// All that an _op.cc needs: REGISTER_OP, and the registration of its shape function and kernels.
#pragma once

#include "tf_ops/core/op_definition.h"

#ifdef VOXELFLOW_STANDALONE
#include "tests/standalone/register_op.h"
#else
#include "tensorflow/core/framework/op.h"

namespace voxelflow {
// For REGISTER_OP(name).SetShapeFn(): runs the shape function that the op's kernels registered.
tensorflow::OpShapeInferenceFn ShapeFn(const char* name);
}  // namespace voxelflow
#endif

namespace voxelflow {

bool RegisterKernels(const OpDefinition& op);

// Runs an op on tensors in host memory. The tests link a version that emulates the CUDA kernel.
void RunOnHost(const OpDefinition& op, CpuExecutor& executor, Invocation invocation);

}  // namespace voxelflow

// Registers the CPU and GPU OpKernels of an op, and its XLA kernels if its shapes are kStatic.
#define VF_REGISTER_KERNELS(name, check_shapes, kernel, output_shapes) \
  [[maybe_unused]] static const bool kRegistered##kernel =             \
      RegisterKernels({name, check_shapes, kernel, kernel, OutputShapes::output_shapes})
