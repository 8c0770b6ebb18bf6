#include "tf_ops/voxels/sorted_grid.h"
#include "tf_ops/voxels/survey.h"

namespace voxelflow {

SortedGrid ReadGrid(Executor& executor, const OpCall& call, const GridInputs& inputs) {
  const bool is_sorted = call.tensor(inputs.order).size() == 0;
  const SortedVoxels grid = {call.size(inputs.rows), InputVoxels(call, inputs.indices),
                             is_sorted ? nullptr : call.input<uint32_t>(inputs.order)};
  // Rows that strictly ascend are distinct, so such an order holds each row once.
  const Survey survey =
      SurveyRows(executor, grid.rows, [=] VF_HOST_DEVICE(int64_t rank, Survey& s) {
        const int64_t row = grid.RowOfRank(rank),
                      before = grid.RowOfRank(Larger<int64_t>(rank - 1, 0));
        if (row >= grid.rows || before >= grid.rows) return s.Reject(rank);
        s.bounds.Add(grid.voxels[row]);
        if (!(grid.voxels[before] < grid.voxels[row]) && rank > 0) s.Reject(rank);
      });
  Require(survey.is_good(), inputs.indices, " must be distinct, and sorted when taken in ",
          inputs.order, ", but rank ", survey.first_bad, " is out of place");
  KeySpace::Of(survey.bounds, inputs.indices);
  return {grid, survey.bounds};
}

IndexedGrid IndexGrid(Executor& executor, const SortedGrid& grid) {
  Scratch<uint64_t> memory = executor.Allocate<uint64_t>(grid.rows);
  uint64_t* const keys = memory.get();
  const GridIndex index = {grid, KeySpace::Of(grid.bounds, "indices"), keys};
  executor.ForEach(grid.rows, [=] VF_HOST_DEVICE(int64_t rank) {
    keys[rank] = index.space.KeyOf(index.AtRank(rank));
  });
  return {index, std::move(memory)};
}

}  // namespace voxelflow
