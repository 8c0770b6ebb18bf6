#include <algorithm>

#include "tf_ops/core/cpu_executor.h"
#include "tf_ops/nn_distance/pulls.h"

namespace voxelflow {
namespace {

// One writer a side: a point's own pulls first, then those on it by ascending pair.
template <typename T, bool kOneEach>
void SumPullsOnSide(const GradientSide<T> own, const GradientSide<T> other, int64_t sample) {
  const int64_t own_k = kOneEach ? 1 : own.k, other_k = kOneEach ? 1 : other.k;
  const int64_t begin = own.clouds.begin(sample), end = begin + own.clouds.size(sample);
  const int64_t other_begin = other.clouds.begin(sample);
  for (int64_t row = begin; row < end; ++row) {
    own.grad_xyz[row] = own.OwnPulls(row, own_k, other.clouds.points + other_begin);
  }
  std::fill(own.grad_xyz + end, own.grad_xyz + own.clouds.begin(sample + 1), Point<T>{});
  for (int64_t row = other_begin, stop = row + other.clouds.size(sample); row < stop; ++row) {
    for (int64_t pair = row * other_k; pair < (row + 1) * other_k; ++pair) {
      if (other.idx[pair] < 0) continue;
      const int64_t target = begin + other.idx[pair];
      own.grad_xyz[target] =
          own.grad_xyz[target] - other.Pull(row, pair, own.clouds.points[target]);
    }
  }
}

}  // namespace

template <typename T>
void SumPulls(CpuExecutor& executor, const GradientSide<T>& a, const GradientSide<T>& b) {
  const int64_t sides = 2 * a.clouds.batch;
  const int64_t work =
      a.clouds.rows * Larger<int64_t>(a.k, 1) + b.clouds.rows * Larger<int64_t>(b.k, 1);
  if (work == 0) return;
  const auto sum = a.k == 1 && b.k == 1 ? SumPullsOnSide<T, true> : SumPullsOnSide<T, false>;
  executor.ForEach(
      sides, [&](int64_t i) { i % 2 ? sum(b, a, i / 2) : sum(a, b, i / 2); },
      1 + CpuExecutor::kDefaultGrain * sides / work);
}

template void SumPulls(CpuExecutor&, const GradientSide<float>&, const GradientSide<float>&);
template void SumPulls(CpuExecutor&, const GradientSide<double>&, const GradientSide<double>&);

}  // namespace voxelflow
