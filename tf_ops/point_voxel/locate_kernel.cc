#include "tf_ops/core/executor.h"
#include "tf_ops/point_voxel/point_voxel.h"
#include "tf_ops/segments/segments.h"
#include "tf_ops/voxels/frame.h"

namespace voxelflow {
namespace {

// A search costs tens of nanoseconds.
constexpr int64_t kPointsATask = 2048;

// Points beside a grid, in any form of a cloud or as [P,4] with the batch first.
template <typename T>
struct PointsOnGrid {
  CloudLayout layout;
  const T* points;
  int64_t columns;
  const int64_t* frame;
  GridIndex grid;

  VF_HOST_DEVICE Point<T> Position(int64_t row) const {
    const T* at = points + (row + 1) * columns - 3;
    return {at[0], at[1], at[2]};
  }

  VF_HOST_DEVICE bool HasValidBatch(int64_t row) const {
    if (columns == 3) return true;
    const T batch = points[row * columns];
    if (!std::isfinite(batch)) return true;
    return batch >= 0 && batch < T(INT32_MAX) && batch == static_cast<T>(FloorToInt(batch));
  }

  // The point's sample and its position in cells. False for padding and for a point with no voxel.
  VF_HOST_DEVICE bool Place(int64_t row, int64_t& sample, Point<T>& cells) const {
    cells = Frame<T>::Load(frame).InCells(Position(row));
    if (columns == 4) {
      if (!std::isfinite(points[row * columns])) return false;
      sample = static_cast<int64_t>(points[row * columns]);
    } else {
      sample = layout.SampleOf(row);
      if (row >= layout.begin(sample) + layout.size(sample)) return false;
    }
    return HasVoxel(cells);
  }

  // Only points near the grid count: a far outlier reads zeros whatever its rounding.
  VF_HOST_DEVICE bool IsAmbiguous(int64_t row) const {
    int64_t sample;
    Point<T> cells;
    if (!IsTooCoarse(Position(row), Frame<T>::Load(frame).voxel_size)) return false;
    if (!Place(row, sample, cells)) return false;
    const int64_t cell[4] = {sample, FloorToInt(cells.x), FloorToInt(cells.y), FloorToInt(cells.z)};
    return grid.space.Contains(cell);
  }
};

template <typename T>
PointsOnGrid<T> ReadPoints(Executor& executor, const OpCall& call, const GridIndex& grid) {
  const PointsOnGrid<T> given = {ReadCloudLayout(executor, call, kLocatedPoints),
                                 call.input<T>("points"), call.tensor("points").shape.back(),
                                 call.input<int64_t>("frame"), grid};
  const int64_t rows = given.layout.rows, batch_size = call.tensor("samples").shape[0];
  Require(given.columns == 4 || given.layout.batch == batch_size,
          "points must have the grid's batch size of ", batch_size, ", got ", given.layout.batch);
  const int64_t bad = executor.FindFirst(rows, [=] VF_HOST_DEVICE(int64_t row) {
    return !given.HasValidBatch(row) || given.IsAmbiguous(row);
  });
  if (bad == rows) return given;
  const int64_t bad_batch = executor.FindFirst(
      rows, [=] VF_HOST_DEVICE(int64_t row) { return !given.HasValidBatch(row); });
  if (bad_batch < rows) {
    Refuse("points must have batch indices that are integers from 0, got ",
           executor.Read(given.points + 4 * bad_batch), " in row ", bad_batch);
  }
  Refuse("points must be float64 here: around row ", bad,
         ", float32 values are further apart than the voxel size");
}

// Calls body(row) for each point, with the arithmetic that quantization has.
template <typename Body>
void ForEachPoint(Executor& executor, int64_t rows, Body body) {
#ifdef VOXELFLOW_DEVICE_CUDA
  executor.ForEach(rows, body);
#else
  executor.ForRanges(rows, kPointsATask, [&](int64_t row, int64_t end) {
    [[maybe_unused]] const KeepSubnormals ieee;
    for (const Body local = body; row < end; ++row) local(row);
  });
#endif
}

template <typename T>
void Locate(Executor& executor, OpCall& call, const GridIndex& grid) {
  const PointsOnGrid<T> given = ReadPoints<T>(executor, call, grid);
  uint32_t* voxels = call.output<uint32_t>("voxels");
  ForEachPoint(executor, given.layout.rows, [=] VF_HOST_DEVICE(int64_t row) {
    int64_t sample;
    Point<T> cells;
    voxels[row] = kNoRow;
    if (!given.Place(row, sample, cells)) return;
    const int64_t cell[4] = {sample, FloorToInt(cells.x), FloorToInt(cells.y), FloorToInt(cells.z)};
    voxels[row] = static_cast<uint32_t>(given.grid.Find(cell));
  });
}

// The rows of the eight voxels from `low` up. Corners that differ in z are neighbours in the sorted
// grid, so four searches find them all; they run in step, which hides the latency of their loads.
VF_HOST_DEVICE inline void FindCorners(const GridIndex& grid, const int64_t (&low)[4],
                                       uint32_t* corners) {
  uint64_t wanted[4];
  int64_t ranks[4] = {};
  for (int i = 0; i < 4; ++i) {
    const int64_t z = Larger(low[3], grid.space.low[3]);
    const int64_t cell[4] = {low[0], low[1] + i / 2, low[2] + i % 2, z};
    wanted[i] = grid.space.KeyOf(cell);
  }
  for (int64_t n = grid.rows; n > 1; n -= n / 2) {
    for (int i = 0; i < 4; ++i) ranks[i] += (grid.keys[ranks[i] + n / 2 - 1] < wanted[i]) * (n / 2);
  }
  for (int k = 0; k < kCorners; ++k) {
    const int64_t cell[4] = {low[0], low[1] + k / 4, low[2] + k / 2 % 2, low[3] + k % 2};
    int64_t& rank = ranks[k / 2];
    const bool found = grid.space.Contains(cell) & (grid.keys[rank] == grid.space.KeyOf(cell));
    corners[k] = static_cast<uint32_t>(grid.RowOfRank(rank)) | (found - 1u);
    rank += found & (rank + 1 < grid.rows);
  }
}

template <typename T>
void LocateCorners(Executor& executor, OpCall& call, const GridIndex& grid) {
  const PointsOnGrid<T> given = ReadPoints<T>(executor, call, grid);
  uint32_t* corners = call.output<uint32_t>("corners");
  Point<T>* fractions = OutputPoints<T>(call, "fractions");
  ForEachPoint(executor, given.layout.rows, [=] VF_HOST_DEVICE(int64_t row) {
    int64_t low[4];
    Point<T> cells;
    if (given.grid.rows == 0 || !given.Place(row, low[0], cells)) {
      for (int k = 0; k < kCorners; ++k) corners[row * kCorners + k] = kNoRow;
      fractions[row] = {0, 0, 0};
      return;
    }
    T fraction[3];
    for (int axis = 0; axis < 3; ++axis) {
      // Taking the half from the remainder keeps it exact for large coordinates too.
      const int32_t cell = FloorToInt(cells[axis]);
      const T past_centre = cells[axis] - static_cast<T>(cell) - T(0.5);
      low[axis + 1] = cell - (past_centre < 0);
      fraction[axis] = past_centre + static_cast<T>(past_centre < 0);
    }
    fractions[row] = {fraction[0], fraction[1], fraction[2]};
    FindCorners(given.grid, low, corners + row * kCorners);
  });
}

template <typename T>
void WeighCorners(Executor& executor, OpCall& call) {
  const uint32_t* corners = call.input<uint32_t>("corners");
  const Point<T>* fractions = InputPoints<T>(call, "fractions");
  const bool normalize = call.attributes().Bool("normalize");
  T* weights = call.output<T>("weights");
  executor.ForEach(call.size("P"), [=] VF_HOST_DEVICE(int64_t row) {
    const Point<T> above = fractions[row], below = Point<T>{1, 1, 1} - above;
    T own[kCorners], total = 0;
    for (int k = 0; k < kCorners; ++k) {
      const T weight =
          (k / 4 ? above : below).x * (k / 2 % 2 ? above : below).y * (k % 2 ? above : below).z;
      own[k] = RoundedProduct(weight, static_cast<T>(corners[row * kCorners + k] != kNoRow));
      total += own[k];
    }
    const T divisor = normalize && total > 0 ? total : 1;
    for (int k = 0; k < kCorners; ++k) weights[row * kCorners + k] = own[k] / divisor;
  });
}

}  // namespace

void ContainingVoxels(Executor& executor, OpCall& call) {
  const IndexedGrid grid = IndexGrid(executor, ReadGrid(executor, call, kSearchedGrid));
  WithPositionType(call.tensor("points").dtype,
                   [&](auto type) { Locate<decltype(type)>(executor, call, grid.index); });
}

void TrilinearCorners(Executor& executor, OpCall& call) {
  const IndexedGrid grid = IndexGrid(executor, ReadGrid(executor, call, kSearchedGrid));
  WithPositionType(call.tensor("points").dtype,
                   [&](auto type) { LocateCorners<decltype(type)>(executor, call, grid.index); });
}

void TrilinearWeights(Executor& executor, OpCall& call) {
  WithPositionType(call.tensor("fractions").dtype,
                   [&](auto type) { WeighCorners<decltype(type)>(executor, call); });
}

}  // namespace voxelflow
