#include "tf_ops/core/executor.h"
#include "tf_ops/kernel_map/kernel_map.h"
#include "tf_ops/pooling/pooling.h"
#include "tf_ops/segments/segments.h"
#include "tf_ops/voxels/window.h"

namespace voxelflow {
namespace {

// The lowest rank from `rank` on whose key is at least `key`, in time that follows the distance.
VF_HOST_DEVICE inline int64_t Seek(const GridIndex& grid, int64_t rank, uint64_t key) {
  int64_t step = 1;
  for (; rank + step <= grid.rows && grid.keys[rank + step - 1] < key; step *= 2) rank += step;
  return rank + FirstWhere(Smaller(step - 1, grid.rows - rank),
                           [&](int64_t i) { return grid.keys[rank + i] >= key; });
}

// Finds a window's voxels by skipping along the sorted grid, so its volume costs nothing.
struct WindowSearch {
  GridIndex grid;
  Window window;
  const Voxel* targets;

  // Calls visit(begin, end) for each run of ranks in the window of `target`, in ascending order.
  template <typename Visit>
  VF_HOST_DEVICE void ForEachRun(int64_t target, Visit visit) const {
    const Voxel output = targets[target];
    int64_t low[4], high[4];
    for (int column = 0; column < 4; ++column) {
      const WindowAxis axis = column > 0 ? window.axes[column - 1] : WindowAxis();
      const int64_t first = axis.InputAt(output[column], 0), lowest = grid.space.low[column];
      low[column] = Larger(first, lowest);
      high[column] = Smaller(first + axis.size, lowest + grid.space.size[column]) - 1;
      if (low[column] > high[column]) return;
    }
    const auto key = [&](int64_t x, int64_t y, int64_t z) {
      const int64_t cell[4] = {low[0], x, y, z};
      return grid.space.KeyOf(cell);
    };
    const uint64_t last_key = key(high[1], high[2], high[3]);
    int64_t rank = grid.LowerBound(key(low[1], low[2], low[3]));
    while (rank < grid.rows && grid.keys[rank] <= last_key) {
      // Keys in this range keep the batch and x inside the window.
      const Voxel voxel = grid.AtRank(rank);
      const int64_t x = voxel[1], y = voxel[2], z = voxel[3];
      if (y < low[2]) {
        rank = Seek(grid, rank, key(x, low[2], low[3]));
      } else if (y > high[2] || (y == high[2] && z > high[3])) {
        rank = Seek(grid, rank, key(x + 1, low[2], low[3]));
      } else if (z < low[3] || z > high[3]) {
        rank = Seek(grid, rank, key(x, y + (z > high[3]), low[3]));
      } else {
        const int64_t end = Seek(grid, rank, key(x, y, high[3]) + 1);
        visit(rank, end);
        rank = end;
      }
    }
  }
};

constexpr int64_t kWindowsATask = 64;

// Fills `ends` [windows + 1] with the running count of pairs in every `every`-th window.
int64_t CountPairs(Executor& executor, const WindowSearch search, int64_t windows, int64_t every,
                   int64_t* ends) {
  const auto count = [=] VF_HOST_DEVICE(int64_t i) {
    int64_t pairs = 0;
    if (i < windows) {
      search.ForEachRun(i * every, [&](int64_t begin, int64_t end) { pairs += end - begin; });
    }
    ends[i] = pairs;
  };
  executor.ForEach(windows + 1, count, kWindowsATask);
  executor.ExclusiveScan(ends, windows + 1, ends);
  return executor.Read(ends + windows);
}

void RequireFewPairs(int64_t pairs, const char* qualifier) {
  Require(pairs < kRowLimit, "the windows must hold under 2^31 voxels in all, got ", qualifier,
          pairs, "; use a smaller pool_factor or a larger stride");
}

// Groups `n` values stably by their ids.
void Group(Executor& executor, const uint32_t* values, const uint32_t* ids, int64_t n,
           int64_t groups, uint32_t* splits, uint32_t* grouped) {
  SortIntoSegments(executor, ids, n, groups, splits, grouped);
  executor.ForEach(n, [=] VF_HOST_DEVICE(int64_t i) { grouped[i] = values[grouped[i]]; });
}

}  // namespace

void WindowPlan(Executor& executor, OpCall& call) {
  const IndexedGrid fine = IndexGrid(executor, ReadGrid(executor, call, kFineGrid));
  WindowSearch search = {
      fine.index, {}, reinterpret_cast<const Voxel*>(call.input<int32_t>("target_indices"))};
  const auto factor = ReadTriple(call.attributes(), "factor", 1);
  const auto stride = ReadTriple(call.attributes(), "stride", 1);
  for (int axis = 0; axis < 3; ++axis) search.window.axes[axis] = {factor[axis], stride[axis]};

  const int64_t windows = call.size("M");
  const auto end_memory = executor.Allocate<int64_t>(windows + 1);
  int64_t* const ends = end_memory.get();
  // Counting billions of pairs takes minutes, so a sample refuses what is far past the limit.
  constexpr int64_t kSampleSize = 256;
  if (const int64_t every = windows / kSampleSize; every > 1) {
    const int64_t estimate = every * CountPairs(executor, search, kSampleSize, every, ends);
    if (estimate >= 2 * kRowLimit) RequireFewPairs(estimate, "about ");
  }
  const int64_t pairs = CountPairs(executor, search, windows, 1, ends);
  RequireFewPairs(pairs, "");

  uint32_t* splits = call.output<uint32_t>("splits");
  uint32_t* rows = call.output<uint32_t>("rows", {pairs});
  const auto owner_memory = executor.Allocate<uint32_t>(pairs);
  uint32_t* const owners = owner_memory.get();
  const auto list = [=] VF_HOST_DEVICE(int64_t i) {
    splits[i] = ends[i];
    if (i == windows) return;
    int64_t pair = ends[i];
    search.ForEachRun(i, [&](int64_t rank, int64_t end) {
      for (; rank < end; ++rank, ++pair) rows[pair] = search.grid.RowOfRank(rank), owners[pair] = i;
    });
  };
  executor.ForEach(windows + 1, list, kWindowsATask);
  Group(executor, owners, rows, pairs, call.size("N"), call.output<uint32_t>("row_splits"),
        call.output<uint32_t>("segments", {pairs}));
}

void KernelMapPlan(Executor& executor, OpCall& call) {
  const int64_t fine_rows = call.size("N"), coarse_rows = call.size("M");
  const KernelMap map = ReadKernelMap(executor, call, fine_rows, coarse_rows);
  const auto pair_memory = executor.Allocate<uint32_t>(2 * map.pairs);
  uint32_t *const fine = pair_memory.get(), *const coarse = fine + map.pairs;
  executor.ForEach(map.pairs, [=] VF_HOST_DEVICE(int64_t pair) {
    fine[pair] = map.input.RowOfRank(map.input.ranks[pair]);
    coarse[pair] = map.output.RowOfRank(map.output.ranks[pair]);
  });
  // The pairs come offset by offset, and grouping keeps their order.
  Group(executor, fine, coarse, map.pairs, coarse_rows, call.output<uint32_t>("splits"),
        call.output<uint32_t>("rows"));
  uint32_t* row_splits = call.output<uint32_t>("row_splits");
  uint32_t* segments = call.output<uint32_t>("segments");
  if (call.attributes().Bool("overlapping")) {
    return Group(executor, coarse, fine, map.pairs, fine_rows, row_splits, segments);
  }
  executor.ForEach(fine_rows, [=] VF_HOST_DEVICE(int64_t row) { segments[row] = kNoRow; });
  // On one CPU thread, since a corrupt map could name a row twice.
  executor.ForEach(
      map.pairs, [=] VF_HOST_DEVICE(int64_t pair) { segments[fine[pair]] = coarse[pair]; },
      kRowLimit);
  const int64_t shared = executor.FindFirst(
      map.pairs, [=] VF_HOST_DEVICE(int64_t pair) { return segments[fine[pair]] != coarse[pair]; });
  Require(shared == map.pairs, "input_ranks must name each voxel once, unless overlapping is set");
}

}  // namespace voxelflow
