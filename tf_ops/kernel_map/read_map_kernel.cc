#include "tf_ops/core/executor.h"
#include "tf_ops/kernel_map/kernel_map.h"

namespace voxelflow {
namespace {

KernelMapSide ReadSide(Executor& executor, const OpCall& call, const KernelMap map,
                       const char* ranks_name, const char* order_name, int64_t rows) {
  const uint32_t* ranks = call.input<uint32_t>(ranks_name);
  const int64_t bad_pair = executor.FindFirst(map.pairs, [=] VF_HOST_DEVICE(int64_t pair) {
    if (ranks[pair] >= rows) return true;
    if (pair == 0 || ranks[pair] > ranks[pair - 1]) return false;
    const auto reached = [&](int64_t offset) { return map.offset_splits[offset] >= pair; };
    return map.offset_splits[FirstWhere(map.offsets, reached)] != pair;
  });
  Require(bad_pair == map.pairs, ranks_name, " must ascend within each offset and stay under the ",
          rows, " rows, but pair ", bad_pair, " does not");

  const int64_t count = call.tensor(order_name).size();
  if (count == 0) return {rows, ranks, nullptr};
  Require(count == rows, order_name, " must be empty or have ", rows, " rows, got ", count);
  const uint32_t* order = call.input<uint32_t>(order_name);
  const auto seen_memory = executor.Allocate<uint8_t>(rows);
  uint8_t* const seen = seen_memory.get();
  executor.ForEach(rows, [=] VF_HOST_DEVICE(int64_t row) { seen[row] = 0; });
  executor.ForEach(
      rows,
      [=] VF_HOST_DEVICE(int64_t rank) {
        if (order[rank] < rows) seen[order[rank]] = 1;
      },
      kRowLimit);
  const int64_t missing =
      executor.FindFirst(rows, [=] VF_HOST_DEVICE(int64_t row) { return seen[row] == 0; });
  Require(missing == rows, order_name, " must hold every row once, but lacks row ", missing);
  return {rows, ranks, order};
}

}  // namespace

KernelMap ReadKernelMap(Executor& executor, const OpCall& call, int64_t input_rows,
                        int64_t output_rows) {
  const int64_t offsets = call.size("K"), pairs = call.size("P");
  const int64_t* splits = call.input<int64_t>("offset_splits");
  const int64_t bad = executor.FindFirst(offsets, [=] VF_HOST_DEVICE(int64_t k) {
    return splits[0] != 0 || splits[offsets] != pairs || splits[k] > splits[k + 1];
  });
  Require(bad == offsets, "offset_splits must rise from 0 to the ", pairs, " pairs");
  KernelMap map = {offsets, pairs, splits, {}, {}};
  map.input = ReadSide(executor, call, map, "input_ranks", "input_order", input_rows);
  map.output = ReadSide(executor, call, map, "output_ranks", "output_order", output_rows);
  return map;
}

}  // namespace voxelflow
