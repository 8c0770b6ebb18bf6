#include "tf_ops/farthest_points/farthest_points.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {
namespace {

REGISTER_OP("VoxelflowFarthestPointSample")
    .Input("points: T")
    .Input("lengths: int64")
    .Input("row_splits: int64")
    .Input("start: int64")
    .Output("idx: int32")
    .Attr("T: {float32, float64}")
    .Attr("k: int")
    .SetShapeFn(ShapeFn("VoxelflowFarthestPointSample"))
    .Doc(R"(
Takes `k` points from each sample, each the farthest from those taken before it.

A tie goes to the lowest index. No point is taken twice, and none that is not finite.

points: `[N,3]`, `[B,N,3]`, or `[P,3]` with `row_splits`.
lengths: `[B]` for a padded batch, else empty.
row_splits: `[B+1]` for a ragged batch, else empty.
start: The first point, as a scalar or `[B]`. If it is not finite, the first finite point is used.
idx: `[B,k]`, indices within the sample in order of choice; -1 once the sample runs out.
)");

void FarthestPointShapes(ShapeCheck& shapes) {
  CheckClouds(shapes, kSampledPoints);
  if (shapes.input("start") && !shapes.input("start")->empty()) shapes.Input("start", {"B"});
  shapes.Output("idx", {"B", CountAttribute(shapes, "k")});
}

VF_REGISTER_KERNELS("VoxelflowFarthestPointSample", FarthestPointShapes, FarthestPointSample,
                    kStatic);

}  // namespace
}  // namespace voxelflow
