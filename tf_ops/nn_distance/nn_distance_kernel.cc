#include "tf_ops/clouds/for_each_row.h"
#include "tf_ops/nn_distance/nn_distance.h"

namespace voxelflow {
namespace {

// Indices of padding rows are never used.
const int32_t* ReadIndices(Executor& executor, const OpCall& call, const char* name,
                           const CloudLayout from, const CloudLayout to) {
  const int32_t* idx = call.input<int32_t>(name);
  const int64_t bad = FindFirstRow(executor, from, [=] VF_HOST_DEVICE(int64_t sample, int64_t row) {
    return idx[row] < -1 || idx[row] >= to.size(sample);
  });
  if (bad == from.rows) return idx;
  Refuse(name, " must hold -1 or the index of a point in the other cloud's sample, got ",
         executor.Read(idx + bad), " in row ", bad);
}

void Forward(Executor& executor, OpCall& call, const CloudInputs& first,
             const CloudInputs& second) {
  WithPositionType(call.tensor("xyz1").dtype, [&](auto type) {
    using T = decltype(type);
    const Clouds<T> a = ReadClouds<T>(executor, call, first);
    const Clouds<T> b = ReadClouds<T>(executor, call, second);
    const NearestSide<T> side1 = {a, call.output<T>("dist1"), call.output<int32_t>("idx1")};
    const NearestSide<T> side2 = {b, call.output<T>("dist2"), call.output<int32_t>("idx2")};
    if (a.rows + b.rows > 0) FindNearest(executor, side1, side2);
  });
}

void Backward(Executor& executor, OpCall& call, const CloudInputs& first,
              const CloudInputs& second) {
  WithPositionType(call.tensor("xyz1").dtype, [&](auto type) {
    using T = decltype(type);
    const Clouds<T> a = ReadClouds<T>(executor, call, first);
    const Clouds<T> b = ReadClouds<T>(executor, call, second);
    const GradientSide<T> side1 = {a, call.input<T>("grad_dist1"),
                                   ReadIndices(executor, call, "idx1", a, b),
                                   OutputPoints<T>(call, "grad_xyz1")};
    const GradientSide<T> side2 = {b, call.input<T>("grad_dist2"),
                                   ReadIndices(executor, call, "idx2", b, a),
                                   OutputPoints<T>(call, "grad_xyz2")};
    if (a.rows + b.rows > 0) SumPulls(executor, side1, side2);
  });
}

// How fast each distance changes as the points move along their tangents.
template <typename T>
void DistanceTangents(Executor& executor, const Clouds<T> from, const Point<T>* from_tangents,
                      const Clouds<T> to, const Point<T>* to_tangents, const int32_t* idx,
                      T* result) {
  ForEachRow(executor, from, [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool is_padding) {
    const int64_t neighbor = to.begin(sample) + idx[row];
    result[row] = is_padding || idx[row] < 0 ? 0
                                             : 2 * Dot(from.points[row] - to.points[neighbor],
                                                       from_tangents[row] - to_tangents[neighbor]);
  });
}

}  // namespace

void DenseNnDistance(Executor& executor, OpCall& call) {
  Forward(executor, call, kDenseClouds1, kDenseClouds2);
}

void DenseNnDistanceGrad(Executor& executor, OpCall& call) {
  Backward(executor, call, kDenseClouds1, kDenseClouds2);
}

void NnDistance(Executor& executor, OpCall& call) { Forward(executor, call, kClouds1, kClouds2); }

void NnDistanceGrad(Executor& executor, OpCall& call) {
  Backward(executor, call, kClouds1, kClouds2);
}

void NnDistanceGradGrad(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("xyz1").dtype, [&](auto type) {
    using T = decltype(type);
    const Clouds<T> a = ReadClouds<T>(executor, call, kClouds1);
    const Clouds<T> b = ReadClouds<T>(executor, call, kClouds2);
    const Point<T>* along_a = InputPoints<T>(call, "tangent1");
    const Point<T>* along_b = InputPoints<T>(call, "tangent2");
    DistanceTangents(executor, a, along_a, b, along_b, ReadIndices(executor, call, "idx1", a, b),
                     call.output<T>("tangent_dist1"));
    DistanceTangents(executor, b, along_b, a, along_a, ReadIndices(executor, call, "idx2", b, a),
                     call.output<T>("tangent_dist2"));
  });
}

}  // namespace voxelflow
