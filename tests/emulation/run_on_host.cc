#include "tests/standalone/device.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {

void RunOnHost(const OpDefinition& op, CpuExecutor&, Invocation invocation) {
  RunOnDevice(op, invocation, /*repeats=*/0);
}

}  // namespace voxelflow
