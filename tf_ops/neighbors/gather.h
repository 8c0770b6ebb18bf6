// Reads per-point values at indices that count within their sample.
#pragma once

#include "tf_ops/clouds/clouds.h"

namespace voxelflow {

inline constexpr CloudInputs kGatheredValues = {"values", "lengths", "row_splits", "...points"};

VF_DECLARE_KERNEL(PointRows);
VF_DECLARE_KERNEL(GatherPoints);

}  // namespace voxelflow
