// Where a grid lies in the world, and how large it may be.
//
//   input    shape               holds
//   frame    [9] int64           the float64 bits of voxel_size and of origin, then the stride
//   samples  [B,0] uint8         the batch size, as its shape; [0] where the op is to infer it
//   bounds   [0,X,Y,Z] uint8     the extent, as its shape; [0] for an unbounded grid
#pragma once

#include <cmath>
#include <cstdint>

#include "tf_ops/clouds/point.h"
#include "tf_ops/core/op_call.h"
#include "tf_ops/voxels/voxel.h"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace voxelflow {

inline constexpr int kFrameSize = 9;

// A frame in the points' own type, in which all of their arithmetic happens.
template <typename T>
struct Frame {
  Point<T> voxel_size, origin;

  // `words` is in the memory of the device that runs this.
  VF_HOST_DEVICE static Frame Load(const int64_t* words) {
    const auto at = [&](int i) { return static_cast<T>(BitCopy<double>(words[i])); };
    return {{at(0), at(1), at(2)}, {at(3), at(4), at(5)}};
  }

  VF_HOST_DEVICE bool is_valid() const {
    return IsFinite(voxel_size) && IsFinite(origin) && voxel_size.x > 0 && voxel_size.y > 0 &&
           voxel_size.z > 0;
  }

  // The point lies in the voxel that is the floor of this. A product with the reciprocal would
  // round differently.
  VF_HOST_DEVICE Point<T> InCells(Point<T> point) const {
    const Point<T> offset = point - origin;
    return {offset.x / voxel_size.x, offset.y / voxel_size.y, offset.z / voxel_size.z};
  }
};

// The distance from a finite value to the next float32 away from zero, or 0 near zero.
VF_HOST_DEVICE inline float SpacingAt(float value) {
  return BitCopy<float>(BitCopy<uint32_t>(value) & 0x7f800000u) * 0x1p-23f;
}

// Whether float32 is too coarse here to tell neighbouring voxels apart.
template <typename T>
VF_HOST_DEVICE bool IsTooCoarse(Point<T> point, Point<T> voxel_size) {
  if constexpr (sizeof(T) == 8) {
    return false;
  } else {
    return (SpacingAt(point.x) > voxel_size.x) | (SpacingAt(point.y) > voxel_size.y) |
           (SpacingAt(point.z) > voxel_size.z);
  }
}

// False for NaN, and where the floor is past the coordinate limit.
template <typename T>
VF_HOST_DEVICE bool HasVoxel(Point<T> cells) {
  // Adding 1 changes only a float64, and no float32 lies between the two values.
  constexpr T kLow = -kCoordinateLimit, kHigh = kCoordinateLimit + 1.0;
  const auto fits = [](T cell) { return cell >= kLow && (cell < kHigh || cell == -kLow); };
  return fits(cells.x) && fits(cells.y) && fits(cells.z);
}

// For a value that passes HasVoxel. Baseline x86 has no instruction for std::floor.
template <typename T>
VF_HOST_DEVICE int32_t FloorToInt(T cell) {
  const int32_t truncated = static_cast<int32_t>(cell);
  return truncated - (cell < static_cast<T>(truncated) ? 1 : 0);
}

// TensorFlow's threads read subnormal numbers as 0, which would put -1e-40 in voxel 0. For its
// lifetime this restores IEEE arithmetic on the calling CPU thread.
class KeepSubnormals {
#ifdef __SSE__
 public:
  KeepSubnormals() { _mm_setcsr(saved_ & ~0x8040u); }
  ~KeepSubnormals() { _mm_setcsr(saved_); }

 private:
  const unsigned saved_ = _mm_getcsr();
#endif
};

struct Extent {
  bool is_bounded;
  int64_t size[3];

  VF_HOST_DEVICE bool Contains(const Voxel& voxel) const {
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      inside &= voxel[axis + 1] >= 0 && voxel[axis + 1] < size[axis];
    }
    return inside || !is_bounded;
  }
};

void CheckBounds(ShapeCheck& shapes);
Extent ReadBounds(const OpCall& call);

// Binds "batch_size" if the input gives it.
void CheckSamples(ShapeCheck& shapes);

// Refuses voxels that leave the extent.
void RequireInside(const VoxelBounds& voxels, const Extent& extent, const char* name);

// The given batch size, which must hold the voxels, or else the least that does.
int64_t BatchSizeFor(const VoxelBounds& voxels, int64_t given, const char* name);

}  // namespace voxelflow
