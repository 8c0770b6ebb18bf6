#include "tf_ops/core/executor.h"
#include "tf_ops/segments/segments.h"

namespace voxelflow {
namespace {

// Entries that one step of a validation looks at: the CPU's loop over them is vectorised.
#ifdef VOXELFLOW_DEVICE_CUDA
constexpr int64_t kEntriesAStep = 1;
#else
constexpr int64_t kEntriesAStep = 512;
#endif

// Every entry is kNoRow or under `limit`.
VF_HOST_DEVICE inline bool InRange(const uint32_t* entries, int64_t n, int64_t step,
                                   uint32_t limit) {
  uint32_t outside = 0;
  for (int64_t i = step * kEntriesAStep, end = Smaller(i + kEntriesAStep, n); i < end; ++i) {
    outside |= entries[i] + 1 > limit;
  }
  return !outside;
}

VF_HOST_DEVICE inline bool Rises(const Segments& segments, int64_t step) {
  const uint32_t* splits = segments.splits;
  if (!splits) return true;
  uint32_t falls = splits[0] != 0 || splits[segments.count] > segments.pairs;
  const int64_t end = Smaller((step + 1) * kEntriesAStep, segments.count);
  for (int64_t i = step * kEntriesAStep; i < end; ++i) falls |= splits[i] > splits[i + 1];
  return !falls;
}

}  // namespace

// Valid input costs the GPU one wait.
Plan ReadPlan(Executor& executor, const OpCall& call, const char* splits_name,
              const char* rows_name, int64_t limit, [[maybe_unused]] bool trusted) {
  const TensorView& rows = call.tensor(rows_name);
  Plan plan = {{rows.shape[0], rows.size(), nullptr}, call.input<uint32_t>(rows_name)};
  Require(plan.pairs < kRowLimit, rows_name, " must have under 2^31 entries, got ", plan.pairs);
  if (rows.shape.size() == 2) {
    plan.width = rows.shape[1];
  } else {
    plan.count = call.tensor(splits_name).size() - 1;
    plan.splits = call.input<uint32_t>(splits_name);
  }
#ifdef VOXELFLOW_DEVICE_CUDA
  plan.row_limit = Smaller(limit, kRowLimit);
  if (trusted) return plan;
#endif
  const int64_t steps =
      CeilDiv(Larger(plan.pairs, plan.splits ? plan.count + 1 : 0), kEntriesAStep);
  const int64_t bad = executor.FindFirst(steps, [=] VF_HOST_DEVICE(int64_t step) {
    return !Rises(plan, step) || !InRange(plan.rows, plan.pairs, step, limit);
  });
  if (bad == steps) return plan;
  const int64_t falls =
      executor.FindFirst(steps, [=] VF_HOST_DEVICE(int64_t step) { return !Rises(plan, step); });
  Require(falls == steps, splits_name, " must rise from 0 to at most ", plan.pairs,
          ", the size of ", rows_name);
  const int64_t pair = executor.FindFirst(
      plan.pairs, [=] VF_HOST_DEVICE(int64_t i) { return plan.rows[i] + 1 > limit; });
  Refuse(rows_name, " must hold -1 or values under ", limit, ", got ",
         static_cast<int32_t>(executor.Read(plan.rows + pair)), " at ", pair);
}

}  // namespace voxelflow
