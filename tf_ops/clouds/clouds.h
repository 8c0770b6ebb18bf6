// A batch of clouds in any of its forms. An op takes three inputs for each:
//
//   form     points   lengths  row_splits
//   single   [N,3]    [0]      [0]
//   dense    [B,N,3]  [0]      [0]
//   padded   [B,N,3]  [B]      [0]
//   ragged   [P,3]    [0]      [B+1]
#pragma once

#include <cstdint>

#include "tf_ops/clouds/point.h"
#include "tf_ops/core/op_call.h"
#include "tf_ops/core/scalar.h"

namespace voxelflow {

// Which rows of the flattened points belong to which sample.
struct CloudLayout {
  int64_t batch, rows, width;
  const int64_t* lengths;
  const int64_t* row_splits;

  // Rows from begin(sample) + size(sample) to begin(sample + 1) are padding.
  VF_HOST_DEVICE int64_t begin(int64_t sample) const {
    return row_splits ? row_splits[sample] : sample * width;
  }

  VF_HOST_DEVICE int64_t size(int64_t sample) const {
    return lengths ? lengths[sample] : begin(sample + 1) - begin(sample);
  }

  VF_HOST_DEVICE int64_t SampleOf(int64_t row) const {
    if (!row_splits) return static_cast<uint32_t>(row) / static_cast<uint32_t>(width);
    return FirstWhere(batch, [&](int64_t sample) { return row_splits[sample + 1] > row; });
  }
};

template <typename T>
struct Clouds : CloudLayout {
  const Point<T>* points;
};

// The op inputs that make up a batch.
struct CloudInputs {
  const char* points;
  // Null for an op that takes only dense batches.
  const char* lengths;
  const char* row_splits;
  // The shape function's name for the dimensions [N], [B,N] or [P], such as "...rows".
  const char* rows;
  // How many dimensions follow those.
  int trailing_dims = 1;
};

// Checks the form, and binds "B". The caller checks the trailing dimensions.
void CheckCloudLayout(ShapeCheck& shapes, const CloudInputs& inputs);

// The same for positions, which have three coordinates.
void CheckClouds(ShapeCheck& shapes, const CloudInputs& inputs);

// An attribute that gives the length of an output's axis, such as k.
int64_t CountAttribute(const ShapeCheck& shapes, const char* name);

// Validates the contents of lengths and row_splits.
CloudLayout ReadCloudLayout(CpuExecutor& executor, const OpCall& call, const CloudInputs& inputs);
CloudLayout ReadCloudLayout(CudaExecutor& executor, const OpCall& call, const CloudInputs& inputs);

template <typename T>
const Point<T>* InputPoints(const OpCall& call, std::string_view name) {
  return reinterpret_cast<const Point<T>*>(call.input<T>(name));
}

template <typename T>
Point<T>* OutputPoints(OpCall& call, std::string_view name) {
  return reinterpret_cast<Point<T>*>(call.output<T>(name));
}

template <typename T, typename Executor>
Clouds<T> ReadClouds(Executor& executor, const OpCall& call, const CloudInputs& inputs) {
  return {ReadCloudLayout(executor, call, inputs), InputPoints<T>(call, inputs.points)};
}

}  // namespace voxelflow
