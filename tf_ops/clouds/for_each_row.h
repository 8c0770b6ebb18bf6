// Loops over the rows of a batch that know each row's sample. The GPU looks it up for every row;
// the CPU walks along the samples.
#pragma once

#include "tf_ops/clouds/clouds.h"
#include "tf_ops/core/executor.h"

namespace voxelflow {

#ifdef VOXELFLOW_DEVICE_CUDA

// Calls body(sample, row, is_padding) for each row.
template <typename Body>
void ForEachRow(CudaExecutor& executor, const CloudLayout layout, Body body) {
  executor.ForEach(layout.rows, [=] VF_HOST_DEVICE(int64_t row) {
    const int64_t sample = layout.SampleOf(row);
    body(sample, row, row >= layout.begin(sample) + layout.size(sample));
  });
}

// The first row, padding aside, for which holds(sample, row) is true, or the row count.
template <typename Predicate>
int64_t FindFirstRow(CudaExecutor& executor, const CloudLayout layout, Predicate holds) {
  return executor.FindFirst(layout.rows, [=] VF_HOST_DEVICE(int64_t row) {
    const int64_t sample = layout.SampleOf(row);
    return row < layout.begin(sample) + layout.size(sample) && holds(sample, row);
  });
}

#else

template <typename Body>
void ForEachRow(CpuExecutor& executor, const CloudLayout layout, Body body) {
  executor.ForRanges(layout.rows, 8 * CpuExecutor::kDefaultGrain, [&](int64_t row, int64_t end) {
    const Body local = body;
    for (int64_t sample = layout.SampleOf(row); row < end; ++sample) {
      const int64_t padding = Smaller(end, layout.begin(sample) + layout.size(sample));
      const int64_t next = Smaller(end, layout.begin(sample + 1));
      for (; row < padding; ++row) local(sample, row, false);
      for (; row < next; ++row) local(sample, row, true);
    }
  });
}

template <typename Predicate>
int64_t FindFirstRow(CpuExecutor&, const CloudLayout layout, Predicate holds) {
  for (int64_t sample = 0; layout.rows > 0 && sample < layout.batch; ++sample) {
    for (int64_t row = layout.begin(sample), end = row + layout.size(sample); row < end; ++row) {
      if (holds(sample, row)) return row;
    }
  }
  return layout.rows;
}

#endif

}  // namespace voxelflow
