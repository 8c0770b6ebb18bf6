#include "tf_ops/glue/op.h"
#include "tf_ops/segments/segment_ops.h"

namespace voxelflow {
namespace {

#define VF_FEATURE_TYPE Attr("T: {float32, float64, bfloat16, float16}")

#define VF_PLAN_INPUTS             \
  Input("splits: uint32")          \
      .Input("rows: uint32")       \
      .Input("row_splits: uint32") \
      .Input("segments: uint32")

#define VF_DIVISOR Attr("window: list(int) = []").Attr("divisor: {'window', 'active'} = 'window'")

void CheckSplits(ShapeCheck& shapes, const char* splits, const char* count) {
  shapes.Input(splits, {kUnknown});
  const int64_t size = shapes.input(splits) ? shapes.input(splits)->at(0) : kUnknown;
  if (size == kUnknown) return;
  Require(size > 0, splits, " must have one entry more than it has segments, got none");
  shapes.Bind(count, size - 1, Concat("the number of ranges in ", splits));
}

// Binds "S", the segments, and "N", the rows.
void CheckPlan(ShapeCheck& shapes) {
  CheckSplits(shapes, "splits", "S");
  shapes.Input("rows", {kUnknown});
  const PartialShape& segments = shapes.input("segments");
  if (!segments) return;
  if (segments->size() == 2) {
    shapes.Input("segments", {"N", kUnknown});
    shapes.Input("row_splits", {0});
  } else {
    shapes.Input("segments", {kUnknown});
    CheckSplits(shapes, "row_splits", "N");
  }
}

void CheckDivisor(ShapeCheck& shapes) {
  const std::string_view divisor = shapes.attributes().String("divisor");
  Require(divisor == "window" || divisor == "active", "divisor must be 'window' or 'active', got '",
          divisor, "'");
  const Shape window = shapes.attributes().Ints("window");
  Require(window.size() <= 3, "window must have at most three sizes, got ", window.size());
  for (int64_t size : window) Require(size > 0, "window must hold positive sizes, got ", size);
}

REGISTER_OP("VoxelflowSegmentPlan")
    .Input("segment_ids: I")
    .Input("order: uint32")
    .Input("num_segments: int64")
    .VF_PLAN_OUTPUTS.Attr("I: {int32, uint32}")
    .Attr("first_only: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowSegmentPlan"))
    .Doc(R"(
Makes the plan that groups `N` rows into `S` segments, for the pooling ops.

In a plan, -1 (2^32 - 1 as uint32) stands for no row or no segment.

segment_ids: `[N]`, each row's segment, or -1.
order: `[N]`, the order in which a segment lists its rows; empty for ascending order.
num_segments: `[]`, `S`.
splits: `[S+1]`. Segment `s` has the rows `rows[splits[s]:splits[s+1]]`.
rows: `[N]`.
row_splits: Empty here. Where a plan's `segments` is a vector, `[N+1]`: row `n` has the segments
  `segments[row_splits[n]:row_splits[n+1]]`.
segments: `[N,1]`, the segment of each row.
first_only: Whether each segment keeps only its first row.
)");

void SegmentPlanShapes(ShapeCheck& shapes) {
  shapes.Input("segment_ids", {"N"});
  shapes.Input("order", {kUnknown});
  shapes.Input("num_segments", {});
  shapes.Output("splits", {"S+1"});
  shapes.Output("rows", {"N"});
  shapes.Output("row_splits", {0});
  shapes.Output("segments", {"N", 1});
}

VF_REGISTER_KERNELS("VoxelflowSegmentPlan", SegmentPlanShapes, SegmentPlan, kDataDependent);

REGISTER_OP("VoxelflowAvgPool")
    .Input("values: T")
    .VF_PLAN_INPUTS.Output("pooled: T")
    .VF_FEATURE_TYPE.VF_DIVISOR.Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowAvgPool"))
    .Doc(R"(
Adds up the rows of each segment of a plan, and divides. With the defaults it is a plain sum.

The plan is from `VoxelflowSegmentPlan`, `VoxelflowWindowPlan` or `VoxelflowKernelMapPlan`.
The gradient is `VoxelflowRefine`.

values: `[N,...]`.
pooled: `[S,...]`; 0 for an empty segment.
window: Up to three sizes.
divisor: The product of `window`, or the number of rows in the segment.
trusted: Whether a GPU skips the validation of the plan, for which the host would have to wait. A
  corrupt plan then gives meaningless values, but no access out of bounds.
)");

void PoolShapes(ShapeCheck& shapes) {
  CheckPlan(shapes);
  shapes.Input("values", {"N", "...features"});
  shapes.Output("pooled", {"S", "...features"});
}

void AvgPoolShapes(ShapeCheck& shapes) {
  CheckDivisor(shapes);
  PoolShapes(shapes);
}

VF_REGISTER_KERNELS("VoxelflowAvgPool", AvgPoolShapes, AvgPool, kStatic);

REGISTER_OP("VoxelflowRefine")
    .Input("values: T")
    .VF_PLAN_INPUTS.Output("refined: T")
    .VF_FEATURE_TYPE.VF_DIVISOR.Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowRefine"))
    .Doc(R"(
Gives each row of a plan the values of its segment, summed if it has several.

This is the transpose of `VoxelflowAvgPool` with the same attributes.

values: `[S,...]`.
refined: `[N,...]`; 0 for a row without a segment.
)");

void RefineShapes(ShapeCheck& shapes) {
  CheckDivisor(shapes);
  CheckPlan(shapes);
  shapes.Input("values", {"S", "...features"});
  shapes.Output("refined", {"N", "...features"});
}

VF_REGISTER_KERNELS("VoxelflowRefine", RefineShapes, Refine, kStatic);

REGISTER_OP("VoxelflowMaxPool")
    .Input("values: T")
    .VF_PLAN_INPUTS.Output("pooled: T")
    .VF_FEATURE_TYPE.Attr("empty_value_bits: int = 0")
    .Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowMaxPool"))
    .Doc(R"(
Takes each channel's maximum over each segment of a plan. NaN propagates.

values: `[N,...]`.
pooled: `[S,...]`.
empty_value_bits: What an empty segment gives, as the bits of a float64. A float attribute would
  round it to float32.
)");
VF_REGISTER_KERNELS("VoxelflowMaxPool", PoolShapes, MaxPool, kStatic);

REGISTER_OP("VoxelflowMaxPoolGrad")
    .Input("values: T")
    .VF_PLAN_INPUTS.Input("grad_pooled: T")
    .Output("grad_values: T")
    .VF_FEATURE_TYPE.Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowMaxPoolGrad"))
    .Doc("The gradient of `VoxelflowMaxPool`: each segment's goes to its first maximum.");

void MaxPoolGradShapes(ShapeCheck& shapes) {
  CheckPlan(shapes);
  shapes.Input("values", {"N", "...features"});
  shapes.Input("grad_pooled", {"S", "...features"});
  shapes.Output("grad_values", {"N", "...features"});
}

VF_REGISTER_KERNELS("VoxelflowMaxPoolGrad", MaxPoolGradShapes, MaxPoolGrad, kStatic);

REGISTER_OP("VoxelflowMaxPoolGradGrad")
    .Input("values: T")
    .VF_PLAN_INPUTS.Input("tangent: T")
    .Output("tangent_pooled: T")
    .VF_FEATURE_TYPE.SetShapeFn(ShapeFn("VoxelflowMaxPoolGradGrad"))
    .Doc("The transpose of `VoxelflowMaxPoolGrad`: `tangent` where `values` has its first maxima.");

void MaxPoolGradGradShapes(ShapeCheck& shapes) {
  CheckPlan(shapes);
  shapes.Input("values", {"N", "...features"});
  shapes.Input("tangent", {"N", "...features"});
  shapes.Output("tangent_pooled", {"S", "...features"});
}

VF_REGISTER_KERNELS("VoxelflowMaxPoolGradGrad", MaxPoolGradGradShapes, MaxPoolGradGrad, kStatic);

REGISTER_OP("VoxelflowWeightedSum")
    .Input("per_row: T")
    .Input("rows: uint32")
    .Input("weights: W")
    .Output("per_segment: T")
    .VF_FEATURE_TYPE.Attr("W: {float32, float64}")
    .Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowWeightedSum"))
    .Doc(R"(
`per_segment[s] = sum_k weights[s,k] * per_row[rows[s,k]]`.

per_row: `[N,...]`.
rows: `[S,K]`; -1 (2^32 - 1) adds nothing.
weights: `[S,K]`; float64 for float64 features, else float32.
per_segment: `[S,...]`.
)");

void WeightedSumShapes(ShapeCheck& shapes) {
  shapes.Input("per_row", {"N", "...features"});
  shapes.Input("rows", {"S", "K"});
  shapes.Input("weights", {"S", "K"});
  shapes.Output("per_segment", {"S", "...features"});
}

VF_REGISTER_KERNELS("VoxelflowWeightedSum", WeightedSumShapes, WeightedSum, kStatic);

REGISTER_OP("VoxelflowWeightedSumTranspose")
    .Input("per_segment: T")
    .Input("rows: uint32")
    .Input("weights: W")
    .Input("like: T")
    .Output("per_row: T")
    .VF_FEATURE_TYPE.Attr("W: {float32, float64}")
    .Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowWeightedSumTranspose"))
    .Doc(R"(
The transpose of `VoxelflowWeightedSum`: adds `weights[s,k] * per_segment[s]` to row `rows[s,k]`.

like: `[N,...]`. Only its shape is used.
)");

void WeightedSumTransposeShapes(ShapeCheck& shapes) {
  shapes.Input("like", {"N", "...features"});
  shapes.Input("rows", {"S", "K"});
  shapes.Input("weights", {"S", "K"});
  shapes.Input("per_segment", {"S", "...features"});
  shapes.Output("per_row", {"N", "...features"});
}

VF_REGISTER_KERNELS("VoxelflowWeightedSumTranspose", WeightedSumTransposeShapes,
                    WeightedSumTranspose, kStatic);

REGISTER_OP("VoxelflowPairDot")
    .Input("per_segment: T")
    .Input("per_row: T")
    .Input("rows: uint32")
    .Output("dots: W")
    .VF_FEATURE_TYPE.Attr("W: {float32, float64}")
    .Attr("trusted: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowPairDot"))
    .Doc(R"(
`dots[s,k] = dot(per_segment[s], per_row[rows[s,k]])`, or 0 for a row of -1.

This is the gradient of `VoxelflowWeightedSum` for its weights.
)");

void PairDotShapes(ShapeCheck& shapes) {
  shapes.Input("per_row", {"N", "...features"});
  shapes.Input("rows", {"S", "K"});
  shapes.Input("per_segment", {"S", "...features"});
  shapes.Output("dots", {"S", "K"});
}

VF_REGISTER_KERNELS("VoxelflowPairDot", PairDotShapes, PairDot, kStatic);

}  // namespace
}  // namespace voxelflow
