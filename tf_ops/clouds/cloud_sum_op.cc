#include "tf_ops/clouds/cloud_sum.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {
namespace {

void CheckValues(ShapeCheck& shapes) {
  CheckCloudLayout(shapes, kPointValues);
  shapes.Input("values", {"...rows"});
}

REGISTER_OP("VoxelflowCloudSum")
    .Input("values: T")
    .Input("lengths: int64")
    .Input("row_splits: int64")
    .Output("sums: T")
    .Attr("T: {float32, float64}")
    .Attr("mean: bool = false")
    .Attr("roots: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowCloudSum"))
    .Doc(R"(
Adds up one value a point over each sample, in an order that no thread count changes.

values: `[N]`, `[B,N]`, or `[P]` with `row_splits`.
lengths: `[B]` for a padded batch, else empty.
row_splits: `[B+1]` for a ragged batch, else empty.
sums: `[B]`; 0 for an empty sample.
mean: Whether to divide by the sample's size.
roots: Whether to add up the values' square roots.
)");

void CloudSumShapes(ShapeCheck& shapes) {
  CheckValues(shapes);
  shapes.Output("sums", {"B"});
}

VF_REGISTER_KERNELS("VoxelflowCloudSum", CloudSumShapes, CloudSum, kStatic);

REGISTER_OP("VoxelflowCloudSumGrad")
    .Input("values: T")
    .Input("lengths: int64")
    .Input("row_splits: int64")
    .Input("grad_sums: T")
    .Output("grad_values: T")
    .Attr("T: {float32, float64}")
    .Attr("mean: bool = false")
    .Attr("roots: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowCloudSumGrad"))
    .Doc("The gradient of `VoxelflowCloudSum`. That of a square root is 0 at 0.");

void CloudSumGradShapes(ShapeCheck& shapes) {
  CheckValues(shapes);
  shapes.Input("grad_sums", {"B"});
  shapes.Output("grad_values", {"...rows"});
}

VF_REGISTER_KERNELS("VoxelflowCloudSumGrad", CloudSumGradShapes, CloudSumGrad, kStatic);

}  // namespace
}  // namespace voxelflow
