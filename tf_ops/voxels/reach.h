// The sites that a window reaches from a voxel, axis by axis.
#pragma once

#include <cstdint>
#include <functional>

#include "tf_ops/core/op_call.h"
#include "tf_ops/voxels/window.h"

namespace voxelflow {

inline constexpr int64_t kUnlimited = int64_t{1} << 62;

struct AxisReach {
  WindowAxis window;
  bool transposed = false;
  // Sites outside [low, high] are left out.
  int64_t low = -kUnlimited, high = kUnlimited;

  VF_HOST_DEVICE Progression From(int64_t c) const {
    return (transposed ? window.InputsOf(c) : window.OutputsOf(c)).Within(low, high);
  }

  // Bounds on the sites of `c`, before any is left out.
  int64_t Lowest(int64_t c) const {
    return transposed ? window.InputAt(c, 0)
                      : window.Coarse(c + window.padding - window.span()) + 1;
  }
  int64_t Highest(int64_t c) const {
    return transposed ? window.InputAt(c, window.size - 1) : window.Coarse(c + window.padding);
  }

  int64_t most_sites() const {
    return transposed || window.dilation > 1 ? window.size : CeilDiv(window.size, window.stride);
  }
  int64_t fewest_sites() const {
    if (high != kUnlimited) return 0;
    return transposed ? window.size : window.dilation > 1 ? 0 : window.size / window.stride;
  }
};

struct Reach {
  AxisReach x, y, z;

  AxisReach& operator[](int axis) { return axis == 0 ? x : axis == 1 ? y : z; }
  int64_t most_sites() const {
    return CappedProduct(x.most_sites(), y.most_sites(), z.most_sites());
  }
};

struct Voxels {
  const Voxel* rows;
  int64_t count;
  VoxelBounds bounds;
};

using AllocateVoxels = std::function<Voxel*(int64_t count)>;

// Writes the sorted sites, which lie within `bounds`. Gives false, having allocated none, where
// marking them on planes would cost more than sorting them.
bool SitesByPlane(CpuExecutor& executor, Voxels from, const Reach& reach, const VoxelBounds& bounds,
                  const AllocateVoxels& allocate);

}  // namespace voxelflow
