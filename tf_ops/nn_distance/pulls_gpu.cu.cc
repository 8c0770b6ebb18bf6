#include "tf_ops/clouds/for_each_row.h"
#include "tf_ops/nn_distance/pulls.h"

namespace voxelflow {
namespace {

constexpr int kThreads = 256;

// One thread a row of `own`. `sources` lists the other side's pairs, sorted by `neighbors`, the row
// of `own` that each one matched.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    SumPullsKernel(GradientSide<T> own, GradientSide<T> other, const uint32_t* neighbors,
                   const int32_t* sources) {
  const int64_t row = GlobalThreadIndex();
  const int lane = threadIdx.x % kWarpSize;
  const auto pull = [&](uint32_t pair, Point<T> point) {
    return other.Pull(pair / static_cast<uint32_t>(other.k), pair, point);
  };
  Point<T> sum = {};
  int64_t begin = 0, end = 0;
  if (row < own.clouds.rows) {
    const int64_t sample = own.clouds.SampleOf(row);
    if (row < own.clouds.begin(sample) + own.clouds.size(sample)) {
      sum = own.OwnPulls(row, own.k, other.clouds.points + other.clouds.begin(sample));
    }
    begin = FirstWhere(other.clouds.rows * other.k, [&](int64_t i) { return neighbors[i] >= row; });
    end = FirstWhere(other.clouds.rows * other.k, [&](int64_t i) { return neighbors[i] > row; });
  }
  const bool crowded = end - begin > kWarpSize;
  for (int64_t i = begin; i < end && !crowded; ++i) {
    sum = sum - pull(sources[i], own.clouds.points[row]);
  }
  // An untrained network's output leaves a few points with most of the pulls: the warp helps them.
  for (unsigned rest = __ballot_sync(kWholeWarp, crowded); rest != 0; rest &= rest - 1) {
    const int owner = __ffs(rest) - 1;
    const Point<T> point = own.clouds.points[row - lane + owner];
    const int64_t stop = __shfl_sync(kWholeWarp, end, owner);
    Point<T> part = {};
    for (int64_t i = __shfl_sync(kWholeWarp, begin, owner) + lane; i < stop; i += kWarpSize) {
      part = part + pull(sources[i], point);
    }
    part = {WarpSum(part.x), WarpSum(part.y), WarpSum(part.z)};
    if (lane == owner) sum = sum - part;
  }
  if (row < own.clouds.rows) own.grad_xyz[row] = sum;
}

template <typename T>
void SumPullsOnSide(CudaExecutor& executor, const GradientSide<T> own,
                    const GradientSide<T> other) {
  const int64_t count = other.clouds.rows * other.k;
  const auto key_memory = executor.Allocate<uint32_t>(2 * count);
  const auto sources = executor.Allocate<int32_t>(count);
  uint32_t* const keys = key_memory.get();
  ForEachRow(
      executor, other.clouds, [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool is_padding) {
        for (int64_t pair = row * other.k; pair < (row + 1) * other.k; ++pair) {
          const bool matched = !is_padding && other.idx[pair] >= 0;
          keys[pair] = matched ? own.clouds.begin(sample) + other.idx[pair] : own.clouds.rows;
        }
      });
  executor.Sort(keys, count, BitsFor(own.clouds.rows), keys + count, sources.get());
  Launch(executor, SumPullsKernel<T>, CeilDiv(own.clouds.rows, kThreads), kThreads, own, other,
         keys + count, sources.get());
}

}  // namespace

template <typename T>
void SumPulls(CudaExecutor& executor, const GradientSide<T>& a, const GradientSide<T>& b) {
  SumPullsOnSide(executor, a, b);
  SumPullsOnSide(executor, b, a);
}

template void SumPulls(CudaExecutor&, const GradientSide<float>&, const GradientSide<float>&);
template void SumPulls(CudaExecutor&, const GradientSide<double>&, const GradientSide<double>&);

}  // namespace voxelflow
