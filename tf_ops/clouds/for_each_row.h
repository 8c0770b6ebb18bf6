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

// Each row has k slots, numbered through the batch. Returns the first slot, padding aside, for
// which test_of(sample)(slot) is true, or the slot count.
template <typename TestOf>
int64_t FindFirstSlot(CudaExecutor& executor, const CloudLayout layout, int64_t k, TestOf test_of) {
  return executor.FindFirst(layout.rows * k, [=] VF_HOST_DEVICE(int64_t slot) {
    const int64_t row = slot / k, sample = layout.SampleOf(row);
    return row < layout.begin(sample) + layout.size(sample) && test_of(sample)(slot);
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

template <typename TestOf>
int64_t FindFirstSlot(CpuExecutor&, const CloudLayout layout, int64_t k, TestOf test_of) {
  for (int64_t sample = 0; layout.rows > 0 && sample < layout.batch; ++sample) {
    const auto holds = test_of(sample);
    const int64_t begin = layout.begin(sample) * k, end = begin + layout.size(sample) * k;
    // A loop with no exit is vectorised.
    int32_t found = 0;
    for (int64_t slot = begin; slot < end; ++slot) found |= holds(slot);
    for (int64_t slot = begin; found; ++slot) {
      if (holds(slot)) return slot;
    }
  }
  return layout.rows * k;
}

#endif

}  // namespace voxelflow
