#include <numeric>

#include "tf_ops/clouds/cloud_sum.h"
#include "tf_ops/core/cpu_executor.h"

namespace voxelflow {

template <typename T>
void SumSamples(CpuExecutor& executor, CloudLayout layout, const T* values, bool mean, T* sums) {
  constexpr int kLanes = 8;
  constexpr int64_t kRowsPerTask = 1 << 18;
  const auto sum_sample = [=](int64_t sample) {
    const T* next = values + layout.begin(sample);
    const T* const end = next + layout.size(sample);
    double partial[kLanes] = {};
    for (; end - next >= kLanes; next += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) partial[lane] += next[lane];
    }
    const double sum = std::accumulate(next, end, std::accumulate(partial, partial + kLanes, 0.0));
    sums[sample] = sum / Divisor(layout, sample, mean);
  };
  executor.ForEach(layout.batch, sum_sample, 1 + kRowsPerTask * layout.batch / (layout.rows + 1));
}

template void SumSamples(CpuExecutor&, CloudLayout, const float*, bool, float*);
template void SumSamples(CpuExecutor&, CloudLayout, const double*, bool, double*);

}  // namespace voxelflow
