#include "tests/standalone/device.h"

namespace voxelflow {

double RunOnDevice(const OpDefinition&, const Invocation&, int) {
  throw Error(ErrorCode::kInternal, "this library has only the CPU kernels");
}

}  // namespace voxelflow
