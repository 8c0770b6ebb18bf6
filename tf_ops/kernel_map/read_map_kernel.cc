#include "tf_ops/core/executor.h"
#include "tf_ops/kernel_map/kernel_map.h"

namespace voxelflow {
namespace {

KernelMapSide ReadSide(const OpCall& call, const char* ranks, const char* order, int64_t rows) {
  const int64_t count = call.tensor(order).size();
  Require(count == 0 || count == rows, order, " must be empty or have ", rows, " rows, got ",
          count);
  return {rows, call.input<uint32_t>(ranks), count == 0 ? nullptr : call.input<uint32_t>(order)};
}

// One side's checks, numbered: its pairs, then the rows that its order must hold.
struct SideChecks {
  KernelMap map;
  KernelMapSide side;
  uint8_t* seen;

  VF_HOST_DEVICE int64_t ordered_rows() const { return side.order ? side.rows : 0; }
  VF_HOST_DEVICE int64_t count() const { return map.pairs + ordered_rows(); }

  VF_HOST_DEVICE bool Fails(int64_t i) const {
    if (i >= map.pairs) return seen[i - map.pairs] == 0;
    if (side.ranks[i] >= side.rows) return true;
    if (i == 0 || side.ranks[i] > side.ranks[i - 1]) return false;
    const auto reached = [&](int64_t offset) { return map.offset_splits[offset] >= i; };
    return map.offset_splits[FirstWhere(map.offsets, reached)] != i;
  }

  void RequirePassed(int64_t failed, const char* name) const {
    Require(failed >= map.pairs, name, "_ranks must ascend within each offset and stay under the ",
            side.rows, " rows, but pair ", failed, " does not");
    Require(failed >= count(), name, "_order must hold every row once, but lacks row ",
            failed - map.pairs);
  }
};

Scratch<uint8_t> MarkRows(Executor& executor, const KernelMapSide side) {
  const int64_t rows = side.order ? side.rows : 0;
  Scratch<uint8_t> memory = executor.Allocate<uint8_t>(rows);
  uint8_t* const seen = memory.get();
  executor.ForEach(rows, [=] VF_HOST_DEVICE(int64_t row) { seen[row] = 0; });
  executor.ForEach(
      rows,
      [=] VF_HOST_DEVICE(int64_t rank) {
        if (side.order[rank] < rows) seen[side.order[rank]] = 1;
      },
      kRowLimit);
  return memory;
}

// No check relies on another's having passed, so that one search covers them all.
void Validate(Executor& executor, const KernelMap map) {
  const auto seen_inputs = MarkRows(executor, map.input);
  const auto seen_outputs = MarkRows(executor, map.output);
  const SideChecks inputs = {map, map.input, seen_inputs.get()};
  const SideChecks outputs = {map, map.output, seen_outputs.get()};
  const int64_t failed = executor.FindFirst(
      map.offsets + inputs.count() + outputs.count(), [=] VF_HOST_DEVICE(int64_t i) {
        if (i < map.offsets) return map.HasBadSplit(i);
        i -= map.offsets;
        return i < inputs.count() ? inputs.Fails(i) : outputs.Fails(i - inputs.count());
      });
  Require(failed >= map.offsets, "offset_splits must rise from 0 to the ", map.pairs, " pairs");
  inputs.RequirePassed(failed - map.offsets, "input");
  outputs.RequirePassed(failed - map.offsets - inputs.count(), "output");
}

}  // namespace

KernelMap ReadKernelMap(Executor& executor, const OpCall& call, int64_t input_rows,
                        int64_t output_rows, [[maybe_unused]] bool trusted) {
  const KernelMap map = {call.size("K"), call.size("P"), call.input<int64_t>("offset_splits"),
                         ReadSide(call, "input_ranks", "input_order", input_rows),
                         ReadSide(call, "output_ranks", "output_order", output_rows)};
#ifdef VOXELFLOW_DEVICE_CUDA
  // A rank cannot be clamped to an empty grid.
  if (trusted && (map.pairs == 0 || (input_rows > 0 && output_rows > 0))) return map;
#else
  if (IsValid(executor, map)) return map;
#endif
  Validate(executor, map);
  return map;
}

}  // namespace voxelflow
