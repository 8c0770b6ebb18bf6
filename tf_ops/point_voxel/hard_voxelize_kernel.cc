#include "tf_ops/core/executor.h"
#include "tf_ops/point_voxel/point_voxel.h"
#include "tf_ops/segments/segments.h"

namespace voxelflow {
namespace {

// Sets `kept` [M] to 1 for the `limit` voxels of each sample whose first points come first.
void KeepEarliest(Executor& executor, const Plan members, const Voxel* voxels, int64_t limit,
                  int32_t* kept) {
  const int64_t count = members.count;
  if (count <= limit) {
    return executor.ForEach(count, [=] VF_HOST_DEVICE(int64_t voxel) { kept[voxel] = 1; });
  }
  const auto key_memory = executor.Allocate<uint64_t>(2 * count);
  const auto order_memory = executor.Allocate<int32_t>(count);
  uint64_t *const keys = key_memory.get(), *const sorted = keys + count;
  int32_t* const order = order_memory.get();
  const int point_bits = BitsFor(members.pairs);
  // The indices are sorted, so the last row has the last sample.
  const uint32_t last_sample = executor.Read(voxels + count - 1)[0];
  executor.ForEach(count, [=] VF_HOST_DEVICE(int64_t voxel) {
    const PairRange range = members.Range(voxel);
    const int64_t first = range.size() > 0 ? members.Row(range.begin) : kNoRow;
    const uint64_t sample = Smaller<uint32_t>(voxels[voxel][0], last_sample);
    keys[voxel] = sample << point_bits | Smaller(first, members.pairs);
  });
  executor.Sort(keys, count, point_bits + BitsFor(last_sample), sorted, order);
  executor.ForEach(count, [=] VF_HOST_DEVICE(int64_t i) {
    kept[order[i]] = i < limit || sorted[i - limit] >> point_bits != sorted[i] >> point_bits;
  });
}

}  // namespace

void HardVoxelize(Executor& executor, OpCall& call) {
  const Plan members = ReadPlan(executor, call, "splits", "members", call.size("P"));
  const auto* voxels = reinterpret_cast<const Voxel*>(call.input<int32_t>("indices"));
  const int64_t max_points = call.attributes().Int("max_points"), count = members.count;

  const auto row_memory = executor.Allocate<int32_t>(count + 1);
  int32_t* const new_rows = row_memory.get();
  KeepEarliest(executor, members, voxels, call.attributes().Int("max_voxels"), new_rows);
  executor.ForEach(1, [=] VF_HOST_DEVICE(int64_t) { new_rows[count] = 0; });
  executor.ExclusiveScan(new_rows, count + 1, new_rows);
  const int64_t kept = executor.Read(new_rows + count);
  Require(kept * max_points < kRowLimit, "the voxels times max_points must be under 2^31, got ",
          kept, " times ", max_points);

  auto* kept_voxels = reinterpret_cast<Voxel*>(call.output<int32_t>("kept_indices", {kept}));
  int32_t* counts = call.output<int32_t>("counts", {kept});
  uint32_t* slots = call.output<uint32_t>("slots", {kept});
  const auto fill = [=] VF_HOST_DEVICE(int64_t voxel) {
    const int64_t row = new_rows[voxel];
    if (new_rows[voxel + 1] == row) return;
    const PairRange range = members.Range(voxel);
    const int64_t used = Smaller(range.size(), max_points);
    kept_voxels[row] = voxels[voxel];
    counts[row] = used;
    for (int64_t i = 0; i < used; ++i) slots[row * max_points + i] = members.Row(range.begin + i);
    for (int64_t i = used; i < max_points; ++i) slots[row * max_points + i] = kNoRow;
  };
  executor.ForEach(count, fill, 1 + (1 << 16) / (max_points + 8));
}

}  // namespace voxelflow
