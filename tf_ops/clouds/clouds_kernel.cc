#include "tf_ops/clouds/clouds.h"
#include "tf_ops/core/executor.h"

namespace voxelflow {
namespace {

const int64_t* OptionalVector(const OpCall& call, const char* name) {
  return name && call.tensor(name).size() > 0 ? call.input<int64_t>(name) : nullptr;
}

void ValidateLengths(Executor& executor, const CloudLayout layout, const char* name) {
  const int64_t bad = executor.FindFirst(layout.batch, [=] VF_HOST_DEVICE(int64_t sample) {
    return layout.lengths[sample] < 0 || layout.lengths[sample] > layout.width;
  });
  if (bad == layout.batch) return;
  Refuse(name, " must lie in [0, ", layout.width, "], got ", executor.Read(layout.lengths + bad),
         " for sample ", bad);
}

void ValidateRowSplits(Executor& executor, const CloudLayout layout, const char* name) {
  const int64_t bad = executor.FindFirst(layout.batch + 1, [=] VF_HOST_DEVICE(int64_t i) {
    const int64_t split = layout.row_splits[i];
    return (i == 0 ? split != 0 : split < layout.row_splits[i - 1]) ||
           (i == layout.batch && split != layout.rows);
  });
  if (bad > layout.batch) return;
  Refuse(name, " must rise from 0 to the row count ", layout.rows, ", got ",
         executor.Read(layout.row_splits + bad), " at position ", bad);
}

}  // namespace

CloudLayout ReadCloudLayout(Executor& executor, const OpCall& call, const CloudInputs& inputs) {
  const Shape& shape = call.tensor(inputs.points).shape;
  const size_t row_dims = shape.size() - inputs.trailing_dims;
  const int64_t width = shape[row_dims - 1];
  const CloudLayout layout = {call.size("B"), row_dims == 2 ? shape[0] * width : width, width,
                              OptionalVector(call, inputs.lengths),
                              OptionalVector(call, inputs.row_splits)};
  Require(layout.rows < kRowLimit, inputs.points, " must hold under 2^31 rows, got ", layout.rows);
  if (layout.lengths) ValidateLengths(executor, layout, inputs.lengths);
  if (layout.row_splits) ValidateRowSplits(executor, layout, inputs.row_splits);
  return layout;
}

}  // namespace voxelflow
