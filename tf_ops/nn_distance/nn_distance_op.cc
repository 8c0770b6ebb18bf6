#include "tf_ops/glue/op.h"
#include "tf_ops/nn_distance/nn_distance.h"

namespace voxelflow {
namespace {

void CheckDenseClouds(ShapeCheck& shapes) {
  shapes.Input("xyz1", {"B", "N", 3});
  shapes.Input("xyz2", {"B", "M", 3});
  CheckClouds(shapes, kDenseClouds1);
  CheckClouds(shapes, kDenseClouds2);
}

void CheckAnyClouds(ShapeCheck& shapes) {
  CheckClouds(shapes, kClouds1);
  CheckClouds(shapes, kClouds2);
}

void CheckIndices(ShapeCheck& shapes) {
  shapes.Input("idx1", {"...rows1"});
  shapes.Input("idx2", {"...rows2"});
}

template <ShapeFunction check_clouds>
void ForwardShapes(ShapeCheck& shapes) {
  check_clouds(shapes);
  shapes.Output("dist1", {"...rows1"});
  shapes.Output("idx1", {"...rows1"});
  shapes.Output("dist2", {"...rows2"});
  shapes.Output("idx2", {"...rows2"});
}

template <ShapeFunction check_clouds>
void GradShapes(ShapeCheck& shapes) {
  check_clouds(shapes);
  CheckIndices(shapes);
  shapes.Input("grad_dist1", {"...rows1"});
  shapes.Input("grad_dist2", {"...rows2"});
  shapes.Output("grad_xyz1", {"...rows1", 3});
  shapes.Output("grad_xyz2", {"...rows2", 3});
}

void GradGradShapes(ShapeCheck& shapes) {
  CheckAnyClouds(shapes);
  CheckIndices(shapes);
  shapes.Input("tangent1", {"...rows1", 3});
  shapes.Input("tangent2", {"...rows2", 3});
  shapes.Output("tangent_dist1", {"...rows1"});
  shapes.Output("tangent_dist2", {"...rows2"});
}

// These two keep the names and arguments that existing graphs use.
REGISTER_OP("NnDistance")
    .Input("xyz1: T")
    .Input("xyz2: T")
    .Output("dist1: T")
    .Output("idx1: int32")
    .Output("dist2: T")
    .Output("idx2: int32")
    .Attr("T: {float32, float64} = DT_FLOAT")
    .SetShapeFn(ShapeFn("NnDistance"))
    .Doc(R"(
Finds each point's nearest neighbour in the other cloud.

A tie goes to the lowest index. A point with no finite point to match gives +inf and -1.
A point that is not finite gives NaN and -1, and is nobody's neighbour.

xyz1: `[B,N,3]`.
xyz2: `[B,M,3]`.
dist1: `[B,N]`, the squared distances from `xyz1` to `xyz2`.
idx1: `[B,N]`, the indices of those neighbours.
dist2: `[B,M]`, the squared distances from `xyz2` to `xyz1`.
idx2: `[B,M]`, the indices of those neighbours.
)");
VF_REGISTER_KERNELS("NnDistance", ForwardShapes<CheckDenseClouds>, DenseNnDistance, kStatic);

REGISTER_OP("NnDistanceGrad")
    .Input("xyz1: T")
    .Input("xyz2: T")
    .Input("grad_dist1: T")
    .Input("idx1: int32")
    .Input("grad_dist2: T")
    .Input("idx2: int32")
    .Output("grad_xyz1: T")
    .Output("grad_xyz2: T")
    .Attr("T: {float32, float64} = DT_FLOAT")
    .SetShapeFn(ShapeFn("NnDistanceGrad"))
    .Doc(R"(
The gradient of `NnDistance`.

With `j = idx1[i]`, adds `2 * grad_dist1[i] * (xyz1[i] - xyz2[j])` to `grad_xyz1[i]` and takes it
from `grad_xyz2[j]`; likewise for the other direction. An index of -1 adds nothing.
)");
VF_REGISTER_KERNELS("NnDistanceGrad", GradShapes<CheckDenseClouds>, DenseNnDistanceGrad, kStatic);

#define VF_TWO_CLOUDS              \
  Input("xyz1: T")                 \
      .Input("lengths1: int64")    \
      .Input("row_splits1: int64") \
      .Input("xyz2: T")            \
      .Input("lengths2: int64")    \
      .Input("row_splits2: int64") \
      .Attr("T: {float32, float64}")

REGISTER_OP("VoxelflowNnDistance")
    .VF_TWO_CLOUDS.Output("dist1: T")
    .Output("idx1: int32")
    .Output("dist2: T")
    .Output("idx2: int32")
    .SetShapeFn(ShapeFn("VoxelflowNnDistance"))
    .Doc(R"(
`NnDistance` for single, dense, padded and ragged clouds, in any mix.

Each output has the shape of its cloud without the last dimension. Padding gives 0 and -1.

xyz1: `[N,3]`, `[B,N,3]`, or `[P,3]` with `row_splits1`. The same holds for `xyz2`.
lengths1: `[B]` for a padded batch, else empty.
row_splits1: `[B+1]` for a ragged batch, else empty.
)");
VF_REGISTER_KERNELS("VoxelflowNnDistance", ForwardShapes<CheckAnyClouds>, NnDistance, kStatic);

REGISTER_OP("VoxelflowNnDistanceGrad")
    .VF_TWO_CLOUDS.Input("grad_dist1: T")
    .Input("idx1: int32")
    .Input("grad_dist2: T")
    .Input("idx2: int32")
    .Output("grad_xyz1: T")
    .Output("grad_xyz2: T")
    .SetShapeFn(ShapeFn("VoxelflowNnDistanceGrad"))
    .Doc("`NnDistanceGrad` for the clouds of `VoxelflowNnDistance`.");
VF_REGISTER_KERNELS("VoxelflowNnDistanceGrad", GradShapes<CheckAnyClouds>, NnDistanceGrad, kStatic);

REGISTER_OP("VoxelflowNnDistanceGradGrad")
    .VF_TWO_CLOUDS.Input("tangent1: T")
    .Input("idx1: int32")
    .Input("tangent2: T")
    .Input("idx2: int32")
    .Output("tangent_dist1: T")
    .Output("tangent_dist2: T")
    .SetShapeFn(ShapeFn("VoxelflowNnDistanceGradGrad"))
    .Doc(R"(
The transpose of `VoxelflowNnDistanceGrad`, for second derivatives.

With `j = idx1[i]`, `tangent_dist1[i] = 2 * dot(xyz1[i] - xyz2[j], tangent1[i] - tangent2[j])`.
)");
VF_REGISTER_KERNELS("VoxelflowNnDistanceGradGrad", GradGradShapes, NnDistanceGradGrad, kStatic);

}  // namespace
}  // namespace voxelflow
