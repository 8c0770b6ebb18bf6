#include "tf_ops/clouds/for_each_row.h"
#include "tf_ops/nn_distance/pulls.h"

namespace voxelflow {
namespace {

struct IsOutOfRange {
  const int32_t* idx;
  uint32_t size;

  // -1 wraps to 0.
  VF_HOST_DEVICE bool operator()(int64_t pair) const {
    return static_cast<uint32_t>(idx[pair]) + 1 > size;
  }
};

}  // namespace

NeighborIndices ReadNeighborIndices(Executor& executor, const OpCall& call, const char* name,
                                    int64_t k, const CloudLayout from, const CloudLayout to) {
  const int32_t* idx = call.input<int32_t>(name);
  Require(from.rows * k < kRowLimit, name, " must hold under 2^31 indices, got ", from.rows * k);
  const int64_t bad = FindFirstSlot(executor, from, k, [=] VF_HOST_DEVICE(int64_t sample) {
    return IsOutOfRange{idx, static_cast<uint32_t>(to.size(sample))};
  });
  if (bad == from.rows * k) return {k, idx};
  Refuse(name, " must hold -1 or the index of a point in its sample, got ",
         executor.Read(idx + bad), " in row ", bad / k);
}

template <typename T>
void DistanceTangents(Executor& executor, const MovingClouds<T> from, const MovingClouds<T> to,
                      const NeighborIndices neighbors, T* rates) {
  ForEachRow(executor, from.clouds,
             [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool is_padding) {
               for (int64_t pair = row * neighbors.k; pair < (row + 1) * neighbors.k; ++pair) {
                 const int64_t other = to.clouds.begin(sample) + neighbors.idx[pair];
                 rates[pair] = is_padding || neighbors.idx[pair] < 0
                                   ? 0
                                   : 2 * Dot(from.clouds.points[row] - to.clouds.points[other],
                                             from.tangents[row] - to.tangents[other]);
               }
             });
}

template void DistanceTangents(Executor&, MovingClouds<float>, MovingClouds<float>, NeighborIndices,
                               float*);
template void DistanceTangents(Executor&, MovingClouds<double>, MovingClouds<double>,
                               NeighborIndices, double*);

}  // namespace voxelflow
