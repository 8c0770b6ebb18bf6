#include "tf_ops/clouds/clouds.h"

namespace voxelflow {
namespace {

int64_t VectorLength(ShapeCheck& shapes, const char* name) {
  if (name == nullptr) return 0;
  shapes.Input(name, {kUnknown});
  return shapes.input(name) ? shapes.input(name)->front() : kUnknown;
}

}  // namespace

void CheckCloudLayout(ShapeCheck& shapes, const CloudInputs& inputs) {
  const int64_t lengths = VectorLength(shapes, inputs.lengths);
  const int64_t splits = VectorLength(shapes, inputs.row_splits);
  const PartialShape& shape = shapes.input(inputs.points);
  if (!shape) return;
  const int row_dims = static_cast<int>(shape->size()) - inputs.trailing_dims;
  const auto refuse = [&](const auto&... message) {
    Refuse(inputs.points, " has shape ", Describe(*shape), ", but ", message...);
  };
  int64_t batch = kUnknown;
  if (row_dims == 2) {
    batch = shape->front();
    if (splits > 0) refuse(inputs.row_splits, " needs flat rows");
    if (lengths > 0 && batch != kUnknown && lengths != batch) {
      refuse(inputs.lengths, " has ", lengths, " entries");
    }
  } else if (row_dims == 1) {
    if (lengths > 0) refuse(inputs.lengths, " needs a batch dimension");
    if (splits != kUnknown) batch = splits == 0 ? 1 : splits - 1;
  } else {
    refuse("must have rank ", inputs.trailing_dims + 1, " or ", inputs.trailing_dims + 2);
  }
  const int64_t expected = shapes.size("B");
  if (batch != kUnknown && expected != kUnknown && batch != expected) {
    refuse("must have a batch size of ", expected, ", not ", batch);
  }
  shapes.Bind("B", batch, "the batch size");
}

void CheckClouds(ShapeCheck& shapes, const CloudInputs& inputs) {
  CheckCloudLayout(shapes, inputs);
  shapes.Input(inputs.points, {inputs.rows, 3});
}

int64_t CountAttribute(const ShapeCheck& shapes, const char* name) {
  const int64_t count = shapes.attributes().Int(name);
  Require(count >= 1 && count < kRowLimit, name, " must lie in [1, 2^31), got ", count);
  return count;
}

}  // namespace voxelflow
