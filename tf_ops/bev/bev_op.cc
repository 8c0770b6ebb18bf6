#include "tf_ops/bev/bev.h"
#include "tf_ops/glue/op.h"

namespace voxelflow {
namespace {

// kUnknown if any of the named sizes is. The cap keeps it from overflowing.
int64_t Product(const ShapeCheck& shapes, std::initializer_list<const char*> names) {
  int64_t product = 1;
  for (const char* name : names) {
    if (shapes.size(name) == kUnknown) return kUnknown;
    product = Smaller(product * shapes.size(name), kRowLimit);
  }
  return product;
}

// R is the number of rigs, in `geom` or in a plan.
void CheckBatch(const ShapeCheck& shapes, const Raster& raster) {
  const int64_t rigs = shapes.size("R"), batch = shapes.size("B");
  Require(rigs == kUnknown || batch == kUnknown || rigs == 1 || rigs == batch,
          "geom must have batch size 1 or ", batch, ", like the features, got ", rigs);
  const int64_t samples = Larger<int64_t>(Larger(rigs, batch), 1);
  const int64_t points = Product(shapes, {"N", "D", "h", "w"});
  Require(samples * points < kRowLimit / raster.corners(), "geom must give under 2^",
          raster.align ? 29 : 31, " points a batch, got ", samples, " times ", points);
  Require(samples * (raster.anchors() + 1) < kRowLimit,
          "bev_h, bev_w and bev_d must give under 2^31 cells a batch, got ", samples, " times ",
          raster.anchors());
}

void CheckPlan(ShapeCheck& shapes, const Raster& raster) {
  shapes.Input("anchors", {"R", "N", "D", "h", "w"});
  shapes.Input("fractions", {"R", "N", "D", "h", "w", "F"});
  const int64_t words = shapes.size("F");
  Require(words == kUnknown || words == raster.words(false) || words == raster.words(true),
          "the plan was not built for mode ", shapes.attributes().String("mode"));
  shapes.Input("order", {"R", Product(shapes, {"N", "D", "h", "w"})});
  shapes.Input("ends",
               {"R", raster.height + raster.align, raster.width + raster.align, raster.bins});
}

Raster CheckGeometry(ShapeCheck& shapes, BevMode mode) {
  const Raster raster = RasterOf(shapes.attributes(), mode);
  if (mode == BevMode::kAttribute) {
    CheckPlan(shapes, raster);
  } else {
    shapes.Input("geom", {"R", "N", "D", "h", "w", 3});
  }
  return raster;
}

// Calls `use`, which is ShapeCheck::Input or Output, with the shape of images or of the map.
using UseShape = void (ShapeCheck::*)(std::string_view, Pattern);

void Images(ShapeCheck& shapes, UseShape use, const char* name) {
  IsChannelsFirst(shapes.attributes()) ? (shapes.*use)(name, {"B", "N", "C", "h", "w"})
                                       : (shapes.*use)(name, {"B", "N", "h", "w", "C"});
}

void Map(ShapeCheck& shapes, UseShape use, const char* name, const Raster& raster) {
  const int64_t channels = shapes.size("C");
  const Dim folded = channels == kUnknown ? Dim("bev_d*C") : Dim(raster.bins * channels);
  Require(folded.size < kRowLimit, "bev_d times the channels must be under 2^31, got ",
          folded.size);
  IsChannelsFirst(shapes.attributes())
      ? (shapes.*use)(name, {"B", folded, raster.height, raster.width})
      : (shapes.*use)(name, {"B", raster.height, raster.width, folded});
  CheckBatch(shapes, raster);
}

void CheckFactors(ShapeCheck& shapes) {
  shapes.Input("depth", {"B", "N", "D", "h", "w"});
  Images(shapes, &ShapeCheck::Input, "img_feat");
}

template <BevMode kMode>
void PlainShapes(ShapeCheck& shapes) {
  const Raster raster = CheckGeometry(shapes, kMode);
  shapes.Input("volume", {"B", "N", "D", "h", "w", "C"});
  Map(shapes, &ShapeCheck::Output, "bev", raster);
}

template <BevMode kMode>
void FusedShapes(ShapeCheck& shapes) {
  const Raster raster = CheckGeometry(shapes, kMode);
  CheckFactors(shapes);
  Map(shapes, &ShapeCheck::Output, "bev", raster);
}

void PlainGradShapes(ShapeCheck& shapes) {
  const Raster raster = CheckGeometry(shapes, BevMode::kAttribute);
  Map(shapes, &ShapeCheck::Input, "grad", raster);
  if (const int64_t folded = shapes.size("bev_d*C"); folded != kUnknown) {
    Require(folded % raster.bins == 0, "grad must have a multiple of bev_d=", raster.bins,
            " channels, got ", folded);
    shapes.Bind("C", folded / raster.bins, "the channels");
  }
  shapes.Output("grad_volume", {"B", "N", "D", "h", "w", "C"});
}

void FusedGradShapes(ShapeCheck& shapes) {
  const Raster raster = CheckGeometry(shapes, BevMode::kAttribute);
  CheckFactors(shapes);
  Map(shapes, &ShapeCheck::Input, "grad", raster);
  shapes.Output("grad_depth", {"B", "N", "D", "h", "w"});
  Images(shapes, &ShapeCheck::Output, "grad_img_feat");
}

void PlanShapes(ShapeCheck& shapes) {
  const Raster raster = RasterOf(shapes.attributes(), BevMode::kAttribute);
  shapes.Input("geom", {"R", "N", "D", "h", "w", 3});
  CheckBatch(shapes, raster);
  shapes.Output("anchors", {"R", "N", "D", "h", "w"});
  shapes.Output("fractions",
                {"R", "N", "D", "h", "w", raster.words(shapes.attributes().Bool("precise"))});
  shapes.Output("order", {"R", Product(shapes, {"N", "D", "h", "w"})});
  shapes.Output("ends",
                {"R", raster.height + raster.align, raster.width + raster.align, raster.bins});
}

void FrustumShapes(ShapeCheck& shapes) {
  shapes.Input("intrinsics", {"B", "N", 3, 3});
  shapes.Input("camera_to_ego", {"B", "N", 4, 4});
  shapes.Input("post_rots", {"B", "N", 3, 3});
  shapes.Input("post_trans", {"B", "N", 3});
  shapes.Input("us", {"w"});
  shapes.Input("vs", {"h"});
  shapes.Input("depths", {"D"});
  shapes.Input("lower", {3});
  shapes.Input("cell_size", {3});
  shapes.Output("geom", {"B", "N", "D", "h", "w", 3});
}

#define VF_RASTER Attr("bev_h: int").Attr("bev_w: int").Attr("bev_d: int = 1")
#define VF_MAP                                                                          \
  VF_RASTER.Attr("data_format: {'channels_first', 'channels_last'} = 'channels_first'") \
      .Attr("T: {float32, float64, bfloat16, float16}")
#define VF_GEOM Input("geom: G").Attr("G: {float32, float64, int32, int64}")
#define VF_FACTORS Input("depth: T").Input("img_feat: T")
#define VF_ROUNDING Attr("rounding: {'floor', 'trunc'} = 'floor'")
#define VF_CENTER Attr("center: float = 0.5")
#define VF_MODE Attr("mode: {'pool', 'align'} = 'pool'")
#define VF_PLAN \
  Input("anchors: uint32").Input("fractions: uint32").Input("order: uint32").Input("ends: uint32")

REGISTER_OP("VoxelflowVoxelPool")
    .Input("volume: T")
    .VF_GEOM.Output("bev: T")
    .VF_MAP.VF_ROUNDING.SetShapeFn(ShapeFn("VoxelflowVoxelPool"))
    .Doc(R"(
Adds each point's features to the bird's-eye-view cell that holds it.

Points outside the grid and points that are not finite add nothing.

volume: `[B,N,D,h,w,C]`.
geom: `[B,N,D,h,w,3]` in cells: the column, the row and the height bin. A batch of 1 serves any.
bev: `[B,bev_d*C,bev_h,bev_w]`, or with channels last. Height bin `z` has the channels from `z*C`.
rounding: `trunc` also pulls coordinates between -1 and 0 into cell 0.
)");
VF_REGISTER_KERNELS("VoxelflowVoxelPool", PlainShapes<BevMode::kPool>, VoxelPool, kStatic);

REGISTER_OP("VoxelflowVoxelAlign")
    .Input("volume: T")
    .VF_GEOM.Output("bev: T")
    .VF_MAP.VF_CENTER.SetShapeFn(ShapeFn("VoxelflowVoxelAlign"))
    .Doc(R"(
`VoxelflowVoxelPool` that shares each point bilinearly among four cells.

With `t(a) = max(0, 1 - |a|)`, row `r` and column `q` get `t(x - center - q) * t(y - center - r)`.

center: Where within a cell its value sits.
)");
VF_REGISTER_KERNELS("VoxelflowVoxelAlign", PlainShapes<BevMode::kAlign>, VoxelAlign, kStatic);

REGISTER_OP("VoxelflowVoxelPoolFast")
    .VF_FACTORS.VF_GEOM.Output("bev: T")
    .VF_MAP.VF_ROUNDING.SetShapeFn(ShapeFn("VoxelflowVoxelPoolFast"))
    .Doc(R"(
`VoxelflowVoxelPool` of the volume `depth * img_feat`, which is never stored.

depth: `[B,N,D,h,w]`.
img_feat: `[B,N,C,h,w]`, or with channels last.
)");
VF_REGISTER_KERNELS("VoxelflowVoxelPoolFast", FusedShapes<BevMode::kPool>, VoxelPoolFast, kStatic);

REGISTER_OP("VoxelflowVoxelAlignFast")
    .VF_FACTORS.VF_GEOM.Output("bev: T")
    .VF_MAP.VF_CENTER.SetShapeFn(ShapeFn("VoxelflowVoxelAlignFast"))
    .Doc(R"(
`VoxelflowVoxelAlign` of the volume `depth * img_feat`, which is never stored.

depth: `[B,N,D,h,w]`.
img_feat: `[B,N,C,h,w]`, or with channels last.
)");
VF_REGISTER_KERNELS("VoxelflowVoxelAlignFast", FusedShapes<BevMode::kAlign>, VoxelAlignFast,
                    kStatic);

REGISTER_OP("VoxelflowBevPlan")
    .VF_GEOM.Output("anchors: uint32")
    .Output("fractions: uint32")
    .Output("order: uint32")
    .Output("ends: uint32")
    .VF_RASTER.VF_MODE.VF_ROUNDING.VF_CENTER.Attr("precise: bool = false")
    .SetShapeFn(ShapeFn("VoxelflowBevPlan"))
    .Doc(R"(
Sorts a frustum's points by cell, for `VoxelflowBevSplat` and its relatives.

A point's anchor is its cell for `pool`, and the 2x2 cells around it for `align`.

geom: `[B,N,D,h,w,3]`, as for `VoxelflowVoxelPool`.
anchors: `[B,N,D,h,w]`, each point's anchor, or 2^32-1.
fractions: `[B,N,D,h,w,F]`, its fixed-point position in the anchor. F is 0 for `pool`.
order: `[B,N*D*h*w]`, the points sorted by anchor.
ends: `[B,bev_h,bev_w,bev_d]`, where each anchor ends in `order`. `align` adds a row and a column.
precise: Whether fractions have 64 bits rather than 32.
)");
VF_REGISTER_KERNELS("VoxelflowBevPlan", PlanShapes, MakeBevPlan, kStatic);

REGISTER_OP("VoxelflowBevSplat")
    .Input("volume: T")
    .VF_PLAN.Output("bev: T")
    .VF_MAP.VF_MODE.SetShapeFn(ShapeFn("VoxelflowBevSplat"))
    .Doc(R"(
`VoxelflowVoxelPool` or `VoxelflowVoxelAlign` through the outputs of `VoxelflowBevPlan`.

The CPU refuses a plan that points out of range. The GPU leaves those points out.
)");
VF_REGISTER_KERNELS("VoxelflowBevSplat", PlainShapes<BevMode::kAttribute>, BevSplat, kStatic);

REGISTER_OP("VoxelflowBevSplatGrad")
    .Input("grad: T")
    .VF_PLAN.Output("grad_volume: T")
    .VF_MAP.VF_MODE.SetShapeFn(ShapeFn("VoxelflowBevSplatGrad"))
    .Doc("The transpose of `VoxelflowBevSplat`: it reads the map `grad` at each point.");
VF_REGISTER_KERNELS("VoxelflowBevSplatGrad", PlainGradShapes, BevSplatGrad, kStatic);

REGISTER_OP("VoxelflowBevSplatFast")
    .VF_FACTORS.VF_PLAN.Output("bev: T")
    .VF_MAP.VF_MODE.SetShapeFn(ShapeFn("VoxelflowBevSplatFast"))
    .Doc("`VoxelflowBevSplat` of the volume `depth * img_feat`, which is never stored.");
VF_REGISTER_KERNELS("VoxelflowBevSplatFast", FusedShapes<BevMode::kAttribute>, BevSplatFast,
                    kStatic);

REGISTER_OP("VoxelflowBevSplatFastGrad")
    .Input("grad: T")
    .VF_FACTORS.VF_PLAN.Output("grad_depth: T")
    .Output("grad_img_feat: T")
    .VF_MAP.VF_MODE.SetShapeFn(ShapeFn("VoxelflowBevSplatFastGrad"))
    .Doc("Both gradients of `VoxelflowBevSplatFast`, without the volume's.");
VF_REGISTER_KERNELS("VoxelflowBevSplatFastGrad", FusedGradShapes, BevSplatFastGrad, kStatic);

REGISTER_OP("VoxelflowFrustumGeometry")
    .Input("intrinsics: T")
    .Input("camera_to_ego: T")
    .Input("post_rots: T")
    .Input("post_trans: T")
    .Input("us: float64")
    .Input("vs: float64")
    .Input("depths: float64")
    .Input("lower: float64")
    .Input("cell_size: float64")
    .Output("geom: T")
    .Attr("T: {float32, float64}")
    .SetShapeFn(ShapeFn("VoxelflowFrustumGeometry"))
    .Doc(R"(
The position in cells of each pixel of each camera at each depth.

`(u,v,d) <- post_rots^-1 ((u,v,d) - post_trans)`, then `e = R K^-1 (u*d, v*d, d) + t`, and
`geom = (e - lower) / cell_size`. A singular matrix gives positions that are not finite.

intrinsics: `[B,N,3,3]`, the matrices `K`.
camera_to_ego: `[B,N,4,4]`, whose first three rows are `R` and `t`.
post_rots: `[B,N,3,3]`.
post_trans: `[B,N,3]`.
us: `[w]`, the image column of each feature column.
vs: `[h]`, the image row of each feature row.
depths: `[D]`.
lower: `[3]`.
cell_size: `[3]`.
geom: `[B,N,D,h,w,3]`.
)");
VF_REGISTER_KERNELS("VoxelflowFrustumGeometry", FrustumShapes, FrustumGeometry, kStatic);

}  // namespace
}  // namespace voxelflow
