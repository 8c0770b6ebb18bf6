// Where a frustum's points fall on the map. Each point has an anchor: its cell for pooling, and
// for aligning the 2x2 cells whose centres surround it, which may hang over the map's border.
// Cells and anchors are numbered by (row, column, height bin). A plan holds, for each rig:
//
//   anchors    [N,D,h,w]    each point's anchor, or kNoRow
//   fractions  [N,D,h,w,F]  its x and y within the anchor, in fixed point: no words for pooling,
//                           two for aligning, and two finer ones after those in a precise plan
//   order      [N*D*h*w]    the points, sorted stably by anchor
//   ends       [rows,columns,bins]  where each anchor's points end in `order`
#pragma once

#include <cstdint>

#include "tf_ops/segments/segments.h"

namespace voxelflow {

struct Raster {
  int64_t height, width, bins;
  bool align;

  VF_HOST_DEVICE int corners() const { return align ? 4 : 1; }
  int words(bool precise) const { return !align ? 0 : precise ? 4 : 2; }
  VF_HOST_DEVICE int64_t cells() const { return height * width * bins; }
  VF_HOST_DEVICE int64_t anchor_pitch() const { return (width + align) * bins; }
  VF_HOST_DEVICE int64_t anchors() const { return (height + align) * anchor_pitch(); }

  // The anchor whose `corner` is this cell, which lies in `row`. Corner 1 is the next column.
  VF_HOST_DEVICE int64_t AnchorOf(int64_t cell, int64_t row, int corner) const {
    if (!align) return cell;
    return cell + (row + 1 - corner % 2) * bins + (1 - corner / 2) * anchor_pitch();
  }

  // The cell at a corner of the anchor that is number `within` in its row, or -1 off the map.
  VF_HOST_DEVICE int64_t CellOf(int64_t anchor_row, int64_t within, int corner) const {
    const int64_t row = anchor_row - 1 + corner / 2, at = within + (corner % 2 - 1) * bins;
    const bool on_map =
        (corner / 2 ? row < height : row >= 0) && (corner % 2 ? at < width * bins : at >= 0);
    return on_map ? row * (width * bins) + at : -1;
  }

  // Calls visit(corner, cell) for the corners of an anchor that lie on the map.
  template <typename Visit>
  VF_HOST_DEVICE void ForEachCorner(uint32_t anchor, Visit visit) const {
    if (anchor >= anchors()) return;
    if (!align) return visit(0, anchor);
    const uint32_t pitch = anchor_pitch();
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t cell = CellOf(anchor / pitch, anchor % pitch, corner);
      if (cell >= 0) visit(corner, cell);
    }
  }
};

// Finds anchors. It has no branches, so that compilers vectorise loops over it.
struct Locator {
  double height, width, bins;
  // A coordinate counts if it is greater than this.
  double floor_xy, floor_z;
  double center;
  uint32_t columns, anchor_bins;

  Locator(const Raster& raster, bool truncate, double center)
      : height(raster.height),
        width(raster.width),
        bins(raster.bins),
        floor_xy(truncate || raster.align ? -1 : kJustBelowZero),
        floor_z(truncate ? -1 : kJustBelowZero),
        center(center),
        columns(raster.width + raster.align),
        anchor_bins(raster.bins) {}

  // kWords is F. NaN fails every comparison.
  template <int kWords, typename G>
  VF_HOST_DEVICE uint32_t Locate(const G* point, uint32_t* fractions) const {
    double x = point[0], y = point[1], z = point[2];
    if constexpr (kWords > 0) x -= center, y -= center;
    const bool inside =
        (x > floor_xy) & (x < width) & (y > floor_xy) & (y < height) & (z > floor_z) & (z < bins);
    x = inside ? x : 0, y = inside ? y : 0, z = inside ? z : 0;
    uint32_t column = static_cast<int32_t>(x), row = static_cast<int32_t>(y);
    if constexpr (kWords > 0) {
      column = Split<kWords>(x, fractions);
      row = Split<kWords>(y, fractions + 1);
    }
    const uint32_t anchor = (row * columns + column) * anchor_bins + static_cast<int32_t>(z);
    return inside ? anchor : kNoRow;
  }

 private:
  static constexpr double kJustBelowZero = -0x1p-1022;

  // Gives floor(value) + 1 for a value above -1, and stores the rest.
  template <int kWords>
  VF_HOST_DEVICE static uint32_t Split(double value, uint32_t* words) {
    const int32_t whole = static_cast<int32_t>(value) - (value < 0);
    const double scaled = Smaller(value - whole, 1 - 0x1p-53) * 0x1p32;
    words[0] = static_cast<uint32_t>(scaled);
    if constexpr (kWords == 4) words[2] = static_cast<uint32_t>((scaled - words[0]) * 0x1p32);
    return whole + 1;
  }
};

template <typename Word>
struct BevPlanOf {
  Raster raster;
  // One rig serves every sample.
  int64_t rigs, points;
  int words;
  Word *anchors, *fractions, *order, *ends;

  VF_HOST_DEVICE BevPlanOf OfSample(int64_t sample) const {
    const int64_t rig = rigs == 1 ? 0 : sample;
    return {raster,
            1,
            points,
            words,
            anchors + rig * points,
            fractions + rig * points * words,
            order + rig * points,
            ends + rig * raster.anchors()};
  }

  // The rest is for the plan of one sample.
  VF_HOST_DEVICE int64_t Begin(int64_t anchor) const { return anchor > 0 ? ends[anchor - 1] : 0; }

  // The part of a point that goes to one corner of its anchor.
  template <typename A = double>
  VF_HOST_DEVICE A Share(int64_t point, int corner) const {
    if (words == 0) return 1;
    const uint32_t* const word = fractions + point * words;
    A x = word[0] * A{0x1p-32}, y = word[1] * A{0x1p-32};
    if (sizeof(A) == 8 && words == 4) x += word[2] * A{0x1p-64}, y += word[3] * A{0x1p-64};
    return (corner % 2 ? x : 1 - x) * (corner / 2 ? y : 1 - y);
  }
};
using BevPlan = BevPlanOf<const uint32_t>;
using BlankBevPlan = BevPlanOf<uint32_t>;

// Calls body(G{}, F as an integral constant). Integers convert to float64 exactly where it counts.
template <typename Body>
void WithGeometryType(DType dtype, int words, Body body) {
  WithType<float, double, int32_t, int64_t>(dtype, [&](auto type) {
    if (words == 0) body(type, std::integral_constant<int, 0>());
    if (words == 2) body(type, std::integral_constant<int, 2>());
    if (words == 4) body(type, std::integral_constant<int, 4>());
  });
}

void FillPlan(CpuExecutor& executor, const TensorView& geom, Locator locator, BlankBevPlan plan);
void FillPlan(CudaExecutor& executor, const TensorView& geom, Locator locator, BlankBevPlan plan);

}  // namespace voxelflow
