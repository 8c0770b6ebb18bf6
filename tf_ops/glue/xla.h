// Under XLA every op becomes the same custom call, which carries the op's name and attributes
// and runs its ordinary kernels.
#pragma once

#include "tf_ops/core/op_definition.h"

namespace tensorflow {
class OpKernel;
class OpKernelConstruction;
}  // namespace tensorflow

namespace voxelflow {

inline constexpr char kCustomCallTarget[] = "voxelflow";

using KernelFactory = tensorflow::OpKernel* (*)(tensorflow::OpKernelConstruction*);

tensorflow::OpKernel* NewXlaOpKernel(tensorflow::OpKernelConstruction* context);

// Runs the CPU kernel on tensors in GPU memory. Keras compiles a loss with XLA on any GPU machine,
// so a CPU-only build needs this.
void RunThroughHost(const OpDefinition& op, void* stream, Invocation invocation);

}  // namespace voxelflow
