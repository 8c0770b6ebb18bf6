// Builds the kernel map of tf_ops/kernel_map: the pairs of a source voxel and a target voxel whose
// window holds it.
#pragma once

#include <cstdint>

#include "tf_ops/voxels/sorted_grid.h"
#include "tf_ops/voxels/window.h"

namespace voxelflow {

inline constexpr GridInputs kSource = {"source", "source_order", "N"};
inline constexpr GridInputs kTarget = {"target", "target_order", "M"};

struct MapRequest {
  SortedGrid source, target;
  Window window;
  bool is_one_grid;

  template <typename Executor>
  static MapRequest Read(Executor& executor, const OpCall& call) {
    const auto is_shared = [&](const char* a, const char* b) {
      return call.tensor(a).shape == call.tensor(b).shape &&
             (call.tensor(a).size() == 0 || call.tensor(a).data == call.tensor(b).data);
    };
    const bool is_one_grid =
        is_shared(kSource.indices, kTarget.indices) && is_shared(kSource.order, kTarget.order);
    const SortedGrid source = ReadGrid(executor, call, kSource);
    return {source, is_one_grid ? source : ReadGrid(executor, call, kTarget),
            Window::Read(call.attributes()), is_one_grid};
  }
};

struct MapArrays {
  uint32_t *source_ranks, *target_ranks;

  static MapArrays Allocate(OpCall& call, int64_t pairs) {
    RequireFewPairs(pairs);
    return {call.output<uint32_t>("source_ranks", {pairs}),
            call.output<uint32_t>("target_ranks", {pairs})};
  }

  static void RequireFewPairs(int64_t pairs) {
    Require(pairs < kRowLimit, "a kernel map must have under 2^31 pairs, got ", pairs);
  }
};

// Calls visit(offset, source rank or -1) for each offset of one column along z of a voxel's window.
template <typename Visit>
VF_HOST_DEVICE void SearchColumn(const GridIndex& source, const Window& window, Voxel target,
                                 int column, Visit visit) {
  const WindowAxis &x = window.axes[0], &y = window.axes[1], &z = window.axes[2];
  const int height = static_cast<int>(y.size), depth = static_cast<int>(z.size);
  int64_t cell[4] = {target[0], x.InputAt(target[1], column / height),
                     y.InputAt(target[2], column % height), 0};
  int64_t rank = -1;
  for (int t = 0; t < depth; ++t) {
    cell[3] = z.InputAt(target[3], t);
    bool is_found = false;
    if (source.space.Contains(cell)) {
      const uint64_t key = source.space.KeyOf(cell);
      // Cells that touch along z have consecutive keys, so one search serves them all.
      if (rank < 0 || z.dilation > 1) rank = source.LowerBound(key);
      is_found = rank < source.rows && source.keys[rank] == key;
    }
    visit(column * depth + t, is_found ? rank++ : -1);
  }
}

VF_DECLARE_KERNEL(BuildKernelMap);

}  // namespace voxelflow
