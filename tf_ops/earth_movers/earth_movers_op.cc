#include "tf_ops/earth_movers/earth_movers.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {
namespace {

REGISTER_OP("VoxelflowEarthMoversMatch")
    .Input("xyz1: T")
    .Input("lengths1: int64")
    .Input("row_splits1: int64")
    .Input("xyz2: T")
    .Input("lengths2: int64")
    .Input("row_splits2: int64")
    .Output("dist: T")
    .Output("idx: int32")
    .Attr("T: {float32, float64}")
    .Attr("tolerance: float = 0.01")
    .SetShapeFn(ShapeFn("VoxelflowEarthMoversMatch"))
    .Doc(R"(
Matches two clouds one to one, at a total distance of at most `1 + tolerance` times the least.

The two sides of a sample must have equal sizes. Padding gives 0 and -1. A sample with a point that
is not finite gives NaN and -1 throughout.

xyz1: `[N,3]`, `[B,N,3]`, or `[P,3]` with `row_splits1`. The same holds for `xyz2`.
lengths1: `[B]` for a padded batch, else empty.
row_splits1: `[B+1]` for a ragged batch, else empty.
dist: The distance, not squared, from each point of `xyz1` to its partner.
idx: The partner's index within the sample.
tolerance: At least 1e-6, and at least 1e-11 for each point of a sample.
)");

void MatchShapes(ShapeCheck& shapes) {
  const double tolerance = shapes.attributes().Float("tolerance");
  Require(tolerance >= static_cast<float>(kLeastTolerance) && tolerance < kInfinity<double>,
          "tolerance must be finite and at least ", kLeastTolerance, ", got ", tolerance);
  CheckClouds(shapes, kBidders);
  CheckClouds(shapes, kGoods);
  shapes.Output("dist", {"...rows1"});
  shapes.Output("idx", {"...rows1"});
}

VF_REGISTER_KERNELS("VoxelflowEarthMoversMatch", MatchShapes, EarthMoversMatch, kStatic);

}  // namespace
}  // namespace voxelflow
