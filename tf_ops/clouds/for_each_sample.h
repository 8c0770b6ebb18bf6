// Spreads per-sample work over the CPU's threads, however uneven the samples are.
#pragma once

#include <cstdint>
#include <vector>

#include "tf_ops/core/cpu_executor.h"

namespace voxelflow {

// Calls body(executor, sample) for each sample. A large sample gets all threads; small ones run
// side by side, each on a serial executor. `cost(sample)` is in nanoseconds, roughly, and is
// positive.
template <typename Cost, typename Body>
void ForEachSample(CpuExecutor& executor, int64_t batch, Cost cost, Body body) {
  // About what it takes to wake a thread.
  constexpr double kTaskCost = 30e3;
  double total = 0;
  for (int64_t sample = 0; sample < batch; ++sample) total += cost(sample);
  const double large = Larger(16 * kTaskCost, total / (3 * executor.num_threads()));

  std::vector<int64_t> task_ends = {0};
  double task_cost = 0;
  for (int64_t sample = 0; sample < batch; ++sample) {
    if (cost(sample) > large) {
      body(executor, sample);
    } else if ((task_cost += cost(sample)) >= kTaskCost) {
      task_ends.push_back(sample + 1);
      task_cost = 0;
    }
  }
  if (task_ends.size() == 1) task_ends.push_back(batch);
  task_ends.back() = batch;
  executor.ParallelFor(task_ends.size() - 1, [&](int64_t task, int) {
    CpuExecutor serial = executor.Serial();
    for (int64_t sample = task_ends[task]; sample < task_ends[task + 1]; ++sample) {
      if (cost(sample) <= large) body(serial, sample);
    }
  });
}

}  // namespace voxelflow
