#include "tf_ops/clouds/cloud_sum.h"
#include "tf_ops/clouds/for_each_row.h"

namespace voxelflow {
namespace {

template <typename T>
void Spread(Executor& executor, OpCall& call) {
  const CloudLayout layout = ReadCloudLayout(executor, call, kPointValues);
  const bool mean = call.attributes().Bool("mean");
  const T* grad_sums = call.input<T>("grad_sums");
  T* grad_values = call.output<T>("grad_values");
  const auto share_memory = executor.Allocate<T>(layout.batch);
  T* const shares = share_memory.get();
  executor.ForEach(layout.batch, [=] VF_HOST_DEVICE(int64_t sample) {
    shares[sample] = grad_sums[sample] / static_cast<T>(Divisor(layout, sample, mean));
  });
  ForEachRow(executor, layout, [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool is_padding) {
    grad_values[row] = is_padding ? 0 : shares[sample];
  });
  if (!call.attributes().Bool("roots")) return;
  const T* values = call.input<T>("values");
  executor.ForEach(layout.rows, [=] VF_HOST_DEVICE(int64_t row) {
    grad_values[row] = values[row] > 0 ? grad_values[row] / (2 * std::sqrt(values[row])) : 0;
  });
}

template <typename T>
void Sum(Executor& executor, OpCall& call) {
  const CloudLayout layout = ReadCloudLayout(executor, call, kPointValues);
  const T* values = call.input<T>("values");
  const auto root_memory = executor.Allocate<T>(call.attributes().Bool("roots") ? layout.rows : 0);
  if (T* const roots = root_memory.get()) {
    executor.ForEach(layout.rows,
                     [=] VF_HOST_DEVICE(int64_t row) { roots[row] = std::sqrt(values[row]); });
    values = roots;
  }
  SumSamples(executor, layout, values, call.attributes().Bool("mean"), call.output<T>("sums"));
}

}  // namespace

void CloudSum(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("values").dtype,
                   [&](auto type) { Sum<decltype(type)>(executor, call); });
}

void CloudSumGrad(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("values").dtype,
                   [&](auto type) { Spread<decltype(type)>(executor, call); });
}

}  // namespace voxelflow
