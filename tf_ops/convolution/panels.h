// How the CPU schedules cut output channels into strips that fit the vector registers.
#pragma once

#include <cstdint>

#include "tf_ops/core/scalar.h"

namespace voxelflow {

inline constexpr int kCacheLine = 64;

struct Panel {
  // Its columns from `first`; stored with padding to whole vectors.
  int64_t first, width, padded_width;
};

// `width` columns in panels of nearly equal numbers of vectors.
class Panels {
 public:
  Panels(int64_t width, int64_t lanes, int64_t max_vectors)
      : width_(width),
        lanes_(lanes),
        vectors_(CeilDiv(width, lanes)),
        count_(CeilDiv(vectors_, max_vectors)) {}

  int64_t count() const { return count_; }
  int64_t padded_width() const { return vectors_ * lanes_; }
  int64_t widest() const { return CeilDiv(vectors_, count_) * lanes_; }

  Panel operator[](int64_t i) const {
    const int64_t first = i * vectors_ / count_ * lanes_;
    const int64_t end = (i + 1) * vectors_ / count_ * lanes_;
    return {first, Smaller(end, width_) - first, end - first};
  }

 private:
  int64_t width_, lanes_, vectors_, count_;
};

}  // namespace voxelflow
