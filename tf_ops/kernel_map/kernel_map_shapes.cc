#include "tf_ops/kernel_map/kernel_map.h"

namespace voxelflow {

void CheckKernelMap(ShapeCheck& shapes) {
  shapes.Input("offset_splits", {"K+1"});
  shapes.Input("input_ranks", {"P"});
  shapes.Input("output_ranks", {"P"});
  shapes.Input("input_order", {kUnknown});
  shapes.Input("output_order", {kUnknown});
  const int64_t splits = shapes.size("K+1");
  if (splits == kUnknown) return;
  Require(splits >= 2 && splits <= kMaxKernelOffsets + 1, "offset_splits must describe 1 to ",
          kMaxKernelOffsets, " offsets, got ", splits - 1);
  shapes.Bind("K", splits - 1, "the number of offsets in offset_splits");
}

}  // namespace voxelflow
