// Cuts the rows of each sample into chunks. Sums are taken within a chunk and then over a sample's
// chunks, so their order depends on the shapes alone.
#pragma once

#include <cstdint>

#include "tf_ops/core/scalar.h"

namespace voxelflow {

// Positions count along the rows, once those are grouped by sample.
struct Chunk {
  int64_t sample, begin, end;

  VF_HOST_DEVICE bool empty() const { return end <= begin; }
};

struct RowChunks {
  int64_t rows, channels, samples, chunk_rows;
  // The row at each position; null if the rows are grouped already.
  const int32_t* order;
  // Each sample's first position; null if all rows are one sample.
  const int64_t* splits;

  VF_HOST_DEVICE int64_t begin(int64_t sample) const {
    return splits ? splits[sample] : sample * rows;
  }
  VF_HOST_DEVICE int64_t size(int64_t sample) const { return begin(sample + 1) - begin(sample); }

  // A spare number for each sample's partial chunk saves a scan. Some chunks are therefore empty.
  VF_HOST_DEVICE int64_t first(int64_t sample) const {
    return begin(sample) / chunk_rows + Smaller(sample, begin(sample));
  }
  VF_HOST_DEVICE int64_t count() const { return rows / chunk_rows + Smaller(samples, rows); }

  VF_HOST_DEVICE Chunk Of(int64_t sample, int64_t nth) const {
    const int64_t from = begin(sample) + nth * chunk_rows;
    return {sample, from, Smaller(from + chunk_rows, begin(sample + 1))};
  }

  VF_HOST_DEVICE Chunk At(int64_t index) const {
    const int64_t sample = FirstWhere(samples, [&](int64_t s) { return first(s + 1) > index; });
    return Of(sample, index - first(sample));
  }

  // Where the row at a position starts in an [M,C] tensor.
  VF_HOST_DEVICE int64_t offset(int64_t position) const {
    return (order ? order[position] : position) * channels;
  }
};

}  // namespace voxelflow
