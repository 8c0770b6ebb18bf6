#pragma once

#include "tf_ops/core/op_definition.h"

namespace voxelflow {

// Runs an op's CUDA kernel on tensors in host memory. Then runs it `repeats` more times between
// two CUDA events, and returns the mean in milliseconds, without the copies.
double RunOnDevice(const OpDefinition& op, const Invocation& invocation, int repeats);

}  // namespace voxelflow
