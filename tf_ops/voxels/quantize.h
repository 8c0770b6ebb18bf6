// From points to the voxels that hold them.
#pragma once

#include <cstdint>

#include "tf_ops/clouds/clouds.h"
#include "tf_ops/voxels/frame.h"

namespace voxelflow {

inline constexpr CloudInputs kQuantizedPoints = {"points", "lengths", "row_splits", "...rows"};

enum class PointFault { kNone, kBatchIndex, kTooCoarse, kTooFar };

template <typename T>
struct PointsToLocate {
  CloudLayout layout;
  const T* data;
  // With 4, the first is the batch index.
  int columns;
  // In the device's memory.
  const int64_t* frame;
  // Points outside it are left out.
  Extent crop;

  // Gives a point that is left out the batch index -1. The survey counts the others, and its
  // `largest` is the largest batch index of any point.
  VF_HOST_DEVICE PointFault Locate(const T* row, int64_t sample, const Frame<T>& in, Voxel& voxel,
                                   Survey& survey) const {
    voxel = {-1, 0, 0, 0};
    if (columns == 4) {
      const T batch = *row++;
      if (!std::isfinite(batch)) return PointFault::kNone;
      if (batch < 0 || batch >= T(INT32_MAX)) return PointFault::kBatchIndex;
      sample = static_cast<int32_t>(batch);
      if (static_cast<T>(sample) != batch) return PointFault::kBatchIndex;
      survey.largest = Larger(survey.largest, static_cast<int32_t>(sample));
    }
    const Point<T> point = {row[0], row[1], row[2]}, cells = in.InCells(point);
    if (!IsFinite(point)) return PointFault::kNone;
    const bool has_voxel = HasVoxel(cells);
    Voxel found = {};
    if (has_voxel) {
      found = {static_cast<int32_t>(sample), FloorToInt(cells.x), FloorToInt(cells.y),
               FloorToInt(cells.z)};
    }
    if (crop.is_bounded && !(has_voxel && crop.Contains(found))) return PointFault::kNone;
    if (IsTooCoarse(point, in.voxel_size)) return PointFault::kTooCoarse;
    if (!has_voxel) return PointFault::kTooFar;
    voxel = found;
    survey.bounds.Add(found);
    ++survey.count;
    return PointFault::kNone;
  }

  VF_HOST_DEVICE void Visit(int64_t row, int64_t sample, const Frame<T>& in, Voxel* voxels,
                            Survey& survey) const {
    Voxel voxel = {-1, 0, 0, 0};
    const bool is_point = row < layout.begin(sample) + layout.size(sample);
    if (!in.is_valid() || (is_point && Locate(data + row * columns, sample, in, voxel, survey) !=
                                           PointFault::kNone)) {
      survey.Reject(row);
    }
    voxels[row] = voxel;
  }
};

// Visits every row.
template <typename T>
Survey LocatePoints(CpuExecutor& executor, const PointsToLocate<T>& points, Voxel* voxels);

VF_DECLARE_KERNEL(QuantizePoints);

}  // namespace voxelflow
