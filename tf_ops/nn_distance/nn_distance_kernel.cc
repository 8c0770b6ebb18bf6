#include "tf_ops/core/executor.h"
#include "tf_ops/nn_distance/nn_distance.h"
#include "tf_ops/nn_distance/pulls.h"

namespace voxelflow {
namespace {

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
    const GradientSide<T> side1 = {ReadNeighborIndices(executor, call, "idx1", 1, a, b), a,
                                   call.input<T>("grad_dist1"), OutputPoints<T>(call, "grad_xyz1")};
    const GradientSide<T> side2 = {ReadNeighborIndices(executor, call, "idx2", 1, b, a), b,
                                   call.input<T>("grad_dist2"), OutputPoints<T>(call, "grad_xyz2")};
    SumPulls(executor, side1, side2);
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
    const MovingClouds<T> a = {ReadClouds<T>(executor, call, kClouds1),
                               InputPoints<T>(call, "tangent1")};
    const MovingClouds<T> b = {ReadClouds<T>(executor, call, kClouds2),
                               InputPoints<T>(call, "tangent2")};
    DistanceTangents(executor, a, b,
                     ReadNeighborIndices(executor, call, "idx1", 1, a.clouds, b.clouds),
                     call.output<T>("tangent_dist1"));
    DistanceTangents(executor, b, a,
                     ReadNeighborIndices(executor, call, "idx2", 1, b.clouds, a.clouds),
                     call.output<T>("tangent_dist2"));
  });
}

}  // namespace voxelflow
