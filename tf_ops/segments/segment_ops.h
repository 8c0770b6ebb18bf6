// The ops over plans. Most take a plan with its transpose, so that their gradients need no sort:
//
//   splits, rows          the rows of each segment, compressed
//   row_splits, segments  the segments of each row, compressed or as a table
#pragma once

#include "tf_ops/core/op_call.h"

namespace voxelflow {

VF_DECLARE_KERNEL(SegmentPlan);
VF_DECLARE_KERNEL(AvgPool);
VF_DECLARE_KERNEL(Refine);
VF_DECLARE_KERNEL(MaxPool);
VF_DECLARE_KERNEL(MaxPoolGrad);
VF_DECLARE_KERNEL(MaxPoolGradGrad);
VF_DECLARE_KERNEL(WeightedSum);
VF_DECLARE_KERNEL(WeightedSumTranspose);
VF_DECLARE_KERNEL(PairDot);

}  // namespace voxelflow

// The four outputs of an op that makes a plan, for REGISTER_OP.
#define VF_PLAN_OUTPUTS             \
  Output("splits: uint32")          \
      .Output("rows: uint32")       \
      .Output("row_splits: uint32") \
      .Output("segments: uint32")
