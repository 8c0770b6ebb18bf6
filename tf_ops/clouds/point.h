// Points, boxes and distances. Every schedule rounds as SquaredNorm does, so that all devices and
// vector targets give the same bits, and a box's distance never exceeds that of a point inside it.
#pragma once

#include <cstdint>

#include "tf_ops/core/scalar.h"

namespace voxelflow {

template <typename T>
struct Point {
  T x, y, z;

  VF_HOST_DEVICE T operator[](int axis) const { return axis == 0 ? x : axis == 1 ? y : z; }
  VF_HOST_DEVICE Point operator+(Point other) const {
    return {x + other.x, y + other.y, z + other.z};
  }
  VF_HOST_DEVICE Point operator-(Point other) const {
    return {x - other.x, y - other.y, z - other.z};
  }
  VF_HOST_DEVICE Point operator*(T scale) const { return {x * scale, y * scale, z * scale}; }
};

template <typename T>
VF_HOST_DEVICE T Dot(Point<T> a, Point<T> b) {
  return a.x * b.x + a.y * b.y + a.z * b.z;
}

template <typename T>
VF_HOST_DEVICE T SquaredNorm(Point<T> offset) {
  return Dot(offset, offset);
}

template <typename T>
VF_HOST_DEVICE bool IsFinite(Point<T> point) {
  return std::isfinite(point.x) && std::isfinite(point.y) && std::isfinite(point.z);
}

template <typename T>
struct Box {
  Point<T> low, high;

  VF_HOST_DEVICE static Box Empty() {
    return {{kInfinity<T>, kInfinity<T>, kInfinity<T>},
            {-kInfinity<T>, -kInfinity<T>, -kInfinity<T>}};
  }

  // Halving first cannot overflow.
  VF_HOST_DEVICE Point<T> Centre() const { return low * T(0.5) + high * T(0.5); }

  VF_HOST_DEVICE int LongestAxis() const {
    const Point<T> sides = high - low;
    return sides.x >= Larger(sides.y, sides.z) ? 0 : sides.y >= sides.z ? 1 : 2;
  }

  VF_HOST_DEVICE Box Union(const Box& other) const {
    return {
        {Smaller(low.x, other.low.x), Smaller(low.y, other.low.y), Smaller(low.z, other.low.z)},
        {Larger(high.x, other.high.x), Larger(high.y, other.high.y), Larger(high.z, other.high.z)}};
  }
};

template <typename T>
VF_HOST_DEVICE T SquaredGap(const Box<T>& a, const Box<T>& b) {
  const Point<T> below = b.low - a.high, above = a.low - b.high;
  return SquaredNorm(Point<T>{Larger(T(0), Larger(below.x, above.x)),
                              Larger(T(0), Larger(below.y, above.y)),
                              Larger(T(0), Larger(below.z, above.z))});
}

}  // namespace voxelflow
