#include "tf_ops/glue/op.h"
#include "tf_ops/neighbors/gather.h"

namespace voxelflow {
namespace {

#define VF_VALUES_AND_INDICES         \
  Input("values: T")                  \
      .Input("lengths: int64")        \
      .Input("row_splits: int64")     \
      .Input("idx: int32")            \
      .Input("idx_row_splits: int64") \
      .Attr("T: {half, bfloat16, float32, float64, int32, int64, uint8, uint32, uint64, bool}")

void CheckValuesAndIndices(ShapeCheck& shapes) {
  CheckCloudLayout(shapes, kGatheredValues);
  shapes.Input("values", {"...points", "C"});
  shapes.Input("idx", {"...idx"});
  shapes.Input("idx_row_splits", {kUnknown});
  const PartialShape& splits = shapes.input("idx_row_splits");
  if (!splits || splits->front() == kUnknown) return;
  if (splits->front() > 0) {
    shapes.Bind("B", splits->front() - 1, "the batch size of idx_row_splits");
    shapes.Input("idx", {"Q", "...rest"});
  } else if (shapes.size("B") != 1 && shapes.size("B") != kUnknown) {
    shapes.Input("idx", {"B", "...rest"});
  }
}

REGISTER_OP("VoxelflowGatherPoints")
    .VF_VALUES_AND_INDICES.Output("gathered: T")
    .SetShapeFn(ShapeFn("VoxelflowGatherPoints"))
    .Doc(R"(
Copies the values of points, by indices that count within their sample. -1 gives zeros.

values: `[N,C]`, `[B,N,C]`, or `[P,C]` with `row_splits`.
lengths: `[B]` for a padded batch, else empty.
row_splits: `[B+1]` for a ragged batch, else empty.
idx: `[B,...]`, or `[Q,...]` with `idx_row_splits`. For one sample, any shape.
idx_row_splits: `[B+1]` for ragged indices, else empty.
gathered: The shape of `idx`, followed by `C`.
)");

void GatherPointsShapes(ShapeCheck& shapes) {
  CheckValuesAndIndices(shapes);
  shapes.Output("gathered", {"...idx", "C"});
}

VF_REGISTER_KERNELS("VoxelflowGatherPoints", GatherPointsShapes, GatherPoints, kStatic);

REGISTER_OP("VoxelflowPointRows")
    .VF_VALUES_AND_INDICES.Output("rows: uint32")
    .SetShapeFn(ShapeFn("VoxelflowPointRows"))
    .Doc(R"(
The rows of the flattened batch that `VoxelflowGatherPoints` would read.

values: Only its shape is used.
rows: In the shape of `idx`. An index of -1 keeps its bits.
)");

void PointRowsShapes(ShapeCheck& shapes) {
  CheckValuesAndIndices(shapes);
  shapes.Output("rows", {"...idx"});
}

VF_REGISTER_KERNELS("VoxelflowPointRows", PointRowsShapes, PointRows, kStatic);

}  // namespace
}  // namespace voxelflow
