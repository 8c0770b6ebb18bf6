// The sites that a window reaches from some voxels.
#pragma once

#include "tf_ops/core/op_call.h"

namespace voxelflow {

VF_DECLARE_KERNEL(WindowSites);
VF_DECLARE_KERNEL(SpDownsample);

}  // namespace voxelflow
