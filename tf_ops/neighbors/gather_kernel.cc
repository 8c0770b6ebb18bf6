#include <cstring>

#include "tf_ops/clouds/for_each_row.h"
#include "tf_ops/neighbors/gather.h"
#include "tf_ops/nn_distance/pulls.h"

namespace voxelflow {
namespace {

constexpr uint32_t kMissing = UINT32_MAX;

// The checked indices, as k for each row of a batch.
struct Indices : NeighborIndices {
  CloudLayout points, queries;

  VF_HOST_DEVICE uint32_t Row(int64_t sample, int64_t pair) const {
    return idx[pair] < 0 ? kMissing : static_cast<uint32_t>(points.begin(sample) + idx[pair]);
  }
};

Indices ReadIndices(Executor& executor, const OpCall& call) {
  const CloudLayout points = ReadCloudLayout(executor, call, kGatheredValues);
  const TensorView& idx = call.tensor("idx");
  CloudLayout queries = {points.batch, idx.size(), idx.size() / Larger<int64_t>(points.batch, 1)};
  int64_t k = 1;
  if (call.tensor("idx_row_splits").size() > 0) {
    const int trailing_dims = static_cast<int>(idx.shape.size()) - 1;
    queries =
        ReadCloudLayout(executor, call, {"idx", nullptr, "idx_row_splits", "", trailing_dims});
    k = idx.size() / Larger<int64_t>(queries.rows, 1);
  }
  return {ReadNeighborIndices(executor, call, "idx", k, queries, points), points, queries};
}

#ifdef VOXELFLOW_DEVICE_CUDA

// A thread a word, so that neighbouring threads read neighbouring words.
template <typename Word>
void CopyWords(Executor& executor, const Indices indices, int64_t words, const Word* from,
               Word* to) {
  executor.ForEach(indices.queries.rows * indices.k * words, [=] VF_HOST_DEVICE(int64_t i) {
    const int64_t pair = i / words;
    const uint32_t row = indices.Row(indices.queries.SampleOf(pair / indices.k), pair);
    to[i] = row == kMissing ? 0 : from[row * words + (i - pair * words)];
  });
}

void CopyRows(Executor& executor, const Indices& indices, int64_t bytes, const char* from,
              char* to) {
  if ((bytes | reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % 4 != 0) {
    return CopyWords(executor, indices, bytes, from, to);
  }
  CopyWords(executor, indices, bytes / 4, reinterpret_cast<const uint32_t*>(from),
            reinterpret_cast<uint32_t*>(to));
}

#else

// kBytes is 0 for any size.
template <int kBytes>
void CopyRange(const Indices indices, int64_t row, int64_t end, int64_t any_bytes, const char* from,
               char* to) {
  const int64_t bytes = kBytes ? kBytes : any_bytes;
  for (int64_t sample = indices.queries.SampleOf(row); row < end; ++sample) {
    const int64_t next = Smaller(end, indices.queries.begin(sample + 1));
    const char* const points = from + indices.points.begin(sample) * bytes;
    for (int64_t pair = row * indices.k; pair < next * indices.k; ++pair) {
      if (indices.idx[pair] < 0) {
        std::memset(to + pair * bytes, 0, bytes);
      } else {
        std::memcpy(to + pair * bytes, points + indices.idx[pair] * bytes, bytes);
      }
    }
    row = next;
  }
}

void CopyRows(Executor& executor, const Indices& indices, int64_t bytes, const char* from,
              char* to) {
  constexpr int64_t kBytesPerTask = 1 << 19;
  const auto copy = bytes == 4 ? CopyRange<4> : bytes == 12 ? CopyRange<12> : CopyRange<0>;
  executor.ForRanges(indices.queries.rows, 1 + kBytesPerTask / ((bytes + 16) * indices.k),
                     [&](int64_t row, int64_t end) { copy(indices, row, end, bytes, from, to); });
}

#endif

}  // namespace

void PointRows(Executor& executor, OpCall& call) {
  const Indices indices = ReadIndices(executor, call);
  uint32_t* const rows = call.output<uint32_t>("rows");
  if (indices.k == 0) return;
  ForEachRow(executor, indices.queries, [=] VF_HOST_DEVICE(int64_t sample, int64_t row, bool) {
    for (int64_t pair = row * indices.k; pair < (row + 1) * indices.k; ++pair) {
      rows[pair] = indices.Row(sample, pair);
    }
  });
}

void GatherPoints(Executor& executor, OpCall& call) {
  const Indices indices = ReadIndices(executor, call);
  const TensorView& values = call.tensor("values");
  void* gathered = nullptr;
  WithType<float, double, BFloat16, Float16, int32_t, int64_t, uint8_t, uint32_t, uint64_t, bool>(
      values.dtype, [&](auto type) { gathered = call.output<decltype(type)>("gathered"); });
  const int64_t bytes = call.size("C") * SizeOf(values.dtype);
  if (bytes == 0 || call.tensor("idx").size() == 0) return;
  CopyRows(executor, indices, bytes, static_cast<const char*>(values.data),
           static_cast<char*>(gathered));
}

}  // namespace voxelflow
